"""Supervises any function. It has no checkpoints: a record of calls stands in for them.

A step is a model call with the tool calls that it asked for, or one call that the code made by
itself. A rewind calls the function again, and answers every kept step from the record.
"""
