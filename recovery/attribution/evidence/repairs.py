"""What this run's failed repairs say about the steps that they changed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from recovery.attribution.evidence.trace_view import TraceView, reply_text
from recovery.learning.baseline import StepId, place
from recovery.values import Attempt, Failure, Repair, Step

_DIGITS = re.compile(r"\d+")


@dataclass(frozen=True)
class Lesson:
    """What earlier repairs of one step say about its guilt."""

    factor: float
    """Multiplies the step's odds."""
    note: str


def lessons(view: TraceView) -> dict[StepId, list[Lesson]]:
    context = view.context
    current = Attempt(trace=view.trace, failure=view.failure, repair=context.repair)
    found = defaultdict(list)
    for before, after in pairwise([*context.earlier, current]):
        if after.repair and before.failure and after.failure:
            # What was learnt about another failure says little about this one.
            if not _alike(before.failure, view.failure):
                mended = not _alike(before.failure, after.failure)
                lesson = Lesson(0.5 if mended else 0.8, "it was repaired for another failure")
                for old in _repaired(before, after.repair):
                    found[place(old)].append(lesson)
                continue
            now = {place(step): step for step in after.trace.steps}
            for old in _repaired(before, after.repair):
                if (new := now.get(place(old))) and not new.kept:
                    found[place(old)].append(_lesson(old, new, before.failure, after))
            # Code that ran again was tried again, whether or not the repair was meant for it.
            aimed_at = {place(old) for old in _repaired(before, after.repair)}
            for new in after.trace.steps if after.repair.changes else ():
                if not (new.kept or new.model_calls or place(new) in aimed_at):
                    found[place(new)].append(Lesson(0.3, "it ran again, and the failure came back"))
    return found


def _repaired(before: Attempt, repair: Repair) -> Iterator[Step]:
    steps = before.trace.steps
    changed = {change.step for change in repair.changes if change.step is not None}
    indexes = changed or (() if repair.restart else repair.steps)
    return (steps[index] for index in indexes if 0 <= index < len(steps))


def _lesson(old: Step, new: Step, failure: Failure, after: Attempt) -> Lesson:
    assert after.repair and after.failure
    if after.failure.error and after.failure.error.condition:
        return Lesson(1.0, "the provider's error came back")
    if _work(old) == _work(new):
        if not new.model_calls:
            return Lesson(0.15, "it ran again with the same result")
        if after.repair.changes:
            return Lesson(0.25, "it gave the same output when repaired")
        return Lesson(0.7, "it gave the same output when retried")
    if failure.message != after.failure.message:
        return Lesson(0.8, "its repair changed the failure without ending it")
    return Lesson(0.3, "its output changed when repaired, but the failure did not")


def _work(step: Step) -> object:
    return list(map(reply_text, step.model_calls)) or step.output


def _alike(one: Failure, other: Failure) -> bool:
    """The same failure, but for the figures in its message."""
    return (one.kind, one.tool, _DIGITS.sub("", one.message)) == (
        other.kind,
        other.tool,
        _DIGITS.sub("", other.message),
    )
