"""Reads JSON data as text, within bounds that keep a long trace quick."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

MAX_TEXT = 40_000
_QUOTE = 160
_THOUSANDS = re.compile(r",(?<=\d,)(?=\d{3}(?!\d))")
_DECIMAL_COMMA = r"\d{1,3}(?:\.?\d{3}){0,4},\d\d(?![\d,]|\.\d)"
# Only a currency tells a decimal comma from a comma between two numbers.
_EUROS = re.compile(
    rf"(?<![\d.,]){_DECIMAL_COMMA}\s?(?:€|euros?\b|eur\b)|(?:€|\beur)\s?{_DECIMAL_COMMA}"
)
_FLOAT_NOISE = re.compile(r"(?<![\d.])\d{1,12}\.(?=\d{10})\d{0,6}?(?:0{6,16}|9{6,16})\d{1,4}(?!\d)")
_FIGURE = re.compile(r"(?:(?<!\w)-)?\d+(?:\.\d+)?")
_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def leaves(data: Any, *, keys: bool = False) -> Iterator[str]:
    """The values in `data`. Of a message, only what was said and asked for."""
    if isinstance(data, dict):
        if is_plain_message(data):
            yield from leaves(data["content"], keys=keys)
            yield from leaves(data.get("tool_calls"), keys=keys)
            return
        for key, value in data.items():
            if keys:
                yield f"{key}:"
            yield from leaves(value, keys=keys)
    elif isinstance(data, list | tuple):
        for item in data:
            yield from leaves(item, keys=keys)
    elif data is not None:
        yield data if isinstance(data, str) else str(data)


def is_plain_message(data: Any) -> bool:
    return isinstance(data, dict) and "role" in data and "content" in data


def text_of(data: Any, *, keys: bool = True, limit: int = MAX_TEXT) -> str:
    if isinstance(data, str):
        return clip(data, limit)
    parts, size = [], 0
    for leaf in leaves(data, keys=keys):
        parts.append(clip(leaf, limit))
        size += len(leaf) + 1
        if size > limit:
            break
    return "\n".join(parts)


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}\n{text[-limit // 2 :]}"


def fold(text: str) -> str:
    """The form in which texts are compared: lower case, and figures in one spelling.

    1,200 becomes 1200, 1.200,50 € becomes 1200.50 €, and 0.30000000000000004 becomes 0.3.
    """
    text = text.lower()
    if "€" in text or "eur" in text:
        text = _EUROS.sub(lambda found: found[0].replace(".", "").replace(",", "."), text)
    if "000000" in text or "999999" in text:
        text = _FLOAT_NOISE.sub(lambda found: plain_figure(f"{float(found[0]):.6f}"), text)
    return _THOUSANDS.sub("", text)


def plain_figure(figure: str) -> str:
    """34.5 for 34.50, and 34 for 34.00."""
    return figure.rstrip("0").rstrip(".") if "." in figure else figure


def last_figure(text: str) -> str | None:
    figures = _FIGURE.findall(fold(text))
    return plain_figure(figures[-1]) if figures else None


def name_parts(name: str) -> list[str]:
    """The words of `send_email` or `sendEmail`."""
    return [part.lower() for part in _NAME_PART.findall(name)]


def quote(text: str, around: str = "") -> str:
    """A short excerpt on one line, from near `around` if that occurs."""
    start = max(text.lower().find(around.lower()) - _QUOTE // 3, 0) if len(text) > _QUOTE else 0
    excerpt = " ".join(text[start : start + _QUOTE].split())
    return f"{'…' if start else ''}{excerpt}{'…' if start + _QUOTE < len(text) else ''}"
