"""What a task reads from the state, and what it writes."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from langgraph.channels.untracked_value import UntrackedValue
from langgraph.types import Command
from pydantic import BaseModel

from recovery.engines.langgraph import keys

_WHOLE_RESULT = (keys.RETURN, "__end__", "__root__")


class WatchedState(dict[str, Any]):
    """A node's state that notes which keys are read. LangGraph knows only the declared ones."""

    __slots__ = ("_reads",)

    def __init__(self, *args: Any, **fields: Any) -> None:
        super().__init__(*args, **fields)
        self._reads: dict[str, None] | None = {}

    def __getitem__(self, key: str) -> Any:
        self._note(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._note(key)
        return super().get(key, default)

    def _note(self, key: str) -> None:
        if self._reads is not None:
            self._reads[key] = None

    def __iter__(self) -> Iterator[str]:
        self._reads = None
        return super().__iter__()

    def items(self) -> Any:
        self._reads = None
        return super().items()

    def values(self) -> Any:
        self._reads = None
        return super().values()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return dict, (dict(self),)


def keys_read(state: Any) -> tuple[str, ...] | None:
    """None when it cannot be told: a node that seems to read nothing may have passed it all on."""
    reads = state._reads if isinstance(state, WatchedState) else None
    return tuple(map(str, reads)) if reads else None


def split_writes(writes: Iterable[tuple[str, Any]]) -> tuple[Any, tuple[str, ...]]:
    """A task's state change, or its return value, and the nodes that it sends control to."""
    change: dict[str, Any] = {}
    goto: list[str] = []
    for channel, value in writes:
        if channel.startswith("branch:to:"):
            goto.append(channel.removeprefix("branch:to:"))
        elif channel.startswith("join:"):
            goto.append(channel.rpartition(":")[2])
        elif channel == keys.TASKS:
            goto.append(getattr(value, "node", ""))
        elif isinstance(value, list) and isinstance(change.get(channel), list):
            change[channel] = change[channel] + value
        elif channel in _WHOLE_RESULT or not channel.startswith("__"):
            change[channel] = value
    result = next((change[channel] for channel in _WHOLE_RESULT if channel in change), change)
    return result, tuple(dict.fromkeys(goto))


def channels_of(task: Any) -> Any:
    """The live channels of the graph that the task is in; each call of a graph has its own."""
    return task.config["configurable"][keys.READ].args[1]


def wrote_untracked(task: Any) -> bool:
    """Whether the task wrote to a channel that no checkpoint restores."""
    channels = channels_of(task)
    return any(isinstance(channels.get(channel), UntrackedValue) for channel, _ in task.writes)


def wrote_local_class(task: Any) -> bool:
    """Whether it wrote an object that comes back as a dict, its class being local to a function.

    A pydantic state turns such a dict into its field's class again; a dict state does not.
    """
    if not isinstance(task.input, dict):
        return False
    last = (value[-1] if type(value) is list and value else value for _, value in task.writes)
    return any("<locals>" in type(value).__qualname__ for value in last)


def untracked_keys(channels: Mapping[str, Any]) -> list[str]:
    """The keys that the graph declares as `UntrackedValue`, which must never be stored."""
    return [key for key, channel in channels.items() if UntrackedValue in type(channel).__mro__]


def without_keys(value: Any, hidden: Collection[str]) -> Any:
    """A state, an update or a `Command`, less these keys. Whatever holds none is returned as is."""
    if not hidden:
        return value
    if isinstance(value, Command):
        return dataclasses.replace(value, update=without_keys(value.update, hidden))
    if isinstance(value, dict):
        fields = value
    elif isinstance(value, BaseModel):
        fields = dict(value)
    elif dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    else:
        return value
    if fields.get("__type") == "tool_call_with_context":
        # A prebuilt agent sends each tool call to its node along with the whole state.
        return {**fields, "state": without_keys(fields.get("state"), hidden)}
    if not any(key in fields for key in hidden):
        return value
    return {key: item for key, item in fields.items() if key not in hidden}


def storable(task: Any, value: Any) -> Any:
    """A task's input or output, less the values that its graph leaves untracked."""
    return without_keys(value, untracked_keys(channels_of(task)))
