"""Works out what a repair keeps of a failed attempt, and where its branch resumes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from recovery.engines.langgraph.branch import Branch
from recovery.runtime.progress import RewindPoint
from recovery.values import Repair, Step, Trace

_UNREACHED = "unreached"
"""Part of the stored format: a step that never ran names the one from which it can be reached."""


@dataclass(frozen=True)
class Rewind:
    """The steps that a repair keeps, and where its branch resumes."""

    kept: tuple[int, ...]
    cut: RewindPoint
    notes: list[str]


def plan_rewind(trace: Trace, repair: Repair, branch: Branch) -> Rewind:
    live = [step for step in trace.steps if not step.site.get("superseded")]
    if repair.restart:
        blamed = [step for step in live if step.parent is None]
    else:
        blamed = [trace.steps[trace.steps[at].site.get(_UNREACHED, at)] for at in repair.steps]
    notes: list[str] = []
    points = (
        [_exact_point(trace, step, branch, notes) for step in blamed]
        if not repair.restart
        else blamed
    )

    gone = {step.index for step in trace.steps if step.site.get("superseded")}
    for point in points:
        if point.index not in gone:
            gone.add(point.index)
            for step in (point, *trace.enclosing(point)):
                gone.update(each.index for each in live if _comes_after(each, step))
    for step in trace.steps:
        if step.parent in gone:
            gone.add(step.index)

    points = [point for point in points if point.parent not in gone]
    reopened = {outer.index: outer for point in points for outer in trace.enclosing(point)}
    discarded = [step for step in live if step.index in gone]
    cut = _cut(trace, [*points, *reopened.values()], discarded)
    cut.reopened = [step.site["task"] for step in reopened.values()]
    kept = tuple(step.index for step in trace.steps if step.index not in gone)
    return Rewind(kept, cut, list(dict.fromkeys(notes)))


def _cut(trace: Trace, resumed: Iterable[Step], discarded: list[Step]) -> RewindPoint:
    pins: dict[str, str | None] = {}
    for step in sorted(resumed, key=lambda step: step.index):
        pins.setdefault(step.site["ns"], step.site["checkpoint"])
    gone = {step.index for step in discarded}
    for step in discarded:
        ns = step.site["ns"]
        # A namespace that holds its discarded task's id is hidden, or never asked for, anyway.
        if not step.site["unsaved"] and (step.parent not in gone or ":" not in ns):
            pins.setdefault(ns, step.site["base"])
    tasks = [
        step.site["task"]
        for step in discarded
        if pins.get(step.site["ns"]) == step.site["checkpoint"]
    ]
    return RewindPoint(pins=pins, discarded=tasks)


def _comes_after(other: Step, step: Step) -> bool:
    """Whether `other`, beside `step` in the same enclosing step, may have used its result."""
    if other.parent != step.parent or other is step:
        return False
    here, there = step.site, other.site
    if "wave" in here and "wave" in there:
        return bool(there["wave"] > here["wave"])
    if there["ns"] != here["ns"]:
        return other.index > step.index
    if there["checkpoint"] == here["checkpoint"]:
        return bool(there.get("handles") == step.node and other.index > step.index)
    return other.index > step.index


def _exact_point(trace: Trace, step: Step, branch: Branch, notes: list[str]) -> Step:
    """The nearest step, this one or an earlier or enclosing one, that can be resumed exactly."""
    blamed = step
    while obstacle := _obstacle(trace, step, branch):
        step, why = obstacle
        notes.append(
            f"{'/'.join(blamed.path)} could not be rewound exactly ({why}), "
            f"so the repair starts at {'/'.join(step.path)}."
        )
    return step


def _obstacle(trace: Trace, point: Step, branch: Branch) -> tuple[Step, str] | None:
    for step in (point, *trace.enclosing(point)):
        site = step.site
        beside = [each for each in trace.steps if each.parent == step.parent]
        for each in beside:
            earlier = each.site["ns"] == site["ns"] and each.turn < step.turn
            if earlier and each.site.get("untracked") and not each.site.get("superseded"):
                return each, f"{each.node} wrote a value that no checkpoint restores"
        if step.parent is None:
            continue
        outer = trace.steps[step.parent]
        if site["unsaved"] or site.get("superseded"):
            return outer, "its subgraph saves no checkpoints with the run"
        if "wave" in site:
            continue
        if outer.site.get("concurrent"):
            return outer, f"{outer.node} runs several subgraphs at once"
        if branch.get(site["ns"], site["checkpoint"]) is None:
            return outer, "its subgraph saves no checkpoint at each step"
        later = (each for each in beside if each.index > step.index)
        if any(each.site["ns"] != site["ns"] and each.site["base"] for each in later):
            return outer, f"{outer.node} goes on to call a subgraph that remembers earlier turns"
    return None
