"""Chooses how far back a repair goes, and how many suspects it takes on at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from statistics import fmean, median_low

from recovery.policy.guidance import write_guidance
from recovery.policy.situation import Situation
from recovery.values import Change, Repair, Step, Trace

Weighted = tuple[float, Repair]
"""A suspect's priority, and the repair that is next on its ladder."""

_GUIDING = ("revise_prompt", "replan")
# Rough figures, which only have to rank the choices.
_MENDS = 0.65
"""How often guidance mends the step that is at fault."""
_HARMS = 0.01
"""How often it spoils a healthy one."""
_LOST_RUN = 40
"""What a run that is never recovered costs, in restarts."""
_HORIZON = 4
"""Repairs beyond these are no reason to gamble: each also costs time, and may redo effects."""
_AT_LEAST = 0.9
"""The share of their last cost that steps take when they run again."""
_FAR_BELOW = 0.25
_CERTAIN = 0.85
_LEVEL, _MORE_THAN_PRIORS = 0.98, 0.76
_CHARS_PER_TOKEN = 4
_VERDICT = 60
_REVIEWER_SPARED = 2


def combine(ranked: Sequence[Weighted], trace: Trace, *, left: int, made: int) -> Repair:
    """The repair, of one suspect or of several at once, with the lowest expected cost.

    `left` counts this repair. The fewer there are, the more a miss costs, and the wider it goes.
    `made` counts those before it.
    """
    if made < _REVIEWER_SPARED and left > 1:
        # At first the diagnosis's lead stands. Later a reviewer leads only by not having failed.
        lead = [] if made else [ranked[0]]
        others = [pair for pair in ranked[len(lead) :] if not _only_approved(pair[1], trace)]
        ranked = lead + others or ranked
    total = sum(weight for weight, _ in ranked)
    priority, best = ranked[0]
    if len(ranked) == 1 or not _guides(best):
        return best
    if priority >= _CERTAIN * total or (left > 2 and priority >= max(0.5, 1.25 * ranked[1][0])):
        also = [repair for _, repair in ranked[1:] if _erred_later(repair, best, trace)]
        return _join([best, *also], trace, "Later steps also erred") if also else best
    cost_from = _costs(trace)

    def expected_cost(group: Sequence[Weighted], miss: float) -> float:
        notes = {c.step: len(c.guidance or "") for _, repair in group for c in repair.changes}
        covered = sum(weight for weight, _ in group) / total
        works = _MENDS * covered * (1 - _HARMS) ** (len(notes) - 1)
        start = min(min(repair.steps) for _, repair in group)
        return cost_from[start] + sum(notes.values()) / _CHARS_PER_TOKEN + (1 - works) * miss

    # Suspects that lead jointly, as those that were at fault together before, are not parted.
    level = [pair for pair in ranked if pair[0] >= _LEVEL * priority and _guides(pair[1])]
    groups = list(_groups(ranked))
    if sum(weight for weight, _ in level) >= _MORE_THAN_PRIORS:
        groups = [group for group in groups if all(pair in group for pair in level)]
    # After a miss the widest repair is made, until it works or no repair is left.
    widest, miss = max(groups, key=len), _LOST_RUN * cost_from[0]
    for _ in range(min(left - 1, _HORIZON)):
        miss = expected_cost(widest, miss)
    chosen = min(groups, key=lambda group: expected_cost(group, miss))
    return _join([repair for _, repair in chosen], trace, "No suspect stands out")


def affordable(ranked: Sequence[Weighted], trace: Trace, tokens: float | None) -> list[Weighted]:
    """The repairs that may reach the end of the run on `tokens`; all of them, if none may."""
    if tokens is None or not trace.steps:
        return list(ranked)
    cost_from = _costs(trace)

    def fits(repair: Repair) -> bool:
        start = 0 if repair.restart else min(repair.steps, default=None)
        return start is not None and _AT_LEAST * cost_from[start] <= tokens

    return [pair for pair in ranked if fits(pair[1])] or list(ranked)


def without_stale_hints(repair: Repair) -> Repair:
    """A step behind the rewind point will get another input than its hint was drawn from."""
    start = min(repair.steps, default=0)
    changes = [
        change.lapsed() if change.step is not None and change.step > start else change
        for change in repair.changes
    ]
    return repair.model_copy(update={"changes": changes})


