"""Reads values as people type them, and suggests what a misspelt one meant."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection
from datetime import timedelta
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from recovery.values.base import DeferredModel

_SECONDS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
_SPAN = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]+)\s*")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[,\s]\d{3})+")
_SCALED = re.compile(r"(\d+(?:\.\d+)?)\s*([km])")
_NO_LIMIT = ("none", "off", "unlimited")


def canonical(word: str) -> str:
    """`Tool Call`, `tool-call` and `toolCall` are all `tool_call`."""
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", word.strip())
    return re.sub(r"[\s_-]+", "_", parted).lower()


def nearest(word: str, choices: Collection[str]) -> str | None:
    spelt = {canonical(choice): choice for choice in choices}
    close = difflib.get_close_matches(canonical(word[:100]), spelt, n=1)
    return spelt[close[0]] if close else None


def suggest(word: str, choices: Collection[str]) -> str:
    """A remedy for a word that is none of the choices."""
    if close := nearest(word, choices):
        return f"Did you mean '{close}'?"
    return f"Use one of: {', '.join(list(choices)[:20])}."


def one_of(*choices: str) -> BeforeValidator:
    def read(value: Any) -> Any:
        if value is None:
            return None
        if (word := canonical(str(value))) not in choices:
            raise ValueError(f"{str(value)[:80]!r} is not allowed. {suggest(word, choices)}")
        return word

    return BeforeValidator(read)


def as_list(value: Any) -> Any:
    if value is None:
        return ()
    return value if isinstance(value, list | tuple | set | frozenset) else (value,)


def _number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}. Write a number.")
    return value


def _seconds(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, str):
        return _number(value)
    text = value.strip().lower()[:100]
    spans = _SPAN.findall(text)
    if spans and not _SPAN.sub("", text) and all(unit in _SECONDS for _, unit in spans):
        return sum(float(amount) * _SECONDS[unit] for amount, unit in spans)
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a duration. Write 90, 90s, 10m or 1h30m.") from None


def _count(value: Any) -> Any:
    if not isinstance(value, str):
        return _number(value)
    text = value.strip().lower()
    if _GROUPED.fullmatch(text):
        return re.sub(r"\D", "", text)
    if scaled := _SCALED.fullmatch(text[:100]):
        return round(float(scaled[1]) * (1_000 if scaled[2] == "k" else 1_000_000))
    return value


def _dollars(value: Any) -> Any:
    if isinstance(value, str):
        return value.lower().removesuffix("usd").strip().removeprefix("$")
    return _number(value)


def _share(value: Any) -> Any:
    if isinstance(value, str) and (percent := re.fullmatch(r"(\d+(?:\.\d+)?)\s*%", value)):
        return float(percent[1]) / 100
    return _number(value)


def _absent(value: Any) -> Any:
    return None if isinstance(value, str) and canonical(value) in _NO_LIMIT else value


_T = TypeVar("_T")
OrNone = Annotated[_T | None, BeforeValidator(_absent)]
Many = Annotated[tuple[_T, ...], BeforeValidator(as_list)]
Name = Annotated[str, Field(min_length=1)]
Seconds = Annotated[
    float, Field(ge=0), BeforeValidator(_seconds, json_schema_input_type=float | str)
]
Count = Annotated[int, Field(ge=0), BeforeValidator(_count, json_schema_input_type=int | str)]
Dollars = Annotated[float, Field(ge=0), BeforeValidator(_dollars)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_share)]


class Section(DeferredModel):
    """A mapping with fixed keys, which may be typed in any case and with spaces or hyphens."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _respell_keys(cls, data: Any) -> Any:
        if data is None:
            return {}
        if not isinstance(data, dict):
            return data
        respelt: dict[str, Any] = {}
        for key, value in data.items():
            name = canonical(str(key))
            if name in respelt:
                raise ValueError(f"'{name}' is given twice, once as {key!r}. Remove one.")
            respelt[name if name in cls.model_fields else str(key)] = value
        return respelt
