"""Turns live objects into JSON data, for traces and for comparing calls."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import hashlib
import json
import math
import pathlib
import re
import uuid
from collections import deque
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

MAX_DEPTH = 40
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_FIELD_DEPTH = 3
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode
_SCALARS = (enum.Enum, float, str)
_SEQUENCES = (list, tuple, deque)
_AsText = (
    datetime.date
    | datetime.time
    | datetime.timedelta
    | decimal.Decimal
    | uuid.UUID
    | pathlib.PurePath
)


def plain(value: Any, _enclosing: tuple[int, ...] = ()) -> Any:
    """Copy `value` as JSON data. Never raises; what has no JSON form becomes its repr.

    A LangChain message becomes a `Message` without its ids, which change on every execution.
    """
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if isinstance(value, _SCALARS):
        if isinstance(value, enum.Enum):
            return plain(value.value, _enclosing)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else str(value)
        return str.__str__(value[:])
    if len(_enclosing) >= MAX_DEPTH or id(value) in _enclosing:
        return "<nested too deeply>"
    try:
        return _structure(value, (*_enclosing, id(value)))
    except Exception:
        return f"<{kind.__name__}>"


def _structure(value: Any, enclosing: tuple[int, ...]) -> Any:
    if isinstance(value, dict):
        return {str(key): plain(item, enclosing) for key, item in value.items()}
    if isinstance(value, _SEQUENCES):
        return [plain(item, enclosing) for item in value]
    if BaseModel in type(value).__mro__:
        if is_message(value):
            return _message(value, enclosing)
        return {name: plain(item, enclosing) for name, item in value}
    if isinstance(value, Mapping):
        return {str(key): plain(item, enclosing) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted((plain(item, enclosing) for item in value), key=repr)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = dataclasses.fields(value)
        return {field.name: plain(getattr(value, field.name), enclosing) for field in fields}
    if isinstance(value, bytes | bytearray):
        return f"<{len(value)} bytes, {hashlib.blake2b(value, digest_size=8).hexdigest()}>"
    if isinstance(value, _AsText):
        return str(value)
    if hasattr(value, "tolist"):
        return plain(value.tolist(), enclosing)
    return _opaque(value)


def _opaque(value: Any) -> str:
    """Where the repr hides what tells two objects apart, a fingerprint of their fields does."""
    full = repr(value)
    text = _ADDRESS.sub("", full)
    if text == full and "..." not in text:
        return text
    fields = _fields(value, _FIELD_DEPTH)
    return f"{text} #{digest(fields)[:12]}" if fields else text


def fingerprint(value: Any) -> str:
    """Changes when an object is changed in place, as far as its repr and its fields show."""
    try:
        return digest([plain(value), _fields(value, _FIELD_DEPTH + 1)])
    except Exception:
        return digest(plain(value))


def _fields(value: Any, depth: int) -> Any:
    if isinstance(value, str | int | float | bytes | enum.Enum | None | _AsText):
        return plain(value)
    if depth == 0 or callable(value):
        return None
    if isinstance(value, list | tuple):
        return [_fields(item, depth - 1) for item in value]
    if not isinstance(value, dict):
        slots = (name for cls in type(value).__mro__ for name in getattr(cls, "__slots__", ()))
        value = getattr(value, "__dict__", {}) | {
            name: getattr(value, name, None) for name in slots
        }
    return {str(name): _fields(item, depth - 1) for name, item in value.items()}


def is_message(value: object) -> bool:
    """Whether this is a LangChain message, told without importing LangChain."""
    fields = getattr(value, "__dict__", ())
    return "additional_kwargs" in fields and "content" in fields and "type" in fields


_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}


def _message(message: BaseModel, enclosing: tuple[int, ...]) -> dict[str, Any]:
    fields = message.__dict__
    role = fields.get("role") or _ROLES.get(fields["type"], fields["type"])
    result = {"role": role, "content": plain(fields["content"], enclosing)}
    if fields.get("name"):
        result["name"] = fields["name"]
    if calls := [*fields.get("tool_calls", ()), *fields.get("invalid_tool_calls", ())]:
        result["tool_calls"] = [
            {"name": call["name"], "arguments": plain(call["args"], enclosing)} for call in calls
        ]
    if fields.get("status") == "error":
        result["error"] = True
    return result


def digest(data: Any) -> str:
    """A stable fingerprint of JSON data, whatever the order of its keys."""
    return hashlib.blake2b(_canonical(data).encode(), digest_size=12).hexdigest()
