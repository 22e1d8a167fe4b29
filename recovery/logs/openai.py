"""OpenAI-style message lists: bare, one a line, or under `messages`."""

from __future__ import annotations

from functools import partial
from typing import Any

from recovery.logs import payloads
from recovery.logs.conversation import conversation_trace, read_messages
from recovery.logs.files import as_dict, first, label
from recovery.logs.importer import Found, LoggedTrace
from recovery.logs.messages import is_message
from recovery.logs.sessions import sessions

# `body` is a batch request's, `values` a LangGraph state snapshot's.
HOLDERS = ("request", "body", "values")
_KEYS = ("messages", "conversation", "chat_history", "trajectory", "input", "contents")
_IDS = ("id", "custom_id", "thread_id", "session_id", "conversation_id")


def find(records: list[dict[str, Any]]) -> list[Found]:
    rows = list(map(_without_envelope, records))
    if 2 * sum(map(is_message, rows)) >= len(rows):
        return [Found(name, partial(_build, items)) for name, items in sessions(rows).items()]
    found = []
    for record in records:
        if (messages := _messages(record)) is not None:
            split = sessions(messages)
            response = _response(record) if len(split) == 1 else None
            for name, items in split.items():
                own = name if len(split) > 1 else label(first(record, *_IDS))
                found.append(Found(own, partial(_build, items, response)))
    return found


def _without_envelope(record: Any) -> Any:
    """A row of a history table keeps its message beside its session's id."""
    message = record.get("message") if isinstance(record, dict) else None
    if not is_message(message) or is_message(record):
        return record
    beside = {key: value for key, value in record.items() if key not in ("message", "type")}
    return {**beside, **as_dict(message)}


def _messages(record: dict[str, Any]) -> list[Any] | None:
    holder = as_dict(first(record, *HOLDERS)) or record
    for key in _KEYS:
        items = holder.get(key)
        if isinstance(items, list) and (any(map(is_message, items)) or key == "messages"):
            return list(map(_without_envelope, items))
    return None


def _response(record: dict[str, Any]) -> dict[str, Any] | None:
    response = as_dict(record.get("response"))
    response = as_dict(response.get("body")) or response
    if response:
        return response if payloads.is_response(response) else None
    return {"choices": record["choices"]} if record.get("choices") else None


def _build(items: list[Any], response: dict[str, Any] | None = None) -> LoggedTrace:
    replies = [payloads.read_reply(response)] if response else []
    return conversation_trace(read_messages(items) + replies, source="openai")
