"""Where a reply's figures came from, and what to tell a step whose figure came from nowhere."""

from __future__ import annotations

import re

from recovery.attribution.evidence.mentions import Term
from recovery.attribution.evidence.trace_view import TraceView, View
from recovery.learning.baseline import look_ups
from recovery.learning.fields import MOST_TEXT, read_fields

# Not a part of a date, a time, a version or an id.
_FIGURE = re.compile(r"(?<![\w.:/-])(?:\d++\.\d++|\d{2,}+)(?!\w|[-:./]\d)")
_MOST_FIGURES = 60


def figures(folded: str) -> list[Term]:
    return [Term(each, 1) for each in _FIGURE.findall(folded[-MOST_TEXT:])[-_MOST_FIGURES:]]


def unsourced(view: View) -> bool:
    """Whether the reply states a figure that is in nothing which its step saw."""
    return any(_is_own(view, figure) for figure in figures(view.said))


def own_label(view: View) -> str | None:
    """What the reply calls its figure, if it labels just one that it was not given."""
    labels = [
        label
        for label, values in read_fields(view.reply).items()
        if any(_is_own(view, Term(value, 1)) for value in values)
    ]
    return labels[0] if len(labels) == 1 else None


def only_reads(scene: TraceView, tool: str) -> bool:
    """No other tool may be urged on a model: it may have been right to leave it alone."""
    return tool in scene.context.experience.look_ups or tool in look_ups([scene.trace])


def reminder_of_source(scene: TraceView, view: View, tool: str) -> str | None:
    label = own_label(view)
    if only_reads(scene, tool):
        return f"Call {tool}{f' for the {label}' if label else ''}, and work from what it returns."
    return f"Do not make up the {label or 'figures'}." if unsourced(view) else None


def reminder_of_form(tool: str, argument: str) -> str:
    return f"Check the form of the {argument} that you give {tool}."


def _is_own(view: View, term: Term) -> bool:
    return term.is_number and not (term.within(view.saw) or term.within(view.results))
