"""What the checkpointer raises."""

from __future__ import annotations

from typing import Any


class CheckpointStoreError(Exception):
    """The file cannot be read or written. What it already holds is left as it was."""


class UnserializableValue(TypeError):
    """The serializer refused a value, and nothing of that call was stored.

    `channel` is the state key that holds the value, or `__metadata__`, or `__checkpoint__` for
    the checkpoint's own fields. `task_id` is the task that wrote it, or None for a value in a
    checkpoint.
    """

    def __init__(self, channel: str, reason: str, task_id: str | None = None) -> None:
        writer = f", written by task {task_id}," if task_id else ""
        super().__init__(
            f"The value of {channel!r}{writer} cannot be checkpointed: {reason}. Keep live "
            "objects such as locks and clients out of state: pass them in `context`, or mark "
            "the key as an UntrackedValue."
        )
        self.channel = channel
        self.reason = reason
        self.task_id = task_id

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.channel, self.reason, self.task_id), self.__dict__
