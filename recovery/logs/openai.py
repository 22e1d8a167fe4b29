"""OpenAI-style message lists: bare, one a line, or under `messages`."""

from __future__ import annotations

from functools import partial
from typing import Any

from recovery.logs.conversation import conversation_trace, read_messages
from recovery.logs.files import as_dict, first, objects
from recovery.logs.importer import Found
from recovery.logs.messages import is_message
from recovery.values import Trace

_KEYS = ("messages", "conversation", "chat_history", "trajectory", "input")


def find(records: list[dict[str, Any]]) -> list[Found]:
    if 2 * sum(map(is_message, records)) >= len(records):
        return [Found("", partial(_build, records))]
    return [
        Found(str(first(record, "id", "custom_id", "thread_id") or ""), partial(_build, messages))
        for record in records
        if (messages := _messages(record)) is not None
    ]


def _messages(record: dict[str, Any]) -> list[Any] | None:
    # `body` is a batch request's, `values` a LangGraph state snapshot's.
    holder = as_dict(first(record, "request", "body", "values")) or record
    for key in _KEYS:
        items = holder.get(key)
        if isinstance(items, list) and (any(map(is_message, items)) or key == "messages"):
            choices = objects((as_dict(record.get("response")) or record).get("choices"))
            return items + [choice["message"] for choice in choices[:1] if "message" in choice]
    return None


def _build(items: list[Any]) -> Trace:
    return conversation_trace(read_messages(items), source="openai")
