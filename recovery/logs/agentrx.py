"""AgentRx and tau-bench results: `{"task_id", "traj"}`, where `traj` holds OpenAI messages."""

from __future__ import annotations

from functools import partial
from typing import Any

from recovery.logs.conversation import conversation_trace, read_messages
from recovery.logs.importer import Found, LoggedTrace


def find(records: list[dict[str, Any]]) -> list[Found]:
    return [
        Found(str(record.get("task_id", "")), partial(build, record))
        for record in records
        if isinstance(record.get("traj"), list)
    ]


def build(record: dict[str, Any]) -> LoggedTrace:
    """Reads only the messages: `info` and `reward` hold the right answer."""
    return conversation_trace(read_messages(record["traj"]), source="agentrx")
