"""Chooses how far back a repair goes, and how many suspects it takes on at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from recovery.policy.guidance import write_guidance
from recovery.policy.situation import Situation
from recovery.values import Change, Repair, Trace

Weighted = tuple[float, Repair]
"""A suspect's priority, and the repair that is next on its ladder."""

_GUIDING = ("revise_prompt", "replan")
# Guidance can mislead a healthy agent, so a suspect far below the best one is left alone.
_WORTH_GUIDING = 0.25
# A miss is charged a restart, and a quarter more for the repair and diagnosis that it wastes.
_COST_OF_A_MISS = 1.25


def combine(ranked: Sequence[Weighted], trace: Trace, *, last_chance: bool) -> Repair:
    """The best suspect's repair; if it is weak, joined with those of the others worth guiding."""
    (priority, best), others = ranked[0], ranked[1:]
    if not others or not _guides(best) or _stands_out(priority, others[0][0]):
        return best
    group = [
        (weight, repair)
        for weight, repair in ranked
        if _guides(repair) and weight >= priority * _WORTH_GUIDING
    ]
    starts = sorted({min(repair.steps) for _, repair in group if repair.steps[0] <= best.steps[0]})
    total = sum(weight for weight, _ in ranked)

    def expected_cost(start: int) -> float:
        covered = sum(weight for weight, repair in group if min(repair.steps) >= start) / total
        return _cost(trace, start) + (1 - covered) * _COST_OF_A_MISS * _cost(trace, 0)

    start = starts[0] if last_chance else min(starts, key=expected_cost)
    return _join([repair for _, repair in group if min(repair.steps) >= start], trace)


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


def _stands_out(best: float, second: float) -> bool:
    return best >= 2 * second or (best >= 0.5 and best >= 1.25 * second)


def _cost(trace: Trace, start: int) -> int:
    """Roughly the tokens that running again from `start` takes."""
    return sum(
        # A replayed call records no usage, but will be paid for once its prompt changes.
        call.usage.tokens or 1 + (len(call.reply) + 200 * len(call.prompt)) // 4
        for step in trace.steps[start:]
        for call in step.model_calls
    )


def _join(repairs: Sequence[Repair], trace: Trace) -> Repair:
    changes: dict[int | None, Change] = {}
    for repair in repairs:
        for change in repair.changes:
            changes.setdefault(change.step, change)
    notes = list(repairs[0].notes)
    if len(changes) > 1:
        agents = dict.fromkeys(trace.steps[index].agent for index in changes if index is not None)
        notes.append(f"No suspect stands out, so {len(changes)} are guided: {', '.join(agents)}.")
    marks = dict.fromkeys(mark for repair in repairs for mark in repair.rung.split())
    return repairs[0].model_copy(
        update={
            "steps": tuple(sorted({index for repair in repairs for index in repair.steps})),
            "changes": list(changes.values()),
            "rung": " ".join(marks),
            "notes": notes,
        }
    )
