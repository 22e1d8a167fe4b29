"""What one suspect's rule offers next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum

from recovery.policy.actions.stop import stop_reason
from recovery.policy.guidance import remark
from recovery.policy.model import Rule, Rung
from recovery.policy.search.history import WHOLE_RUN, History, marks, step_key
from recovery.policy.situation import Action, Situation
from recovery.values import Repair
from recovery.values.waits import can_wait_out, faulted_steps

STOPS = ("escalate", "abort")
_ANY_TIME = ("retry", "restart")
"""The rungs that `order: best_first` lets go ahead."""


class Stage(IntEnum):
    """An offer waits while any suspect has one of an earlier stage."""

    OVERDUE = 0
    NOW = 1
    UNGUIDED = 2
    RESTART = 3
    STOP = 4


@dataclass(frozen=True)
class Ladder:
    """One suspect's rule, with what has been tried of it."""

    situation: Situation
    rule: Rule
    history: History
    actions: Mapping[str, Action]
    admits: Callable[[Ladder, Repair], bool] = lambda ladder, repair: True
    """A rung whose repair it refuses is passed over, like one that does not apply."""

    @property
    def is_best_first(self) -> bool:
        return self.rule.order == "best_first"

    def offers(self) -> Iterator[tuple[Stage, Repair]]:
        """The next rung in order, and those that may go ahead of it."""
        in_order = []
        for place, rung in self._places():
            after = rung.options.get("after") if rung.action == "restart" else None
            is_due = after is not None and self.history.failed_repairs >= after
            if is_due and not self.history.has_restarted() and (repair := self._try(place, rung)):
                yield Stage.OVERDUE, repair
            if not (self.is_best_first and rung.action in _ANY_TIME):
                in_order.append((place, rung))
            elif repair := self._try(place, rung):
                yield Stage.NOW, repair
        if found := self._climb(in_order):
            yield found

    def _climb(self, rungs: list[tuple[str, Rung]]) -> tuple[Stage, Repair] | None:
        """The first rung that applies and is not used up."""
        unguided = False
        for place, rung in rungs:
            last_resort = rung.action in (*STOPS, "restart")
            if last_resort and unguided and (rerun := self._rerun()):
                return rerun
            if repair := self._try(place, rung):
                if rung is self.rule.do[0] or not last_resort:
                    return Stage.NOW, repair
                return Stage.RESTART if rung.action == "restart" else Stage.STOP, repair
            unguided |= rung.action == "revise_prompt" and self.situation.model_step is None
        return self._rerun() if unguided else None

    def _places(self) -> Iterator[tuple[str, Rung]]:
        # A place is named by its action, not its rule, so that a suspect whose category
        # changes between diagnoses is not given the same repair again.
        seen: Counter[str] = Counter()
        for rung in self.rule.do:
            seen[rung.action] += 1
            yield f"{'_'.join(rung.action.split())}.{seen[rung.action]}", rung

    def _try(self, place: str, rung: Rung) -> Repair | None:
        situation = self.situation
        step = situation.step if situation.suspect and rung.action != "restart" else None
        key = step_key(step) if step else WHOLE_RUN
        # Steps that met a passing fault side by side are retried together. Which of their errors
        # surfaces is chance, so each try counts for all.
        waits = rung.action == "retry" and can_wait_out(situation.failure)
        beside = map(step_key, faulted_steps(situation.attempts[-1])) if waits else ()
        keys = [key, *beside]
        tries = max(self.history.tries(place, each) for each in keys)
        if tries >= rung.times and rung.action not in STOPS:
            return None
        repair = self._call(rung, replace(situation, options=rung.options, tries=tries))
        if repair is None:
            return None
        # Two suspects can lead to one step, as to the planner. They share its rung.
        keys += (step_key(situation.trace.steps[index]) for index in repair.steps)
        used = max(self.history.tries(place, each) for each in keys)
        if used >= rung.times and repair.action not in STOPS:
            return None
        blamed = None if rung.action == "restart" else situation.suspect
        filled = {"rule": str(self.rule), "rung": marks(place, keys)}
        repair = repair.model_copy(update={**filled, "suspect": repair.suspect or blamed})
        return repair if repair.action in STOPS or self.admits(self, repair) else None

    def _call(self, rung: Rung, situation: Situation) -> Repair | None:
        try:
            repair = self.actions[rung.action](situation)
        except Exception as error:
            fault = f"raised {type(error).__name__}: {remark(str(error))}"
        else:
            fault = _fault(repair, len(situation.trace.steps))
            if not fault:
                return repair
        why = f"The action '{rung.action}' {fault}. Fix the action"
        return Repair(action="abort", reason=stop_reason(situation, why))

    def _rerun(self) -> tuple[Stage, Repair] | None:
        """One plain re-run, for a step that guidance cannot reach."""
        if self.situation.suspect is None or any(rung.action == "retry" for rung in self.rule.do):
            return None
        repair = self._try("retry.1", Rung(action="retry"))
        if repair is None:
            return None
        node = self.situation.trace.steps[self.situation.suspect.step].node
        note = f"'{node}' makes no model call that guidance can reach, so it runs again unchanged."
        return Stage.UNGUIDED, repair.model_copy(update={"notes": [note]})


def _fault(repair: object, steps: int) -> str:
    """What is wrong with an action's answer, if anything."""
    if repair is None:
        return ""
    if not isinstance(repair, Repair):
        return f"returned {type(repair).__name__}, not a Repair or None"
    indexes = [*repair.steps, *(each.step for each in repair.changes if each.step is not None)]
    if outside := [index for index in indexes if not 0 <= index < steps]:
        return f"names step {outside[0]}, but the trace has {steps} steps"
    if not (repair.steps or repair.restart or repair.action in STOPS):
        return "returned a Repair with neither `steps` nor `restart`"
    return ""
