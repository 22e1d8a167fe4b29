"""Which of the repairs so far apply to a step, and how."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from recovery.intercept.scope import ModelPlan
from recovery.values import Attempt, Change, Repair, Step, Trace
from recovery.values.plain import digest
from recovery.values.waits import is_wait


@dataclass(frozen=True)
class Target:
    """A blamed step and its node's later visits, recognisable in any attempt."""

    lane: str
    visit: int
    turn: int
    task: str
    subgraph_input: str | None
    """Tells apart the subgraphs that one node calls, which share their lanes."""

    @classmethod
    def of(cls, trace: Trace, step: Step) -> Target:
        shared = any(outer.site.get("graphs", 0) > 1 for outer in trace.enclosing(step))
        subgraph_input = _subgraph_input(trace, step) if shared else None
        return cls(step.lane, step.visit, step.turn, step.site["task"], subgraph_input)

    def covers(self, trace: Trace, step: Step) -> bool:
        """Whether `step` is the target or lies inside it."""
        if not step.lane.startswith(self.lane):
            return False
        return any(self._is(trace, each) for each in (step, *trace.enclosing(step)))

    def is_first(self, step: Step) -> bool:
        """Whether a step that it covers is the blamed visit itself."""
        same_visit = (
            step.visit == self.visit if self.subgraph_input is None else step.turn == self.turn
        )
        return step.lane == self.lane and (same_visit or step.site["task"] == self.task)

    def _is(self, trace: Trace, step: Step) -> bool:
        if step.lane != self.lane:
            return False
        if step.site["task"] == self.task:
            return True
        if self.subgraph_input is None:
            return step.visit >= self.visit
        return step.turn >= self.turn and _subgraph_input(trace, step) == self.subgraph_input


def _subgraph_input(trace: Trace, step: Step) -> str:
    """Fingerprint of what each subgraph around `step` began with."""
    inputs = []
    for inner in (step, *trace.enclosing(step)):
        if inner.parent is not None:
            first = next(
                each
                for each in trace.steps[inner.parent + 1 :]
                if each.parent == inner.parent and each.site["ns"] == inner.site["ns"]
            )
            inputs.append(first.input)
    return digest(inputs)


AimedChange = tuple[Target | None, Change]
"""A change with the steps that it applies to; None stands for all."""


class ActiveChanges:
    """The changes in force in the last of these attempts."""

    def __init__(self, attempts: Sequence[Attempt], inherited: Sequence[AimedChange] = ()) -> None:
        self._changes = list(inherited)
        self.newest: list[tuple[Target, str]] = []
        """The steps that the latest repair changes, with their agents."""
        for failed, attempt in pairwise(attempts):
            repair, trace = attempt.repair, failed.trace
            assert repair is not None
            for change in repair.changes:
                if change.step is not None and not (change.sample or change.vote):
                    self._withdraw_guidance(trace, trace.steps[change.step])
            if not is_wait(failed.failure, repair):
                self._lapse_hints(trace, repair)
            self.newest = []
            for change in repair.changes:
                if change.vote and attempt is not attempts[-1]:
                    continue
                target = None
                if change.step is not None:
                    target = Target.of(trace, trace.steps[change.step])
                    self.newest.append((target, trace.steps[change.step].agent))
                elif change.guidance or not change.alters:
                    self._withdraw_guidance(trace, None)
                self._changes.append((target, change))

    def in_force(self) -> list[AimedChange]:
        """Those that alter a request, for a rerun to inherit."""
        return [
            (target, change.model_copy(update={"sample": None}))
            for target, change in self._changes
            if change.alters
        ]

    def _lapse_hints(self, trace: Trace, repair: Repair) -> None:
        """Steps behind the rewind point will get another input."""
        unchanged = [] if repair.restart else trace.steps[: min(repair.steps, default=0) + 1]
        for position, (target, change) in enumerate(self._changes):
            if change.fallback and not (target and any(target.covers(trace, s) for s in unchanged)):
                self._changes[position] = (target, change.lapsed())

    def _withdraw_guidance(self, trace: Trace, step: Step | None) -> None:
        """New guidance replaces what was given to the same step, or to all steps."""
        for position, (target, change) in enumerate(self._changes):
            if step is None or target is None:
                same = step is None and target is None
            else:
                same = target.lane == step.lane and target.covers(trace, step)
            if same:
                self._changes[position] = (target, change.model_copy(update={"guidance": None}))

    def changes(self, trace: Trace, step: Step) -> list[Change]:
        return [
            change.lapsed() if target and not target.is_first(step) else change
            for target, change in self._changes
            if target is None or target.covers(trace, step)
        ]


def plan_for(changes: Sequence[Change], model: str) -> ModelPlan:
    """Fold a step's changes, oldest first, into the plan for a call meant for `model`."""
    plan = ModelPlan()
    for change in changes:
        if change.model and change.replaces in (None, model, plan.model):
            plan = replace(plan, model=change.model)
        if change.trim_to:
            plan = replace(plan, trim_to=change.trim_to)
        if change.vote:
            plan = replace(plan, vote=change.vote)
    texts = dict.fromkeys(change.guidance for change in changes if change.guidance)
    # Two visits of one node may be guided at once, with texts of which one says all and more.
    lines = {text: set(text.splitlines()) for text in texts}
    guidance = [text for text in texts if not any(lines[text] < each for each in lines.values())]
    blocked = dict.fromkeys(tool for change in changes for tool in change.blocked_tools)
    return replace(plan, guidance="\n\n".join(guidance) or None, blocked_tools=tuple(blocked))
