"""Who&When logs: `{"question", "history"}`, a group chat of named agents."""

from __future__ import annotations

from functools import partial
from typing import Any

from recovery.logs.conversation import conversation_trace, read_messages
from recovery.logs.importer import Found, LoggedTrace
from recovery.logs.messages import LoggedMessage
from recovery.logs.parts import Result
from recovery.logs.results import exit_code


def find(records: list[dict[str, Any]]) -> list[Found]:
    return [
        Found(str(record.get("question_ID", "")), partial(build, record))
        for record in records
        if isinstance(record.get("history"), list)
    ]


def build(record: dict[str, Any]) -> LoggedTrace:
    """Reads only the question and the history, so that no label reaches the trace."""
    messages = read_messages([_named(item) for item in record["history"]])
    for message in messages:
        # In a group chat `user` only means "not the agent whose history this is".
        if message.role == "user" and (message.name or "user").lower() not in ("user", "human"):
            message.role = "assistant"
    _mark_executors(messages)
    return conversation_trace(messages, source="who_and_when", task=record.get("question"))


def _named(item: Any) -> Any:
    """The speaker is in `name`, or else in `role`, where a capital marks a name."""
    if not isinstance(item, dict):
        return item
    if item.get("name"):
        return {"role": "assistant", **item}
    role = item.get("role")
    return {**item, "name": role} if isinstance(role, str) and not role.islower() else item


def _mark_executors(messages: list[LoggedMessage]) -> None:
    """A speaker that mostly reports exit codes runs code: it is a tool, not a model."""
    reports: dict[str | None, list[bool]] = {}
    for message in messages:
        reports.setdefault(message.name, []).append(exit_code(message.text) is not None)
    executors = {name for name, seen in reports.items() if name and 2 * sum(seen) >= len(seen)}
    for message in messages:
        if message.name in executors and not message.requests:
            message.results = [Result(None, message.name, message.text)]
            message.role, message.text = "tool", ""
