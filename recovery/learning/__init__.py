"""What a workflow's stored runs teach: which steps fail, and what mends them."""

from recovery.learning.history import HistoryReader, RunHistory

__all__ = ["HistoryReader", "RunHistory"]
