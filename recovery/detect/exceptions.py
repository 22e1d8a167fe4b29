"""Reads exceptions of any library, whose properties and `__str__` may themselves raise."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

_MAX_CAUSES = 20


def causes(exc: BaseException) -> Iterator[BaseException]:
    """`exc`, then what it wraps."""
    found = [exc]
    for link in found:
        yield link
        inner: list[object] = [link.__cause__, attribute_of(link, "reason")]
        if isinstance(link, BaseExceptionGroup):
            inner += link.exceptions
        # A bug in an `except` block is not the error that it was handling; a wrapper quotes it.
        handled = link.__context__
        if handled is not None and (text := text_of(handled)) and text in text_of(link):
            inner.append(handled)
        for other in inner:
            fresh = not any(other is known for known in found)
            if isinstance(other, BaseException) and fresh and len(found) < _MAX_CAUSES:
                found.append(other)


def status_of(exc: BaseException) -> int | None:
    response = attribute_of(exc, "response")
    for value in (
        attribute_of(exc, "status_code"),
        attribute_of(response, "status_code"),
        attribute_of(exc, "status"),
        attribute_of(exc, "code"),
    ):
        if isinstance(value, int) and 400 <= value < 600:
            return int(value)
    return None


def aws_metadata(exc: BaseException) -> dict[str, Any]:
    """botocore's errors keep their status and headers here. It is empty for any other error."""
    response = attribute_of(exc, "response")
    metadata = response.get("ResponseMetadata") if isinstance(response, dict) else None
    return metadata if isinstance(metadata, dict) else {}


def attribute_of(owner: object, name: str) -> Any:
    # Clients have properties that raise when unset.
    try:
        return getattr(owner, name, None)
    except Exception:
        return None


def text_of(exc: BaseException) -> str:
    try:
        return str(exc)
    except Exception:
        return "<unprintable>"
