"""How long an error asks its caller to wait, from its headers or else from its words."""

from __future__ import annotations

import math
import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from recovery.detect.exceptions import attribute_of, aws_metadata, text_of

_UNIT_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_AMOUNT = re.compile(r"(\d{1,12}(?:\.\d+)?) ?(ms|milli|s|m(?!o)|h)[a-z]*", re.I)
# OpenAI and Groq write `1m26.4s`, and Azure `6 seconds`. Google's `RetryInfo` has `retryDelay`.
_DURATION = re.compile(
    rf"(?:(?:try again|retry) (?:in|after) |retry_?delay\W{{1,8}})((?:{_AMOUNT.pattern},? ?)+)",
    re.I,
)
_GRPC_RETRY_INFO = re.compile(r"retry_delay \{\s*seconds: (\d{1,12})")


def retry_after_of(exc: BaseException) -> float | None:
    """In seconds."""
    if (seconds := _seconds(attribute_of(exc, "retry_after"))) is not None:
        return seconds
    for source in (
        attribute_of(attribute_of(exc, "response"), "headers"),
        attribute_of(exc, "headers"),
        attribute_of(exc, "litellm_response_headers"),
        aws_metadata(exc).get("HTTPHeaders"),
    ):
        if source is None or not callable(attribute_of(source, "items")):
            continue
        headers = {str(name).lower(): value for name, value in source.items()}
        if (milliseconds := _seconds(headers.get("retry-after-ms"))) is not None:
            return milliseconds / 1000
        if (seconds := _seconds(headers.get("retry-after"))) is not None:
            return seconds
    return _stated(text_of(exc))


def _stated(text: str) -> float | None:
    if said := _DURATION.search(text):
        amounts = _AMOUNT.findall(said[1])
        return sum(float(number) * _UNIT_SECONDS[unit.lower()] for number, unit in amounts)
    said = _GRPC_RETRY_INFO.search(text)
    return float(said[1]) if said else None


def _seconds(value: object) -> float | None:
    """Read a Retry-After value, which is a number or an HTTP date."""
    if not isinstance(value, str | int | float):
        return None
    try:
        seconds = float(value)
    except ValueError:
        try:
            date = parsedate_to_datetime(str(value))
        except ValueError:
            return None
        seconds = (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return max(seconds, 0.0) if math.isfinite(seconds) else None
