"""Tells apart the conversations whose messages an application logged to one file."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from recovery.logs.files import label

_OF_A_SESSION = ("session", "conversation", "thread", "chat", "dialog", "dialogue", "ticket")
# These may also name one message, or one of the people in a conversation.
_PERHAPS_OF_A_SESSION = ("traceid", "runid", "userid", "customerid")
_ID_SUFFIX = re.compile(r"(?:id|uuid|key)$")
_HOLDERS = ("metadata", "meta", "context", "extra", "attributes")


def sessions(rows: Sequence[Any]) -> dict[str, list[Any]]:
    """The rows by the id of their session. Those without one are never given to one of several."""
    ids = [_ids(row) for row in rows]
    keys = _session_keys(ids)
    names = ["/".join(found[key] for key in keys if key in found) for found in ids]
    if len(set(names) - {""}) < 2:
        return {max(names, default=""): list(rows)}
    grouped: dict[str, list[Any]] = defaultdict(list)
    for name, row in zip(names, rows, strict=True):
        grouped[name or "(no session)"].append(row)
    return grouped


def _session_keys(ids: list[dict[str, str]]) -> list[str]:
    if keys := [key for key in _OF_A_SESSION if any(key in found for found in ids)]:
        return keys
    for key in _PERHAPS_OF_A_SESSION:
        values = [found[key] for found in ids if key in found]
        if len(set(values)) < len(values) == len(ids):
            return [key]
    return []


def _ids(row: Any) -> dict[str, str]:
    if not isinstance(row, dict):
        return {}
    holders = [*(row[key] for key in _HOLDERS if isinstance(row.get(key), dict)), row]
    return {
        name: text
        for holder in holders
        for key, value in holder.items()
        if (name := _meaning(key))
        and (text := label(value.get("id") if isinstance(value, dict) else value))
    }


@lru_cache(maxsize=1024)
def _meaning(key: str) -> str | None:
    """`session` for `session`, `session_id`, `sessionId` and `session.id`."""
    word = re.sub(r"[\W_]", "", key.lower().removeprefix("gen_ai."))
    if word in _PERHAPS_OF_A_SESSION:
        return word
    word = _ID_SUFFIX.sub("", word)
    return word if word in _OF_A_SESSION else None
