"""Reads JSON data as text, within bounds that keep a long trace quick."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from recovery.masking import mask

MAX_TEXT = 40_000
_QUOTE = 160
_THOUSANDS = re.compile(r",(?<=\d,)(?=\d{3}(?!\d))")
_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def leaves(data: Any, *, keys: bool = False) -> Iterator[str]:
    """The values in `data`. Of a message, only what was said and asked for."""
    if isinstance(data, dict):
        if is_message(data):
            yield from leaves(data["content"], keys=keys)
            yield from leaves(data.get("tool_calls"), keys=keys)
            return
        for key, value in data.items():
            if keys:
                yield f"{key}:"
            yield from leaves(value, keys=keys)
    elif isinstance(data, list | tuple):
        for item in data:
            yield from leaves(item, keys=keys)
    elif data is not None:
        yield data if isinstance(data, str) else str(data)


def is_message(data: Any) -> bool:
    return isinstance(data, dict) and "role" in data and "content" in data


def text_of(data: Any, *, keys: bool = True, limit: int = MAX_TEXT) -> str:
    if isinstance(data, str):
        return clip(data, limit)
    parts, size = [], 0
    for leaf in leaves(data, keys=keys):
        parts.append(clip(leaf, limit))
        size += len(leaf) + 1
        if size > limit:
            break
    return "\n".join(parts)


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n{text[-limit // 2 :]}"


def fold(text: str) -> str:
    """The form in which texts are compared: lower case, and 1,200 as 1200."""
    return _THOUSANDS.sub("", text.lower())


def name_parts(name: str) -> list[str]:
    """The words of `send_email` or `sendEmail`."""
    return [part.lower() for part in _NAME_PART.findall(name)]


def quote(text: str, around: str = "") -> str:
    """A short excerpt on one line, from near `around` if that occurs."""
    start = max(text.lower().find(around.lower()) - _QUOTE // 3, 0) if len(text) > _QUOTE else 0
    excerpt = " ".join(text[start : start + _QUOTE].split())
    return f"{'…' if start else ''}{excerpt}{'…' if start + _QUOTE < len(text) else ''}"


def is_secret(label: str, value: str) -> bool:
    """Whether the label marks the value as a secret, which a reason must then not quote."""
    field = f"{label.replace(' ', '_')}: {value}"
    return mask(field) != field
