"""A LangGraph checkpointer on SQLite that stores unchanged data once.

Each value is serialized, then cut into chunks of about 500 bytes at points that its content
decides. A chunk is compressed, checksummed and stored once under its hash, and a value is a tree of
chunks, so an edit anywhere adds only a few. Writes and metadata of up to 768 bytes, and channel
values of up to 128, stay in their row and are not shared.

Every channel is compared by content at every checkpoint, whatever its version says, so a change
made in place is stored. Only lists of messages or other pydantic models, as a channel's own value,
skip being serialized again. `EncryptedSerializer` also keys the chunks' hashes.

Tables are named `checkpoint_*`, and `checkpoint_format` holds the format's version.
"""

from typing import TYPE_CHECKING

from recovery_checkpoints._errors import CheckpointStoreError, UnserializableValue

if TYPE_CHECKING:
    from recovery_checkpoints._saver import RecoverySaver
else:

    def __getattr__(name):
        # Imported on first use: it brings in LangGraph, which `storage` does without.
        if name != "RecoverySaver":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from recovery_checkpoints._saver import RecoverySaver

        return RecoverySaver


__all__ = ["CheckpointStoreError", "RecoverySaver", "UnserializableValue"]
