"""Turns a plan into the one `Repair` that the supervisor carries out."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from recovery.learning.samples import Sample, StepId, place
from recovery.policy.guidance import write_guidance
from recovery.policy.search.belief import Belief
from recovery.policy.search.flow import discards
from recovery.policy.search.plan import Move, Plan
from recovery.policy.situation import Situation
from recovery.values import Attempt, Change, Repair, Step


def reuse(sample: Sample, step: Step, attempts: Sequence[Attempt]) -> Change:
    """Put this sample from the pool in the place of a step of the failed attempt."""
    source = attempts[sample.attempt].number, sample.step.index
    return Change(step=step.index, sample=source, outvoted=sample.outvoted)


def assemble(
    plan: Plan,
    moves: Sequence[Move],
    belief: Belief,
    attempts: Sequence[Attempt],
    after: Collection[StepId],
) -> Repair:
    """`moves` are the plan's, the most doubted suspect's first.

    `after` has the later steps that may be drawn again, and that its moves give another input.
    """
    trace = attempts[-1].trace
    repairs = sorted((move.repair for move in moves), key=lambda repair: repair.is_redraw)
    steps = {index for repair in repairs for index in repair.steps}
    changes = {each.step: each for repair in repairs[::-1] for each in repair.changes}
    if any(move.sample for move in moves):
        # Their old replies to that sample are what failed before.
        steps |= {step.index for step in trace.steps if place(step) in after}
    for change in _back_to_base(plan, belief, attempts):
        if change.step not in steps:
            changes[change.step] = change
    steps |= {index for index, change in changes.items() if change.sample and index is not None}
    ordered = sorted(changes.values(), key=lambda each: each not in repairs[0].changes)
    marks = dict.fromkeys(mark for repair in repairs for mark in repair.rung.split())
    notes = [*repairs[0].notes, *_notes(moves, ordered, trace.steps)]
    update = {"steps": tuple(sorted(steps)), "changes": ordered, "notes": notes}
    return repairs[0].model_copy(update={**update, "rung": " ".join(marks)})


def _back_to_base(plan: Plan, belief: Belief, attempts: Sequence[Attempt]) -> Iterator[Change]:
    latest = belief.made_of[-1]
    for where, sample in belief.made_of[plan.base].items():
        now = latest.get(where)
        if now and sample.calls and (now.request, now.value) != (sample.request, sample.value):
            yield reuse(sample, now.step, attempts)


def _notes(
    moves: Sequence[Move], changes: Sequence[Change], steps: Sequence[Step]
) -> Iterator[str]:
    if len(drawn := [move.suspect[0] for move in moves if move.suspect and not move.sample]) > 1:
        yield f"{len(drawn)} steps are repaired at once: {', '.join(dict.fromkeys(drawn))}."
    for change in changes:
        if change.sample and change.step is not None:
            yield f"{steps[change.step].lane} gets its result from attempt {change.sample[0]}."


def without_stale_hints(repair: Repair, situation: Situation) -> Repair:
    """A step that comes after another of the repair's will get another input than its hint's."""
    trace = situation.trace
    starts = [trace.steps[index] for index in repair.steps]

    def is_stale(step: Step) -> bool:
        return any(each.index < step.index and discards(trace, each, step) for each in starts)

    changes = [
        each.lapsed() if each.fallback and each.step and is_stale(trace.steps[each.step]) else each
        for each in repair.changes
    ]
    return repair.model_copy(update={"changes": changes})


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
