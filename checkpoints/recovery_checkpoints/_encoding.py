"""Values to bytes and back, through the user's serializer."""

from __future__ import annotations

from functools import lru_cache, partial
from operator import attrgetter
from typing import Any

import ormsgpack
from langgraph.checkpoint.serde.base import CipherProtocol, SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel

from recovery_checkpoints._errors import UnserializableValue

_CACHE_BYTES = 16 << 20
_ENTRY_OVERHEAD = 250

_fields = attrgetter("__dict__", "__pydantic_extra__")
# Refuses all but plain data, and tells 1 from True from 1.0, which == does not.
_pack_plain = partial(
    ormsgpack.packb,
    option=ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | ormsgpack.OPT_PASSTHROUGH_DATETIME
    | ormsgpack.OPT_PASSTHROUGH_ENUM
    | ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | ormsgpack.OPT_PASSTHROUGH_UUID,
)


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
        # Threads share this without a lock: a race can only lose an entry or miscount one.
        self._dumps: dict[tuple[type, bytes | None], bytes] = {}
        self._size = 0

    def encode(
        self, serde: SerializerProtocol, value: Any, channel: str, task_id: str | None = None
    ) -> bytes:
        serde = split_cipher(serde)[0]
        try:
            if _is_list_of_models(value) and type(serde) is JsonPlusSerializer:
                dumps = self._dump_models(serde, value.copy())
                if dumps is not None:
                    return b"".join([b"msgpack\0", _array_header(len(dumps)), *dumps])
            kind, data = serde.dumps_typed(value)
        except Exception as error:
            raise UnserializableValue(channel, str(error) or repr(error), task_id) from error
        return b"".join((kind.encode(), b"\0", data))

    def _dump_models(self, serde: SerializerProtocol, models: list[Any]) -> list[bytes] | None:
        types = list(map(type, models))
        if not all(map(_dump_depends_on_fields_alone, set(types))):
            return None
        fingerprints: list[bytes | None]
        try:
            fingerprints = list(map(_pack_plain, map(_fields, models)))
        except ormsgpack.MsgpackEncodeError:
            fingerprints = list(map(_fingerprint, models))
        dumps: list[Any] = list(map(self._dumps.get, zip(types, fingerprints, strict=True)))
        for index in [i for i, dump in enumerate(dumps) if dump is None]:
            kind, dumps[index] = serde.dumps_typed(models[index])
            if kind != "msgpack":
                return None
            # Checked again: without durability="sync", a node may be changing it right now.
            if (fingerprint := fingerprints[index]) and fingerprint == _fingerprint(models[index]):
                self._remember(types[index], fingerprint, dumps[index])
        return dumps

    def _remember(self, model_type: type, fingerprint: bytes, dump: bytes) -> None:
        size = len(fingerprint) + len(dump) + _ENTRY_OVERHEAD
        if size > _CACHE_BYTES // 16:
            return
        if self._size + size > _CACHE_BYTES:
            self._dumps, self._size = {}, 0
        self._dumps[model_type, fingerprint] = dump
        self._size += size


def _is_list_of_models(value: Any) -> bool:
    return type(value) is list and len(value) > 0 and isinstance(value[0], BaseModel)


def _fingerprint(model: BaseModel) -> bytes | None:
    try:
        return _pack_plain(_fields(model))
    except ormsgpack.MsgpackEncodeError:
        return None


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