def _groups(ranked: Sequence[Weighted]) -> Iterator[Sequence[Weighted]]:
    """The best suspect alone; and from each step on, the near-best and all but the negligible."""
    yield ranked[:1]
    guiding = [pair for pair in ranked if _guides(pair[1])]
    for typical in (ranked[0][0], median_low(weight for weight, _ in guiding)):
        worth = [pair for pair in guiding if pair[0] >= _FAR_BELOW * typical]
        for start in sorted({min(repair.steps) for _, repair in worth}):
            yield [pair for pair in worth if min(pair[1].steps) >= start]


def reach_back(repair: Repair, situation: Situation, to: int) -> Repair:
    """Widen a repair so that every model call from step `to` up to its own is made afresh."""
    if not repair.steps or not 0 <= to < min(repair.steps):
        return repair
    between = [step for step in situation.trace.steps[to : min(repair.steps)] if step.model_calls]
    general = replace(situation, suspect=None)
    changes = [
        Change(step=step.index, guidance=write_guidance(general, step))
        for step in between
        if repair.guidance
    ]
    return repair.model_copy(
        update={
            "steps": tuple(sorted({to, *(step.index for step in between), *repair.steps})),
            "changes": [*repair.changes, *changes],
            "notes": [*repair.notes, f"Rewinds to step {to}, for the policy's coverage."],
        }
    )


def _guides(repair: Repair) -> bool:
    return repair.action in _GUIDING and bool(repair.steps)


def _erred_later(repair: Repair, best: Repair, trace: Trace) -> bool:
    """A step that was seen to make a mistake of its own, and runs again anyway."""
    suspect = repair.suspect
    seen = suspect and (suspect.reminder or (suspect.hint and not suspect.circumstantial))
    return bool(seen) and _guides(repair) and _follows(trace, min(repair.steps), min(best.steps))


def _follows(trace: Trace, later: int, start: int) -> bool:
    """Whether a rewind to `start` discards `later`, as it does not a step that ran beside it."""
    around = {step.parent: step for step in _lineage(trace, start)}
    step = next(each for each in _lineage(trace, later) if each.parent in around)
    other = around[step.parent]
    # A trace that does not know its supersteps has 0 for all.
    beside = step is not other and step.turn == other.turn > 0
    return later > start and not beside


def _lineage(trace: Trace, index: int) -> list[Step]:
    """A step and those around it, innermost first."""
    return [trace.steps[index], *trace.enclosing(trace.steps[index])]


def _only_approved(repair: Repair, trace: Trace) -> bool:
    """Mending the work is enough, and a reviewer who is told of a failure rejects good work."""
    suspect = repair.suspect
    if suspect is None or suspect.kind != "wrong_approval" or not suspect.circumstantial:
        return False
    # One that says more than a verdict to a later agent has a hand in the work.
    said = sum(len(call.reply) for call in trace.steps[suspect.step].model_calls)
    return said <= _VERDICT or not any(step.model_calls for step in trace.steps[suspect.step + 1 :])


def _costs(trace: Trace) -> list[float]:
    """For each step, roughly the tokens that running again from it takes."""
    paid = [tokens for step in trace.steps for c in step.model_calls if (tokens := c.usage.tokens)]
    # A replayed call records no usage, but will be paid for once its prompt changes.
    usual = fmean(paid) if paid else 500
    costs = [sum(call.usage.tokens or usual for call in step.model_calls) for step in trace.steps]
    return list(accumulate(reversed(costs)))[::-1]


def _join(repairs: Sequence[Repair], trace: Trace, why: str) -> Repair:
    changes: dict[int | None, Change] = {}
    for repair in repairs:
        for change in repair.changes:
            changes.setdefault(change.step, change)
    notes = list(repairs[0].notes)
    if len(changes) > 1:
        agents = dict.fromkeys(trace.steps[index].agent for index in changes if index is not None)
        notes.append(f"{why}, so {len(changes)} are guided: {', '.join(agents)}.")
    marks = dict.fromkeys(mark for repair in repairs for mark in repair.rung.split())
    return repairs[0].model_copy(
        update={
            "steps": tuple(sorted({index for repair in repairs for index in repair.steps})),
            "changes": list(changes.values()),
            "rung": " ".join(marks),
            "notes": notes,
        }
    )
