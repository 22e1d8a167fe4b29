"""What the checkpointer shares with the journal of `recovery.store`. None of it is public.

Nothing here imports LangGraph, so that listing runs stays quick.
"""
