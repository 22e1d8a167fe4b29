"""Figures that a reply states, and that nothing which its step saw accounts for."""

from __future__ import annotations

import re

from recovery.attribution.evidence.scene import View
from recovery.attribution.evidence.terms import Term
from recovery.learning.fields import MOST_TEXT, read_fields

_FIGURE = re.compile(r"(?<![\w.-])\d[\d,]*\.?\d+")
_MOST_FIGURES = 60


def unsourced(view: View) -> bool:
    figures = _FIGURE.findall(view.said[-MOST_TEXT:])[-_MOST_FIGURES:]
    return any(_is_own(view, figure) for figure in figures)


def own_label(view: View) -> str | None:
    """What the reply calls its figure, if it labels just one that it was not given."""
    fields = read_fields(view.reply).items()
    labels = [label for label, values in fields if any(_is_own(view, each) for each in values)]
    return labels[0] if len(labels) == 1 else None


def reminder_to_call(view: View, tool: str) -> str:
    label = own_label(view)
    return f"Call {tool}{f' for the {label}' if label else ''}, and work from what it returns."


def reminder_of_form(tool: str, argument: str) -> str:
    return f"Check the form of the {argument} that you give {tool}."


def _is_own(view: View, value: str) -> bool:
    term = Term(value, 1)
    return term.is_number and not (term.within(view.saw) or term.within(view.results))
