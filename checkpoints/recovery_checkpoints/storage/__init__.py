"""What the checkpointer shares with the journal of `recovery.store`. None of it is public.

Importing it does not import LangGraph, so that listing runs stays quick.
"""
