"""Finds the cipher of a user's checkpointer, with which its runs are stored too."""

from __future__ import annotations

import base64
import os
import pkgutil
from functools import lru_cache
from typing import Any, cast

from recovery.errors import UsageError
from recovery_checkpoints.storage.sealing import Cipher, aes_from_environment

HOW_TO_READ = (
    "To give the key, set LANGGRAPH_AES_KEY, or set RECOVERY_SERDE=module:name to the "
    "checkpointer's serializer."
)
UNREADABLE = f"Encrypted. {HOW_TO_READ}"
"""The `reason` of a run that is listed without its key."""

_PROBE = "is this text kept in clear?"


class _SerializerAsCipher:
    """A serializer that encrypts in a way of its own. It is given text, which all of them take."""

    def __init__(self, serde: Any) -> None:
        self._serde = serde

    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]:
        name, ciphertext = self._serde.dumps_typed(base64.b64encode(plaintext).decode())
        return name, ciphertext

    def decrypt(self, name: str, ciphertext: bytes) -> bytes:
        return base64.b64decode(self._serde.loads_typed((name, ciphertext)))


def cipher_of(serde: Any) -> Cipher | None:
    """What a checkpointer's serializer encrypts with; None if it leaves text readable."""
    if serde is None:
        return None
    if hasattr(getattr(serde, "cipher", None), "encrypt"):
        return cast(Cipher, serde.cipher)
    try:
        readable = _PROBE.encode() in serde.dumps_typed(_PROBE)[1]
    except Exception:
        readable = False  # Its key service may be down, and a failed write is better than a leak.
    return None if readable else _SerializerAsCipher(serde)


def cipher_from_environment() -> Cipher | None:
    """The key for readers that have no graph, such as the command line."""
    if name := os.environ.get("RECOVERY_SERDE"):
        return _named_cipher(name)
    if "LANGGRAPH_AES_KEY" not in os.environ:
        return None
    try:
        return aes_from_environment()
    except (ImportError, ValueError) as error:
        raise UsageError(f"LANGGRAPH_AES_KEY cannot be used: {error}") from error


@lru_cache(maxsize=1)
def _named_cipher(name: str) -> Cipher | None:
    try:
        return cipher_of(pkgutil.resolve_name(name))
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(
            f"RECOVERY_SERDE is {name!r}, which cannot be imported ({error}). Give module:name, "
            "with the module's folder on PYTHONPATH."
        ) from error
