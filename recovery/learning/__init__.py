"""What a workflow's stored runs teach: how it works when it works, and which repairs mend it."""

from recovery.learning.history import HistoryReader, PastRecovery, RunHistory

__all__ = ["HistoryReader", "PastRecovery", "RunHistory"]
