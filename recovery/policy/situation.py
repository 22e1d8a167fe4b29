"""What an action is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from recovery.policy.model import Policy
from recovery.values import (
    Attempt,
    Change,
    Condition,
    EffectRecord,
    Failure,
    ModelCall,
    Repair,
    Step,
    Suspect,
    Trace,
)


@dataclass(frozen=True)
class Situation:
    """One suspect of one failure, at one rung of its ladder."""

    policy: Policy
    attempts: Sequence[Attempt]
    """The run so far. The last attempt is the one that failed."""
    failure: Failure
    suspect: Suspect | None
    """None when the diagnosis blames no step."""
    effects: Sequence[EffectRecord] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    """What the policy wrote after the action's name."""
    tries: int = 0
    """How often this rung was already tried for this suspect and failure."""

    @property
    def trace(self) -> Trace:
        return self.attempts[-1].trace

    @property
    def step(self) -> Step | None:
        """The suspect's step; without a suspect, the step where the failure surfaced."""
        index = self.suspect.step if self.suspect else self.failure.step
        return None if index is None else self.trace.steps[index]

    @property
    def tool(self) -> str | None:
        """The tool that the fault concerns."""
        return (self.suspect.tool if self.suspect else None) or self.failure.tool

    @property
    def condition(self) -> Condition | None:
        return self.failure.error.condition if self.failure.error else None

    @property
    def model_step(self) -> Step | None:
        """The step whose model answers for `step`: itself, or the one that asked for its tool."""
        step = self.step
        if step is None or step.model_calls:
            return step
        inside = bool(self.model_calls(step))
        if inside and all(call.tool != self.tool for call in step.tool_calls):
            return step
        return self._asker(step) or (step if inside else None)

    def model_calls(self, step: Step) -> list[ModelCall]:
        """The model calls of a step and of the steps inside it."""
        return [call for each in (step, *self.trace.within(step)) for call in each.model_calls]

    def earlier_changes(self, step: Step | None) -> list[tuple[Attempt, Change]]:
        """What earlier repairs changed for a step (None: for all), and which failure led to it."""
        wanted = None if step is None else (step.lane or step.node, step.visit)
        found = []
        for failed, following in pairwise(self.attempts):
            for change in following.repair.changes if following.repair else ():
                if change.step is not None and change.step >= len(failed.trace.steps):
                    continue
                was = None if change.step is None else failed.trace.steps[change.step]
                if (was and (was.lane or was.node, was.visit)) == wanted:
                    found.append((failed, change))
        return found

    def _asker(self, step: Step) -> Step | None:
        tools = {call.tool for call in step.tool_calls}
        if self.suspect and self.suspect.tool:
            tools = {self.suspect.tool}
        if not tools:
            return None
        earlier = [each for each in reversed(self.trace.steps[: step.index]) if each.model_calls]
        # Parallel agents may call the same tool, so the step's own graph is searched first.
        earlier.sort(key=lambda each: step.parent not in (each.parent, each.index))
        for each in earlier:
            if any(ask.name in tools for call in each.model_calls for ask in call.tool_requests):
                return each
        # A model without native tool calls asks in its text.
        clues = tools | {
            value
            for call in step.tool_calls
            if call.tool in tools and isinstance(call.arguments, dict)
            for value in call.arguments.values()
            if isinstance(value, str) and len(value) > 2
        }
        for each in earlier:
            if any(clue in call.reply for call in each.model_calls for clue in clues):
                return each
        return None


Action = Callable[[Situation], Repair | None]
"""Proposes a repair, or None where it does not apply. A proposal may go unused."""
