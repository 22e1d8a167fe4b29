"""A LangGraph checkpointer on SQLite that stores unchanged data once."""

from recovery_checkpoints._errors import CheckpointStoreError, UnserializableValue
from recovery_checkpoints._saver import RecoverySaver

__all__ = ["CheckpointStoreError", "RecoverySaver", "UnserializableValue"]
