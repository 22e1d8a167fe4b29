"""Packs state so that it comes back from a checkpoint with the types that it went in with.

LangGraph's serializer turns a tuple into a list, a `Counter` into a dict and a zoned time into a
fixed offset. Such a value is packed as `{TAG: [kind, *parts]}`, which any serializer keeps whole.
A value that needs no packing is stored as it is, as all values were in version 1 of the journal.
One type is still lost: a `bytearray` among plain data comes back as `bytes`.

Unpacking imports nothing and runs no constructor of the user's. It makes an empty instance of a
container, dataclass or model class that the process already has, and fills it in.
"""

from __future__ import annotations

import dataclasses
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import datetime, time, timezone
from enum import Enum
from fractions import Fraction
from functools import lru_cache
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, Protocol
from zoneinfo import ZoneInfo

import ormsgpack
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langgraph.types import Send
from pydantic import BaseModel

TAG = "__recovery_packed__"
MAX_DEPTH = 40
"""A value that is nested more deeply, or holds itself, is kept as a live object."""

_BUILT_IN: tuple[Any, ...] = (
    *(OrderedDict, defaultdict, dict, deque, list, tuple, set, frozenset),
    *(str, int, float, bytes, bytearray, SimpleNamespace),
)
_BASES: dict[str, Any] = {base.__name__: base for base in (*_BUILT_IN, BaseModel, Enum, object)}
_BY_FIELDS: dict[Any, tuple[str, ...]] = {
    complex: ("real", "imag"),
    range: ("start", "stop", "step"),
    Fraction: ("numerator", "denominator"),
    time: ("hour", "minute", "second", "microsecond"),
    datetime: ("year", "month", "day", "hour", "minute", "second", "microsecond"),
}
_BY_NAME = {cls.__name__: cls for cls in _BY_FIELDS}
_EXACT_TYPES_ONLY = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_TUPLE
    | ormsgpack.OPT_PASSTHROUGH_UUID
)
_TAG_BYTES = TAG.encode()
_beside_fields = attrgetter("__pydantic_extra__", "__pydantic_private__")


class Objects(Protocol):
    """Stands between packing and whatever has no packed form."""

    def pack_other(self, value: Any) -> Any:
        """The value itself if the serializer keeps it, or else a reference to it."""

    def pack_private(self, value: Any) -> Any:
        """A reference to a value that must not be stored."""

    def unpack_reference(self, *parts: Any) -> Any:
        """The object behind a reference, or `ABSENT`."""

    def name_of(self, cls: type) -> list[str]: ...

    def class_named(self, name: list[str], base: type) -> Any:
        """The subclass of `base` that has this name, or None."""


ABSENT = object()
"""A private value that is no longer in memory. Its key or field is left out."""


class _TooDeep(Exception):
    """A value is nested beyond `MAX_DEPTH`."""


def tagged(kind: str, *parts: Any) -> dict[str, Any]:
    return {TAG: [kind, *parts]}


def is_packed(value: Any) -> bool:
    return type(value) is dict and TAG in value


def needs_packing(value: Any) -> bool:
    """Told in compiled code, since it is asked of the whole state at every step."""
    kind: Any = type(value)
    if value is None or kind is bool or kind is float or kind is bytes:
        return False
    if kind is str and value.isascii():
        return False
    if _public_fields(kind) is not None:
        return True
    try:
        return _TAG_BYTES in ormsgpack.packb(value, default=_contents, option=_EXACT_TYPES_ONLY)
    except ormsgpack.MsgpackEncodeError:
        return True


def _contents(value: Any) -> Any:
    """What is in one of the common objects that the serializer restores exactly."""
    kind: Any = type(value)
    if _is_stock_message(kind) and not value.__pydantic_extra__:
        return value.__dict__
    if kind is Send:
        return value.arg
    if kind is set and all(type(item) is str for item in value):
        return None
    raise TypeError


def is_data(value: Any) -> bool:
    """True only of a value that has no live object in it. Told in compiled code, too."""

    def contents(item: Any) -> Any:
        return item.__dict__ if _is_public_model(item) else _contents(item)

    try:
        ormsgpack.packb(value, default=contents, option=_EXACT_TYPES_ONLY)
    except ormsgpack.MsgpackEncodeError:
        return False
    return True


def _is_public_model(value: Any) -> bool:
    """Whether this is a model of the user's that holds nothing but fields which may be stored."""
    kind: Any = type(value)
    fields = _public_fields(kind)
    return fields is not None and fields.issuperset(vars(value)) and not any(_beside_fields(value))


@lru_cache(maxsize=1024)
def _public_fields(kind: Any) -> frozenset[str] | None:
    """The fields that a model class of the user's dumps. None for any other class."""
    if not issubclass(kind, BaseModel) or issubclass(kind, Runnable) or _is_stock_message(kind):
        return None
    declared = kind.model_fields.items()
    return frozenset(name for name, field in declared if not field.exclude and name.isascii())


