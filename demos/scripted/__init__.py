"""Scripted agents: stand-ins for a model, each a pure function of its prompt.

One agent of each workflow makes a mistake, and makes it every time that it gets the same prompt.
It does better only when its prompt says what went wrong.
"""
