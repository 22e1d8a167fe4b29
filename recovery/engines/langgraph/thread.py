"""The user's own thread, in the user's own checkpointer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver

from recovery.engines.langgraph import keys
from recovery.runtime.bridge import Bridge


class UserThread:
    def __init__(
        self, saver: BaseCheckpointSaver[Any], config: RunnableConfig, bridge: Bridge
    ) -> None:
        self.saver = saver
        self._config = config
        self._bridge = bridge

    @property
    def in_memory(self) -> bool:
        return isinstance(self.saver, InMemorySaver)

    def at(self, ns: str, checkpoint_id: str | None = None) -> RunnableConfig:
        """The caller's config, so that the saver stores the metadata it would without us."""
        configurable = {**self._config["configurable"], "checkpoint_ns": ns}
        configurable["thread_id"] = str(configurable.get("thread_id"))
        configurable.pop("checkpoint_id", None)
        if checkpoint_id:
            configurable["checkpoint_id"] = checkpoint_id
        return {**self._config, "configurable": configurable}

    def get(self, ns: str, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        saved = self._bridge.call_either(self.saver, "get_tuple", self.at(ns, checkpoint_id))
        if saved is None:
            return None
        values = saved.checkpoint["channel_values"]
        for channel, value in values.items():
            if type(value).__name__ == "_TranscriptRef":
                transcript = self._bridge.call_either(
                    self.saver, "get_transcript", config=saved.config, ref=value
                )
                values[channel] = [entry.value for entry in transcript.entries]
        return cast(CheckpointTuple, saved)

    def head(self, ns: str) -> str | None:
        saved = self._bridge.call_either(self.saver, "get_tuple", self.at(ns))
        return saved.checkpoint["id"] if saved else None

    def delta_history(self, ns: str, checkpoint_id: str, channels: Sequence[str]) -> Any:
        config = self.at(ns, checkpoint_id)
        return self._bridge.call_either(
            self.saver, "get_delta_channel_history", config=config, channels=channels
        )

    def put(self, ns: str, parent_id: str | None, saved: CheckpointTuple, versions: Any) -> None:
        config = self.at(ns, parent_id)
        self._bridge.call_either(
            self.saver, "put", config, saved.checkpoint, saved.metadata, versions
        )

    def put_writes(
        self, ns: str, checkpoint_id: str, writes: Sequence[Any], task: str, path: str
    ) -> None:
        config = self.at(ns, checkpoint_id)
        self._bridge.call_either(self.saver, "put_writes", config, writes, task, path)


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
