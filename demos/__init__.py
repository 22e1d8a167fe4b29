"""The workflows that `recovery demo` runs, and the scripted agents that play them by default."""
