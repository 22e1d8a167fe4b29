"""What a task writes to the state, and which parts of a state may be stored."""

from __future__ import annotations

import dataclasses
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from langgraph.channels.untracked_value import UntrackedValue
from langgraph.types import Command
from pydantic import BaseModel

from recovery.engines.langgraph import keys
from recovery.values.plain import digest, is_message, plain

_WHOLE_RESULT = (keys.RETURN, "__end__", "__root__")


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


def result_of(task: Any) -> Any:
    """The state with the node's update in it, or what a task or an entrypoint returned."""
    if any(channel in (keys.RETURN, "__end__") for channel, _ in task.writes):
        return split_writes(task.writes)[0]
    state_keys = [
        key for key in channels_of(task) if not key.startswith(("__", "branch:", "join:"))
    ]
    return task.config["configurable"][keys.READ](state_keys or "__root__", True)


def take_live_ids(task: Any, recorded: Any) -> None:
    """Give the messages that a recorded update copied from the state the ids that they have now.

    A message with no id gets a new one in each execution. Under its old id it would be added twice.
    """
    channels = channels_of(task)
    for part in recorded if isinstance(recorded, list) else [recorded]:
        update = part.update if isinstance(part, Command) else part
        for key, items in update.items() if isinstance(update, dict) else ():
            is_history = isinstance(items, list) and len(items) > 1 and key in channels
            if is_history and channels[key].is_available():
                _match_ids(items, channels[key].get())


def _match_ids(recorded: list[Any], live: Any) -> None:
    old = [each for each in recorded if is_message(each) and each.id is not None]
    new = [*filter(is_message, live)] if isinstance(live, list) else []
    shared = {each.id for each in old} & {each.id for each in new}
    ids: dict[str, deque[str]] = defaultdict(deque)
    for message in new:
        if message.id not in shared:
            ids[digest(plain(message))].append(message.id)
    for message in old:
        if message.id not in shared and (same := ids[digest(plain(message))]):
            message.id = same.popleft()
