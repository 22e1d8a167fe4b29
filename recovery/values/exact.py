"""Python values as JSON data from which they can be built again, with their exact types.

What JSON lacks is written as `{"$type": kind, "is": contents}`, and an instance also names its
`class`. Decoding imports nothing and runs no constructor or validator of the user's. Text stays
text, and fields keep their names, so that secrets can be masked. Part of the stored format.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter, OrderedDict, deque
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import AnyUrl, BaseModel

from recovery.values.classes import loaded_class
from recovery.values.plain import MAX_DEPTH

TAG = "$type"
_SHARED = {TAG: "shared"}
_LEAST_SHARED = 32
_MAX_INT_BITS = 14_000


class Inexact(Exception):
    """A value has no exact form as data, or its class is not loaded. The message names it."""


def _latin(data: bytes | bytearray) -> str:
    return data.decode("latin-1")


def _moment(value: datetime | time) -> list[Any]:
    return [value.isoformat(), getattr(value.tzinfo, "key", None), value.fold]


def _from_moment(kind: Any) -> Callable[[Any], Any]:
    def build(parts: list[Any]) -> Any:
        moment = kind.fromisoformat(parts[0]).replace(fold=parts[2])
        return moment.replace(tzinfo=ZoneInfo(parts[1])) if parts[1] else moment

    return build


_SCALARS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    int: (hex, lambda digits: int(digits, 16)),
    bytes: (_latin, lambda text: text.encode("latin-1")),
    bytearray: (_latin, lambda text: bytearray(text, "latin-1")),
    date: (date.isoformat, date.fromisoformat),
    datetime: (_moment, _from_moment(datetime)),
    time: (_moment, _from_moment(time)),
    timedelta: (lambda t: [t.days, t.seconds, t.microseconds], lambda parts: timedelta(*parts)),
    **{
        kind: (str, kind)
        for kind in (float, complex, Decimal, Fraction, UUID, AnyUrl, type(Path()))
    },
    **{kind: (str, kind) for kind in (PurePosixPath, PureWindowsPath)},
}
_SEQUENCES = (tuple, set, frozenset, deque)
_MAPPINGS = (dict, OrderedDict, Counter)
_BY_NAME: dict[str, Any] = {kind.__name__: kind for kind in (*_SCALARS, *_SEQUENCES, *_MAPPINGS)}
_BASES: dict[str, type] = {
    "model": BaseModel,
    "enum": Enum,
    "namedtuple": tuple,
    "text": str,
    "object": object,
}


def encode(value: Any, shared: Any = None) -> Any:
    """Raises `Inexact`. A long text that equals `shared` is left out, for `decode` to put back."""
    is_worth_it = isinstance(shared, str) and len(shared) >= _LEAST_SHARED
    return _encode(value, shared if is_worth_it else None, MAX_DEPTH)


def _encode(value: Any, shared: str | None, depth: int) -> Any:
    kind = type(value)
    if kind is str:
        return _SHARED if value == shared else value
    if value is None or kind is bool or (kind is float and math.isfinite(value)):
        return value
    if kind is int and value.bit_length() <= _MAX_INT_BITS:
        return value
    if kind in _SCALARS:
        return {TAG: kind.__name__, "is": _SCALARS[kind][0](value)}
    if depth == 0:
        raise Inexact(f"a value nested over {MAX_DEPTH} deep")

    def inner(item: Any) -> Any:
        return _encode(item, shared, depth - 1)

    if kind is list:
        return [*map(inner, value)]
    if kind is dict and TAG not in value and all(type(key) is str for key in value):
        return {key: inner(item) for key, item in value.items()}
    if kind in _MAPPINGS:
        items = [
            {key: inner(item)} if type(key) is str and key != TAG else [inner(key), inner(item)]
            for key, item in value.items()
        ]
        return {TAG: kind.__name__, "is": items}
    if kind in _SEQUENCES and getattr(value, "maxlen", None) is None:
        return {TAG: kind.__name__, "is": [*map(inner, value)]}
    base, contents = _take_apart(value)
    return {TAG: base, "class": [kind.__module__, kind.__qualname__], "is": inner(contents)}


def _take_apart(value: Any) -> tuple[str, Any]:
    kind = type(value)
    if isinstance(value, Enum):
        return "enum", value.value
    if isinstance(value, str) and object.__getstate__(value) is None:
        return "text", str.__str__(value)  # A LangChain message's `text` has a class of its own.
    if hasattr(kind, "invoke"):
        raise Inexact(f"a {kind.__name__}")  # A client, whose fields may hold credentials.
    if isinstance(value, BaseModel):
        return "model", _model_fields(value)
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return "namedtuple", dict(zip(kind._fields, value, strict=True))
    names = _attribute_names(kind)
    if names and set(getattr(value, "__dict__", ())) <= {*names, "__orig_class__"}:
        return "object", {name: getattr(value, name) for name in names if hasattr(value, name)}
    raise Inexact(f"a {kind.__name__}")


def _attribute_names(kind: Any) -> list[str]:
    """Of a class whose instances are nothing but these attributes."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    is_send = (kind.__module__, kind.__name__) == ("langgraph.types", "Send")
    return list(kind.__slots__) if is_send else []


def _model_fields(model: BaseModel) -> dict[str, Any]:
    """The fields that were set or changed. What a model keeps out of its dumps is never stored."""
    kind, fields = type(model), {}
    for name, field in kind.model_fields.items():
        item = model.__dict__.get(name, field.default)
        is_default = item is field.default or (field.default_factory in (list, dict) and not item)
        if field.exclude and not is_default:
            raise Inexact(f"a {kind.__name__} with the excluded field {name}")
        if not is_default or (name in model.model_fields_set and not field.exclude):
            fields[name] = item
    for name, item in (model.__pydantic_private__ or {}).items():
        if item is not kind.__private_attributes__[name].default:
            raise Inexact(f"a {kind.__name__} with the private attribute {name}")
    return fields | (model.model_extra or {})


def decode(data: Any, shared: Any = None) -> Any:
    """A new value each time. Raises `Inexact`."""
    try:
        return _decode(data, shared)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise Inexact(f"a value that cannot be built again ({error!r})") from error


def _decode(data: Any, shared: Any) -> Any:
    if type(data) is list:
        return [_decode(item, shared) for item in data]
    if type(data) is not dict:
        return data
    if TAG not in data:
        return {key: _decode(item, shared) for key, item in data.items()}
    if data == _SHARED:
        return shared
    contents = _decode(data["is"], shared)
    if "class" in data:
        return _put_together(data[TAG], data["class"], contents)
    kind = _BY_NAME[data[TAG]]
    if kind in _MAPPINGS:
        return kind(dict(item.popitem() if type(item) is dict else item for item in contents))
    return _SCALARS[kind][1](contents) if kind in _SCALARS else kind(contents)


def _put_together(base: str, name: list[str], contents: Any) -> Any:
    cls = loaded_class(name[0], name[1], _BASES[base])
    if cls is None or (base == "object" and not _attribute_names(cls)):
        raise Inexact(f"a {name[1]}, a class of {name[0]} that this process has not loaded")
    if base == "enum":
        return cls(contents)
    if base == "text":
        return str.__new__(cls, contents)
    if base == "model":
        return cls.model_construct(**contents)
    if base == "namedtuple":
        return tuple.__new__(cls, [contents[field] for field in cls._fields])
    value = object.__new__(cls)
    for attribute in _attribute_names(cls):
        if attribute in contents:
            object.__setattr__(value, attribute, contents[attribute])
    return value
