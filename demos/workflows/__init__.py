"""Plain LangGraph workflows. None of them knows that it is supervised, or who plays its agents.

Each module has `INPUTS`, `prepare` (fills a folder), `build` (the graph) and `check`, which
asserts what the workflow's owner expects and returns a sentence on what it found.
"""