@lru_cache(maxsize=256)
def _is_stock_message(kind: type) -> bool:
    return issubclass(kind, BaseMessage) and kind.__module__.startswith("langchain_core.")


def pack(value: Any, objects: Objects) -> Any:
    """The value itself if it needs no packing, and otherwise a dict that `is_packed`."""
    if not needs_packing(value):
        return value
    try:
        packed = _pack(value, objects, MAX_DEPTH)
    except _TooDeep:
        packed = objects.pack_other(value)
    return packed if is_packed(packed) else tagged("within", packed)


def pack_each(items: list[Any], objects: Objects) -> list[Any]:
    """As `pack` of each. A list of flat models of one class is checked in compiled code."""
    kinds: set[Any] = set(map(type, items))
    fields = _public_fields(*kinds) if len(kinds) == 1 else None
    if fields is not None and not any(map(any, map(_beside_fields, items))):
        contents = [*map(vars, items)]
        if all(map(fields.issuperset, contents)) and not needs_packing(contents):
            name = objects.name_of(*kinds)
            return [_tagged_model(name, model, model.__dict__) for model in items]
    return [pack(item, objects) for item in items]


def _pack(value: Any, objects: Objects, depth: int) -> Any:
    if depth == 0:
        raise _TooDeep
    if _is_public_model(value):
        return _pack_public_model(value, objects, depth)

    def inner(item: Any) -> Any:
        return _pack(item, objects, depth - 1) if needs_packing(item) else item

    kind: Any = type(value)
    if kind is list:
        return [*map(inner, value)]
    if kind is dict and all(type(key) is str and key.isascii() and key != TAG for key in value):
        return {key: inner(item) for key, item in value.items()}
    if kind is str:
        return tagged("text", value.encode(errors="surrogatepass"))
    if kind is int:
        return tagged("integer", hex(value))
    if kind is Send:
        return tagged("send", value.node, inner(value.arg), inner(value.timeout))
    if kind in (datetime, time):
        zone = value.tzinfo
        if zone is None or type(zone) is timezone or (type(zone) is ZoneInfo and zone.key):
            fields = [getattr(value, name) for name in _BY_FIELDS[kind]]
            return tagged("moment", kind.__name__, fields, zone, value.fold)
    elif kind in _BY_FIELDS:
        return tagged("fields", kind.__name__, [inner(getattr(value, f)) for f in _BY_FIELDS[kind]])
    if isinstance(value, Runnable) or (base := _base_of(kind)) is None:
        return objects.pack_other(value)
    contents, attributes = _take_apart(value, base, objects)
    name = None if kind is base else objects.name_of(kind)
    return tagged("instance", base.__name__, name, inner(contents), _join(attributes, inner))


def _pack_public_model(model: Any, objects: Objects, depth: int) -> Any:
    """The form of any model, reached sooner: a state often holds hundreds of these."""
    fields = model.__dict__
    if needs_packing(fields):
        fields = _pack(fields, objects, depth)
    return _tagged_model(objects.name_of(type(model)), model, fields)


def _tagged_model(name: list[str], model: Any, fields: dict[str, Any]) -> Any:
    contents = [sorted(model.__pydantic_fields_set__), model.__pydantic_extra__, []]
    return {TAG: ["instance", "BaseModel", name, contents, fields]}


class _Private:
    """An attribute that is already packed as a reference."""

    def __init__(self, reference: Any) -> None:
        self.reference = reference


def _join(attributes: dict[str, Any], inner: Callable[[Any], Any]) -> dict[str, Any]:
    return {
        name: item.reference if type(item) is _Private else inner(item)
        for name, item in attributes.items()
    }


@lru_cache(maxsize=1024)
def _base_of(kind: Any) -> Any:
    """The base class through which instances can be rebuilt, if they can."""
    for base in (Enum, BaseModel):
        if issubclass(kind, base):
            return base
    found = next((base for base in _BUILT_IN if issubclass(kind, base)), None)
    if hasattr(kind, "__del__") or not (found or dataclasses.is_dataclass(kind)):
        return None
    try:
        # Python refuses this for an extension type, which has state that we cannot see.
        (found or object).__new__(kind)
    except TypeError:
        return None
    return found or object


