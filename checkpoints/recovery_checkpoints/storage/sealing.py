"""The form of bytes at rest: compressed, perhaps encrypted, and checksummed."""

from __future__ import annotations

import threading
import zlib
from typing import Protocol

import zstandard

from recovery_checkpoints.storage.errors import Unusable, corrupt

_RAW, _COMPRESSED, _ENCRYPTED = b"r", b"z", b"e"
_WORTH_COMPRESSING = 160


class Cipher(Protocol):
    """As LangGraph's `CipherProtocol`."""

    def encrypt(self, plaintext: bytes, /) -> tuple[str, bytes]: ...

    def decrypt(self, name: str, ciphertext: bytes, /) -> bytes: ...


class WrongKey(Unusable):
    """The bytes are encrypted, and not with the cipher that was given."""


class _Zstd(threading.local):
    """Each thread's compression contexts, which are slow to make and not safe to share."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_zstd = _Zstd()


def seal(data: bytes, cipher: Cipher | None, covering: bytes = b"") -> bytes:
    """`covering` is stored elsewhere, and included in the checksum."""
    body = _RAW + data
    if len(data) >= _WORTH_COMPRESSING:
        compressed = _zstd.compressor.compress(data)
        if len(compressed) < len(data):
            body = _COMPRESSED + compressed
    if cipher is not None:
        name, ciphertext = cipher.encrypt(body)
        body = b"".join((_ENCRYPTED, name.encode(), b"\0", ciphertext))
    return _checksum(body, covering) + body


def unseal(sealed: object, cipher: Cipher | None, covering: bytes = b"") -> bytes:
    if not isinstance(sealed, bytes) or sealed[:4] != _checksum(sealed[4:], covering):
        raise corrupt("a value fails its checksum")
    body = sealed[4:]
    if body.startswith(_ENCRYPTED):
        body = _decrypt(body[1:], cipher)
    try:
        return _zstd.decompressor.decompress(body[1:]) if body[:1] == _COMPRESSED else body[1:]
    except zstandard.ZstdError as error:
        raise corrupt("a value cannot be decompressed") from error


def is_encrypted(sealed: object) -> bool:
    return isinstance(sealed, bytes) and sealed[4:5] == _ENCRYPTED


def aes_from_environment() -> Cipher:
    """LangGraph's own cipher, with the key in `LANGGRAPH_AES_KEY`."""
    from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

    return EncryptedSerializer.from_pycryptodome_aes().cipher


def _decrypt(body: bytes, cipher: Cipher | None) -> bytes:
    remedy = "Pass the EncryptedSerializer that wrote it as `serde`."
    if cipher is None:
        raise WrongKey(f"this checkpoint is encrypted. {remedy}")
    name, _, ciphertext = body.partition(b"\0")
    wrong_key = WrongKey(f"this checkpoint was encrypted with another key. {remedy}")
    try:
        plain = cipher.decrypt(name.decode(), ciphertext)
    except OSError:
        raise  # A key service that cannot be reached says nothing about the key.
    except Exception as error:
        raise wrong_key from error
    if not plain.startswith((_RAW, _COMPRESSED)):
        raise wrong_key
    return plain


def _checksum(body: bytes, covering: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(covering)).to_bytes(4, "big")
