"""Labelled values in a text, such as `region: Lisbon` or `the total is 140`."""

from __future__ import annotations

import re
from itertools import islice

from recovery.learning.words import COMMON

Fields = dict[str, list[str]]
"""The values that a text gives each label."""

MOST_TEXT = 4000
_FIELD = re.compile(
    r"\b(?P<label>[A-Za-z]{2,20}(?:[ _][A-Za-z]{2,20})?)(?:[\"'*]{0,2}: ?| is | ?= ?)[\"'*$]{0,2}"
    r"(?P<value>[A-Z0-9](?:\w|[-./:,](?=\d)){1,40})"
)
_FILLERS = COMMON | {"note", "step", "status", "thought", "action"}
_MOST_FIELDS = 40


def read_fields(text: str) -> Fields:
    found: Fields = {}
    for field in islice(_FIELD.finditer(text[-MOST_TEXT:]), _MOST_FIELDS):
        words = field["label"].lower().replace("_", " ").split()
        if label := " ".join(word for word in words if word not in _FILLERS):
            values = found.setdefault(label, [])
            values += [field["value"]] if field["value"] not in values else []
    return found
