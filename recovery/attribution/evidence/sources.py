"""Where a reply's figures came from, and what to tell a step whose figure came from nowhere."""

from __future__ import annotations

import re

from recovery.attribution.evidence.mentions import Term
from recovery.attribution.evidence.trace_view import StepTexts, TraceView
from recovery.learning.baseline import look_ups
from recovery.learning.fields import MOST_TEXT, read_fields

# Not a part of a date, a time, a version or an id.
_FIGURE = re.compile(r"(?<![\w.:/-])(?:\d++\.\d++|\d{2,}+)(?!\w|[-:./]\d)")
_MOST_FIGURES = 60


def figures(folded: str) -> list[Term]:
    return [Term(each, 1) for each in _FIGURE.findall(folded[-MOST_TEXT:])[-_MOST_FIGURES:]]


def unsourced(texts: StepTexts) -> bool:
    """Whether the reply states a figure that is in nothing which its step saw."""
    return any(_is_own(texts, figure) for figure in figures(texts.said))


def own_label(texts: StepTexts) -> str | None:
    """What the reply calls its figure, if it labels just one that it was not given."""
    labels = [
        label
        for label, values in read_fields(texts.reply).items()
        if any(_is_own(texts, Term(value, 1)) for value in values)
    ]
    return labels[0] if len(labels) == 1 else None


def only_reads(view: TraceView, tool: str) -> bool:
    """Whether the tool is declared to change nothing. Guidance may ask for no other tool."""
    return tool in view.context.experience.look_ups or tool in look_ups([view.trace])


def reminder_of_source(view: TraceView, texts: StepTexts, tool: str) -> str | None:
    label = own_label(texts)
    if only_reads(view, tool):
        return f"Call {tool}{f' for the {label}' if label else ''}, and work from what it returns."
    return f"Do not make up the {label or 'figures'}." if unsourced(texts) else None


def reminder_of_form(tool: str, argument: str) -> str:
    return f"Check the form of the {argument} that you give {tool}."


def _is_own(texts: StepTexts, term: Term) -> bool:
    return term.is_number and not (term.within(texts.saw) or term.within(texts.results))
