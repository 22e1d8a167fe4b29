"""Of parallel branches, the one whose own assignment the failure names."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.mentions import Term
from recovery.attribution.evidence.text import quote
from recovery.values import Step


def branch(view: DataFlow) -> Iterator[Clue]:
    if view.failure.tool:
        return
    side_by_side: dict[tuple[int | None, int], list[Step]] = defaultdict(list)
    for step in view.steps if view.terms else ():
        side_by_side[step.parent, step.turn].append(step)
    for siblings in side_by_side.values():
        if len(siblings) > 1 and siblings[0].turn:
            yield from _singled_out(view, siblings)


def _singled_out(view: DataFlow, siblings: list[Step]) -> Iterator[Clue]:
    named: dict[int, tuple[Step, Term]] = {}
    for term in view.terms:
        given = [
            step
            for step in siblings
            if term.within(view.texts(step).saw) or term.within(step.node.lower())
        ]
        if len(given) == 1:
            named.setdefault(given[0].index, (given[0], term))
    for step, term in named.values():
        inside = [s for s in [step, *view.within(step)] if s.model_calls]
        reason = f"Its branch alone was given {quote(term.text)!r}, which the failure names."
        quotes = (quote(view.texts(step).shown, term.text),)
        for member in inside or [step]:
            part = 1 / len(named) / max(len(inside), 1) * (1.0 if inside else 0.2)
            yield Clue(member, shared(0.65, part), "", reason, quotes, circumstantial=True)
