"""An engine runs one kind of workflow, rewinds it, and commits the winning attempt."""
