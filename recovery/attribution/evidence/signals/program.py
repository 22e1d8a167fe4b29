"""The failure tells of running a function that a step wrote."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.attribution.evidence.clue import Clue
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.roles import only_decides, plans
from recovery.attribution.evidence.text import quote
from recovery.attribution.evidence.trace_view import name


def program(view: DataFlow) -> Iterator[Clue]:
    if view.program is None:
        return
    step, function = view.program
    reason = f"It wrote {function}, which the failure calls."
    quotes = (quote(view.texts(step).reply, function),)
    yield Clue(step, 0.7, "", reason, quotes, circumstantial=True)
    for author in [each for each in view.authors(step) if not only_decides(view, each)][:1]:
        reason = f"It wrote the input from which {name(step)} wrote {function}."
        kind = "wrong_step" if plans(view, author) else ""
        quotes = (quote(view.texts(author).reply),)
        yield Clue(author, 0.5, kind, reason, quotes, circumstantial=True)
