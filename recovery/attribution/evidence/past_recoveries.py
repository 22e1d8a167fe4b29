"""What repairs of the same failure confirmed in earlier runs.

A confirmed step is ranked first, unless strong evidence points to a step that the earlier run did
not suspect. If the earlier repair changed up to three labelled values of its reply, the step is
told those labels, as this run's own texts spell them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping

from recovery.attribution.evidence.clue import Clue
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.learning.baseline import StepId, place
from recovery.learning.fields import read_fields
from recovery.values import Step

_OLDER = 0.5
_STRONG_ODDS, _SOME_ODDS = 3, 0.3
_FEW_LABELS = 3
# A confirmed step's odds are this many times the odds of all steps together.
_TARGETED, _INFERRED, _OVERRULED = 6.0, 4.0, 0.15


def past_recoveries(
    view: DataFlow, odds: Mapping[int, float], erred: Mapping[int, float]
) -> Iterator[Clue]:
    """Clues in proportion to `odds`, which is what this run alone shows.

    `erred` is the part of those odds that comes from a step's own mistakes, and not its input's.
    """
    known = view.context.experience.past_recoveries
    if not known or not odds:
        return
    best = max(odds, key=lambda index: odds[index])
    likeliest = place(view.trace.steps[best]) if odds[best] >= _STRONG_ODDS else None
    ages = [_OLDER**age for age in range(len(known))]
    weights: dict[StepId, float] = {}
    for age, past in zip(ages, known, strict=True):
        times = _TARGETED if past.targeted else _INFERRED
        # Strong evidence that the earlier run did not have means another fault, however alike.
        if likeliest not in (None, past.first_blamed, *past.at_fault):
            times = _OVERRULED
        at_fault = {*past.at_fault}
        if not past.targeted:
            at_fault |= _hidden_behind(view, erred, at_fault)
        for where in at_fault:
            share = age / sum(ages) / len(at_fault)
            weights[where] = weights.get(where, 0) + times * share
    runs = Counter(where for past in known for where in past.at_fault)
    total = sum(odds.values())
    for step in view.steps:
        if target := weights.get(place(step), 0) * total:
            # Steps that were at fault together come out level, and so are repaired together.
            weight = max(target - odds.get(step.index, 0), target / 10)
            count = runs[place(step)]
            reason = f"It caused this failure in {count} earlier run{'s' * (count > 1)}."
            if not count:
                reason = "It ran again in an earlier recovery from this failure."
            if labels := " or the ".join(_mended_before(view, step)):
                reason = f"{reason.removesuffix('.')}, by a mistake in the {labels}."
            strength = weight / (1 + weight)
            yield Clue(step, strength, "", reason, (reason,), circumstantial=not labels)


def _mended_before(view: DataFlow, step: Step) -> list[str]:
    """The labels in this run's texts that match those which earlier repairs of `step` mended."""
    known = view.context.experience.past_recoveries
    mended = {label for each in known for label in each.fields.get(place(step), ())}
    texts = view.texts(step)
    labels = {**read_fields(texts.reply), **read_fields(texts.shown)} if mended else {}
    found = [label for label in labels if hash(label) in mended]
    return found if len(found) <= _FEW_LABELS else []


def _hidden_behind(
    view: DataFlow, erred: Mapping[int, float], at_fault: set[StepId]
) -> set[StepId]:
    """A wide repair may also have mended a later step, whose changed input left no proof of it."""
    first = next((step.index for step in view.steps if place(step) in at_fault), None)
    later = [step for step in view.steps if first is not None and step.index > first]
    return {
        place(step) for step in later if step.model_calls and erred.get(step.index, 0) >= _SOME_ODDS
    }
