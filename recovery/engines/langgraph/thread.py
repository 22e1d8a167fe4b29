"""The user's own thread, in the user's own checkpointer."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any, cast
from weakref import WeakKeyDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver

from recovery.engines.langgraph import keys
from recovery.engines.langgraph.backends import backend_call
from recovery.engines.langgraph.places import place_of
from recovery.runtime.bridge import Bridge

_memory_ids: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def memory_id(saver: object) -> str | None:
    """Tells one `InMemorySaver` from the next, whose threads have the same ids and start empty."""
    if not isinstance(saver, InMemorySaver):
        return None
    return _memory_ids.setdefault(saver, uuid.uuid4().hex)


class UserThread:
    """Reads and writes one thread through the saver's sync or async methods. Blocks."""

    def __init__(
        self,
        saver: BaseCheckpointSaver[Any],
        config: RunnableConfig,
        bridge: Bridge,
        *,
        durability: str | None = None,
    ) -> None:
        self.saver = saver
        self.takes_every_step = (
            durability or config["configurable"].get(keys.DURABILITY)
        ) != "exit"
        """Whether the bare graph would give the checkpointer more than the state at its exit."""
        self._config = config
        self._bridge = bridge

    def _call(self, method: str, /, *args: Any, **kwargs: Any) -> Any:
        # The saver of a supervised graph around this one needs to know the step that calls it.
        with nullcontext() if self.is_supervised else backend_call():
            return self._bridge.call_either(self.saver, method, *args, **kwargs)

    @property
    def is_supervised(self) -> bool:
        """Whether the thread is an attempt's branch, in a supervised graph around this one."""
        return keys.EXECUTION in self._config["configurable"]

    @property
    def in_memory(self) -> bool:
        return isinstance(self.saver, InMemorySaver)

    @cached_property
    def place(self) -> str | None:
        """Which database holds the thread, if that can be told."""
        return place_of(self.saver, self._bridge)

    def at(self, ns: str, checkpoint_id: str | None = None) -> RunnableConfig:
        """The caller's config, so that the saver stores the metadata it would without us."""
        configurable = {**self._config["configurable"], "checkpoint_ns": ns}
        configurable["thread_id"] = str(configurable.get("thread_id"))
        configurable.pop("checkpoint_id", None)
        if checkpoint_id:
            configurable["checkpoint_id"] = checkpoint_id
        return {**self._config, "configurable": configurable}

    def get(self, ns: str, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        saved = self._call("get_tuple", self.at(ns, checkpoint_id))
        if saved is None:
            return None
        values = saved.checkpoint["channel_values"]
        for channel, value in values.items():
            if type(value).__name__ == "_TranscriptRef":
                transcript = self._call("get_transcript", config=saved.config, ref=value)
                values[channel] = [entry.value for entry in transcript.entries]
        return cast(CheckpointTuple, saved)

    def head(self, ns: str) -> str | None:
        saved = self._call("get_tuple", self.at(ns))
        return saved.checkpoint["id"] if saved else None

    def was_edited(self, ns: str, since: str | None) -> bool:
        """Whether `update_state` made the head, and that is another than this one."""
        head = self._call("get_tuple", self.at(ns))
        is_new = head is not None and head.checkpoint["id"] != since
        return is_new and head.metadata.get("source") == "update"

    def delta_history(self, ns: str, checkpoint_id: str, channels: Sequence[str]) -> Any:
        config = self.at(ns, checkpoint_id)
        return self._call("get_delta_channel_history", config=config, channels=channels)

    def put(self, ns: str, parent_id: str | None, saved: CheckpointTuple, versions: Any) -> None:
        checkpoint = saved.checkpoint
        if not self.takes_every_step:
            values = {k: v for k, v in checkpoint["channel_values"].items() if self.can_hold(v)}
            checkpoint = {**checkpoint, "channel_values": values}
        self._call("put", self.at(ns, parent_id), checkpoint, saved.metadata, versions)

    def put_writes(
        self, ns: str, checkpoint_id: str, writes: Sequence[Any], task: str, path: str
    ) -> None:
        if not self.takes_every_step:
            writes = [write for write in writes if self.can_hold(write[1])]
        self._call("put_writes", self.at(ns, checkpoint_id), writes, task, path)

    def can_hold(self, value: Any) -> bool:
        try:
            self.saver.serde.dumps_typed(value)
        except Exception:
            return False
        return True


def writes_by_task(saved: CheckpointTuple) -> dict[str, list[tuple[str, Any]]]:
    """Control writes go last, so that the others get the same indexes in every copy."""
    tasks: dict[str, list[tuple[str, Any]]] = {}
    for task, channel, value in saved.pending_writes or ():
        tasks.setdefault(task, []).append((channel, value))
    for writes in tasks.values():
        writes.sort(key=lambda write: write[0] in keys.CONTROL_CHANNELS)
    return tasks


def parent_id(saved: CheckpointTuple) -> str | None:
    return saved.parent_config["configurable"]["checkpoint_id"] if saved.parent_config else None