def _take_apart(value: Any, base: Any, objects: Objects) -> tuple[Any, dict[str, Any]]:
    """What an instance holds as a `base`, and its attributes."""

    def private(item: Any) -> _Private:
        return _Private(objects.pack_private(item))

    if base is Enum:
        return value.value, {}
    if base is BaseModel:
        # What a model keeps out of its own dumps, such as a credential, stays out of ours.
        declared = type(value).model_fields
        fields = {
            name: item if name in declared and not declared[name].exclude else private(item)
            for name, item in value.__dict__.items()
        }
        hidden = {name: private(item) for name, item in (value.__pydantic_private__ or {}).items()}
        return [sorted(value.model_fields_set), value.model_extra, [*hidden]], fields | hidden
    state: Any = object.__getstate__(value)
    parts = state if type(state) is tuple else (state,)
    attributes = {name: item for part in parts for name, item in (part or {}).items()}
    if base is object:
        names = {field.name for field in dataclasses.fields(value)}
        return None, {k: item if k in names else private(item) for k, item in attributes.items()}
    if base is SimpleNamespace:
        return None, attributes
    if issubclass(base, dict):
        factory = value.default_factory if base is defaultdict else None
        is_stock = any(factory is each for each in _BUILT_IN)
        if factory is not None and not is_stock:
            attributes["default_factory"] = private(factory)
        pairs = [[key, item] for key, item in base.items(value)]
        return [pairs, factory.__name__ if factory and is_stock else None], attributes
    if base in (str, int, float, bytes):
        return base.__getnewargs__(value)[0], attributes
    if base is bytearray:
        return bytes(value), attributes
    return [[*base.__iter__(value)], value.maxlen if base is deque else None], attributes


def unpack(value: Any, objects: Objects) -> Any:
    return _unpack(value, objects) if is_packed(value) else value


def _unpack(value: Any, objects: Objects) -> Any:
    if type(value) is list:
        return [_unpack(item, objects) for item in value]
    if type(value) is not dict:
        return value
    if TAG not in value:
        items = ((key, _unpack(item, objects)) for key, item in value.items())
        return {key: item for key, item in items if item is not ABSENT}
    if value[TAG][0] == "reference":
        return objects.unpack_reference(*value[TAG][1:])
    match _unpack(value[TAG], objects):
        case ["within", inner]:
            return inner
        case ["text", encoded]:
            return encoded.decode(errors="surrogatepass")
        case ["integer", digits]:
            return int(digits, 16)
        case ["send", node, arg, timeout]:
            return Send(node, arg, timeout=timeout) if timeout else Send(node, arg)
        case ["moment", kind, fields, zone, fold]:
            return _BY_NAME[kind](*fields, tzinfo=zone, fold=fold)
        case ["fields", kind, fields]:
            return _BY_NAME[kind](*fields)
        case ["instance", kind, name, contents, attributes]:
            base = _BASES[kind]
            cls = base if name is None else objects.class_named(name, base)
            if cls is not None and _base_of(cls) is base:
                return _put_together(cls, base, contents, attributes)
            # With its class gone, it becomes what LangGraph's serializer would have made of it.
            if base in _BUILT_IN:
                return _put_together(base, base, contents, {})
            return contents if base is Enum else attributes
    raise ValueError(f"A checkpoint holds a value of the unknown kind {value[TAG][0]!r}.")


def _put_together(cls: Any, base: Any, contents: Any, attributes: dict[str, Any]) -> Any:
    if base is Enum:
        return cls(contents)
    if base is BaseModel:
        return _model(cls, attributes, *contents)
    if base in (str, int, float, bytes):
        value = base.__new__(cls, contents)
    elif base in (tuple, frozenset):
        value = base.__new__(cls, contents[0])
    else:
        value = base.__new__(cls)
    if issubclass(base, dict):
        for key, item in contents[0]:
            base.__setitem__(value, key, item)
        if contents[1] is not None:
            value.default_factory = _BASES[contents[1]]
    elif base is deque:
        deque.__init__(value, *contents)
    elif base in (list, set, bytearray):
        base.__init__(value, contents if base is bytearray else contents[0])
    for name, item in attributes.items():
        object.__setattr__(value, name, item)
    return value


def _model(
    cls: Any, attributes: dict[str, Any], given: list[str], extra: Any, hidden: list[str]
) -> Any:
    """Validators do not run again: they may change a value each time that they see it."""
    private = {
        name: declared.get_default()
        for name, declared in cls.__private_attributes__.items()
        if name in hidden and name not in attributes
    } | {name: attributes.pop(name) for name in hidden if name in attributes}
    for name, field in cls.model_fields.items():
        if name not in attributes and not field.is_required():
            attributes[name] = field.get_default(
                call_default_factory=True, validated_data=attributes
            )
    model = object.__new__(cls)
    object.__setattr__(model, "__dict__", attributes)
    object.__setattr__(model, "__pydantic_fields_set__", set(given))
    if not cls.__pydantic_root_model__:
        object.__setattr__(model, "__pydantic_extra__", extra)
        has_private = cls.__private_attributes__
        object.__setattr__(model, "__pydantic_private__", private if has_private else None)
    return model
