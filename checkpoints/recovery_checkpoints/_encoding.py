"""Values to bytes and back, through the user's serializer."""

from __future__ import annotations

from collections.abc import Hashable
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import ormsgpack
from langgraph.checkpoint.serde.base import CipherProtocol, SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel

from recovery_checkpoints._errors import UnserializableValue

_CACHE_BYTES = 16 << 20
_ENTRY_OVERHEAD = 250
_LONG_LIST = 16

_fields = attrgetter("__dict__", "__pydantic_extra__")
# Packing tells 1 from True from 1.0, which == does not.
_PLAIN_ONLY = (
    ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_UUID
)


class _DumpedList(NamedTuple):
    """A list of models as it was last dumped: their types, their packed fields and their dumps."""

    types: list[type]
    packed: bytes
    dumps: bytes

    @property
    def size(self) -> int:
        return 8 * len(self.types) + len(self.packed) + len(self.dumps) + _ENTRY_OVERHEAD


_NOTHING = _DumpedList([], b"", b"")


def split_cipher(serde: SerializerProtocol) -> tuple[SerializerProtocol, CipherProtocol | None]:
    """Ciphertexts share nothing, so encryption is put off until a value is cut into chunks."""
    if type(serde) is EncryptedSerializer:
        return serde.serde, serde.cipher
    return serde, None


def decode(serde: SerializerProtocol, encoded: bytes) -> Any:
    kind, _, data = encoded.partition(b"\0")
    return split_cipher(serde)[0].loads_typed((kind.decode(), data))


class Encoder:
    """Gives the serializer's own bytes, but does not dump the same message again at each step.

    Dumping a pydantic model is many times slower than packing its fields as they stand, so the
    packed fields are the key to its earlier dump. Neither identity nor a channel's version is
    trusted, because nodes change objects in place.
    """

    def __init__(self) -> None:
        # Threads share these without a lock: a race can only lose an entry or miscount one.
        self._dumps: dict[tuple[type, bytes | None], bytes] = {}
        self._lists: dict[Hashable, _DumpedList] = {}
        self._size = 0

    def encode(
        self,
        serde: SerializerProtocol,
        scope: Hashable,
        value: Any,
        channel: str,
        task_id: str | None = None,
    ) -> bytes:
        """`scope` is a hint: a channel's value is likely to extend its last one in that scope."""
        serde = split_cipher(serde)[0]
        try:
            if _is_list_of_models(value) and type(serde) is JsonPlusSerializer:
                models = value.copy()
                if items := self._dump_list(serde, models, (scope, channel, task_id is None)):
                    return b"".join((b"msgpack\0", _array_header(len(models)), items))
            kind, data = serde.dumps_typed(value)
        except Exception as error:
            raise UnserializableValue(channel, str(error) or repr(error), task_id) from error
        return b"".join((kind.encode(), b"\0", data))

    def _dump_list(
        self, serde: SerializerProtocol, models: list[Any], place: Hashable
    ) -> bytes | None:
        """The items' dumps, joined. A list that only grew is checked in one comparison."""
        types = list(map(type, models))
        if not all(map(_dump_depends_on_fields_alone, set(types))):
            return None
        if len(models) < _LONG_LIST or (packed := _pack_fields(models)) is None:
            return self._dump_each(serde, models, keep=True)
        last = self._lists.get(place, _NOTHING)
        is_prefix = types[: len(last.types)] == last.types and packed.startswith(last.packed)
        kept = last if is_prefix else _NOTHING
        added = models[len(kept.types) :]
        # A growing list is remembered whole, so its items need no entries of their own.
        if (dumps := self._dump_each(serde, added, keep=not kept.types)) is None:
            return None
        dumped = _DumpedList(types, packed, kept.dumps + dumps)
        # Checked again: without durability="sync", a node may be changing them right now.
        if _pack_fields(added) == packed[len(kept.packed) :] and dumped.size < _CACHE_BYTES // 2:
            if replaced := self._lists.pop(place, None):
                self._size -= replaced.size
            self._make_room(dumped.size)
            self._lists[place] = dumped
        return dumped.dumps

    def _dump_each(
        self, serde: SerializerProtocol, models: list[Any], *, keep: bool
    ) -> bytes | None:
        dumps = []
        for model in models:
            packed = _pack_fields([model])
            key = (type(model), packed)
            if (dump := self._dumps.get(key)) is None:
                kind, dump = serde.dumps_typed(model)
                if kind != "msgpack":
                    return None
                fits = _entry_size(dump) < _CACHE_BYTES // 16
                if keep and fits and packed and packed == _pack_fields([model]):
                    self._make_room(_entry_size(dump))
                    self._dumps[key] = dump
            elif not keep and self._dumps.pop(key, None) is not None:
                self._size -= _entry_size(dump)
            dumps.append(dump)
        return b"".join(dumps)

    def _make_room(self, size: int) -> None:
        if self._size + size > _CACHE_BYTES:
            self._dumps, self._lists, self._size = {}, {}, 0
        self._size += size


def _entry_size(dump: bytes) -> int:
    return 2 * len(dump) + _ENTRY_OVERHEAD  # The key is about as long as the dump.


def _is_list_of_models(value: Any) -> bool:
    return type(value) is list and len(value) > 0 and isinstance(value[0], BaseModel)


def _pack_fields(models: list[Any]) -> bytes | None:
    """The models' fields as they stand, one after another, or None unless all are plain data."""
    try:
        packed = ormsgpack.packb(list(map(_fields, models)), option=_PLAIN_ONLY)
    except ormsgpack.MsgpackEncodeError:
        return None
    return packed[len(_array_header(len(models))) :]


@lru_cache(maxsize=256)
def _dump_depends_on_fields_alone(model_type: type) -> bool:
    if not issubclass(model_type, BaseModel) or model_type.__pydantic_root_model__:
        return False
    decorators = model_type.__pydantic_decorators__
    return model_type.model_dump is BaseModel.model_dump and not (
        decorators.computed_fields or decorators.field_serializers or decorators.model_serializers
    )


def _array_header(length: int) -> bytes:
    if length < 16:
        return bytes([0x90 | length])
    if length < 1 << 16:
        return b"\xdc" + length.to_bytes(2, "big")
    return b"\xdd" + length.to_bytes(4, "big")
