"""Python values as cells that any SQL database accepts. Nothing here raises on odd input."""

from __future__ import annotations

import json
import math
import re
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from recovery.values.plain import plain

_MAX_DEPTH = 200
# Python refuses to write or read an integer of more than 4,300 digits.
_MAX_INT_BITS = 14_000
_MAX_COUNT = 2**53
_ESCAPED = "\ufffd"
_SURROGATE = re.compile("[\ud800-\udfff]")

_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":"), default=plain
).encode


def to_json(value: Any) -> str:
    try:
        text = _encode(value)
    except (ValueError, TypeError, RecursionError):
        text = _encode(storable(value))
    if is_unicode(text):
        return text
    return _SURROGATE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def json_cell(value: Any) -> str | None:
    return None if value is None else to_json(value)


def model_cell(value: BaseModel | None) -> str | None:
    return None if value is None else to_json(value.model_dump(warnings=False))


def from_json(cell: str | None, absent: Any = None) -> Any:
    return absent if cell is None else json.loads(cell)


def storable(value: Any, _enclosing: tuple[int, ...] = ()) -> Any:
    """A copy in which whatever JSON cannot hold is described in words."""
    if isinstance(value, int) and value.bit_length() > _MAX_INT_BITS:
        return f"<integer of {value.bit_length()} bits>"
    if not isinstance(value, dict | list | tuple):
        data = plain(value)
        return storable(data, _enclosing) if isinstance(data, dict | list) else data
    if len(_enclosing) >= _MAX_DEPTH or id(value) in _enclosing:
        return "<nested too deeply>"
    inside = (*_enclosing, id(value))
    if isinstance(value, dict):
        return {str(storable(key)): storable(item, inside) for key, item in value.items()}
    return [storable(item, inside) for item in value]


def text_cell(text: str | None) -> str | None:
    """Text with a NUL or a lone surrogate is stored as U+FFFD and a JSON string."""
    if text is None or (is_unicode(text) and "\0" not in text and text[:1] != _ESCAPED):
        return text
    return _ESCAPED + to_json(text)


def from_text(cell: Any) -> Any:
    return json.loads(cell[1:]) if cell and cell[0] == _ESCAPED else cell


def is_unicode(text: str) -> bool:
    if text.isascii():
        return True
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def count_cell(count: int) -> int:
    """Capped well below 64 bits, so that sums in SQL do not overflow either."""
    return max(-_MAX_COUNT, min(count, _MAX_COUNT))


def real_cell(number: float) -> float:
    return number if math.isfinite(number) else 0.0


def time_cell(moment: datetime) -> str:
    """Of fixed width and in UTC, so that text order is time order."""
    return moment.astimezone(UTC).isoformat(timespec="microseconds")
