"""Puts questions about a trace to a model, and checks its answers."""
