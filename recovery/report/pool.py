"""Stores each distinct value once, so that a history that every step holds is in the page once.

An entry is a scalar, or a list of other entries' positions after a tag: `l` for a list, `d` for a
dict's alternating keys and values, `t` for the pieces of a long text. The last entry is the root.
"""

from __future__ import annotations

import json
import re
from typing import Any

_WHOLE_TEXT = 600
# Pieces end where lines and clauses do, so a text that has moved still has the same ones.
_PIECE = re.compile(r".{120,600}?(?:\n|[.,] )|.{1,600}", re.DOTALL)
# Controls, characters that reorder a line, and surrogates, which cannot be encoded.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LARGEST_EXACT = 2**53


def visible(text: str) -> str:
    return _INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def pack(data: Any) -> str:
    """JSON text that can stand inside a script element."""
    entries: list[Any] = []
    positions: dict[object, int] = {}
    met: dict[int, int] = {}

    def enter(entry: Any) -> int:
        key = (type(entry), entry)
        if key not in positions:
            positions[key] = len(entries)
            entries.append(visible(entry) if isinstance(entry, str) else entry)
        return positions[key]

    def add(value: Any) -> int:
        if id(value) not in met:
            met[id(value)] = enter(entry_for(value))
        return met[id(value)]

    def entry_for(value: Any) -> Any:
        if isinstance(value, dict):
            return ("d", *(add(part) for pair in value.items() for part in pair))
        if isinstance(value, list):
            return ("l", *map(add, value))
        if isinstance(value, str) and len(value) > _WHOLE_TEXT:
            return ("t", *map(enter, _PIECE.findall(value.replace("\r\n", "\n"))))
        # JavaScript would round a long id, and its JSON has no NaN.
        inexact = isinstance(value, int | float) and not abs(value) < _LARGEST_EXACT
        return str(value) if inexact else value

    add(data)
    text = json.dumps(entries, ensure_ascii=False, separators=(",", ":"), default=str)
    return text.replace("<", "\\u003c")
