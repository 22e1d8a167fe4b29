"""The figures and citations in a text, and whether another text holds them."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

_NUMBER = r"\d{1,3}(?:,\d{3}){1,8}(?!\d)(?:\.\d{1,30})?|\d{1,30}(?:\.\d{1,30})?"
_SCALES = {"k": 3, "thousand": 3, "m": 6, "million": 6, "bn": 9, "billion": 9, "%": -2}
_FACT = re.compile(
    r"(?P<list_item>^[ \t#*]{0,8}\d{1,3}[.)]\s)"
    r"|https?://(?:www\.)?(?:doi\.org/)?(?P<link>[^\s<>\"'`)\]]+)"
    r"|(?<![\w.+-])(?P<id>[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|10\.\d{4,9}/[^\s<>\"')\]]+"
    r"|[A-Za-z]{1,20}[-_]?\d{2}[\w-]*)"
    r"|\[\^?(?P<reference>\d{1,3}|[A-Za-z]{1,20}[-_ ]?\d{1,4})\](?!\()"
    r"|\b(?P<author>[A-Z][^\W\d]{2,30})(?= et al\.)|\((?P<cited>[A-Z][^\W\d]{2,30})(?=, \d{4}\))"
    r"|(?P<time>\b\d\d?:\d\d(?::\d\d)?)"
    rf"|(?<![\w.])(?P<figure>{_NUMBER})(?: ?(?P<scale>%|(?i:k|m|bn|thousand|[mb]illion)\b))?",
    re.M,
)
_ANY_NUMBER = re.compile(_NUMBER)
_LEAST_FIGURE = 10


@dataclass(frozen=True)
class Fact:
    """A figure or a citation, as the answer wrote it."""

    text: str
    values: tuple[Decimal, ...] = ()
    """What a figure may stand for: `25%` is 25 or 0.25. Each keeps its precision."""
    is_reference: bool = False

    @property
    def is_figure(self) -> bool:
        return bool(self.values)


def facts_in(data: Any) -> Iterator[Fact]:
    for found in _FACT.finditer(_text_of(data)):
        if figure := found["figure"]:
            value = Decimal(figure.replace(",", ""))
            scale = _SCALES.get((found["scale"] or "").lower())
            if scale or value >= _LEAST_FIGURE or "." in figure:
                yield Fact(figure, (value, value.scaleb(scale or 0)))
        elif reference := found["reference"]:
            yield Fact(f"[{reference}]", is_reference=True)
        elif cited := found["link"] or found["id"] or found["author"] or found["cited"]:
            yield Fact(cited.rstrip(".,;:!?/*_"))


def _text_of(data: Any) -> str:
    if isinstance(data, dict):
        return "\n".join(f"{key} {_text_of(value)}" for key, value in data.items())
    if isinstance(data, list):
        return "\n".join(map(_text_of, data))
    return "" if data is None else str(data)


class Source:
    """JSON data in which facts are sought."""

    def __init__(self, data: Any) -> None:
        self._text = _text_of(data).casefold()

    @cached_property
    def _numbers(self) -> list[Decimal]:
        found = set(_ANY_NUMBER.findall(self._text))
        # A comma may also part the fields of a row.
        readings = (each for text in found for each in (text.replace(",", ""), *text.split(",")))
        return sorted(map(Decimal, readings))

    def holds(self, fact: Fact) -> bool:
        if fact.is_figure:
            return any(map(self._rounds_to, fact.values))
        if (text := fact.text.casefold().strip("[]")) not in self._text:
            return False
        text = re.escape(text)
        if fact.is_reference and fact.text[1].isdigit():
            text = rf"(?:\[\^?|(?:id|index|source|ref\w*|doc\w*)\W{{1,4}}|^){text}"
        return re.search(rf"(?<![^\W_]){text}(?![^\W_])", self._text, re.M) is not None

    def _rounds_to(self, value: Decimal) -> bool:
        half = Decimal(5).scaleb(int(value.as_tuple().exponent) - 1)
        at = bisect_left(self._numbers, value - half)
        return at < len(self._numbers) and self._numbers[at] <= value + half
