"""Climbs one suspect's ladder to the next rung that applies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from itertools import takewhile

from recovery.policy.actions.stop import stop_reason
from recovery.policy.guidance import remark
from recovery.policy.model import Rule, Rung
from recovery.policy.search.history import WHOLE_RUN, History, marks, step_key
from recovery.policy.situation import Action, Situation
from recovery.values import Repair
from recovery.values.waits import can_wait_out, faulted_steps

STOPS = ("escalate", "abort")


class Turn(IntEnum):
    """A proposal waits while any suspect has one with an earlier turn."""

    NOW = 0
    UNGUIDED = 1
    RESTART = 2
    STOP = 3


@dataclass(frozen=True)
class Proposal:
    """A suspect's next repair, and how long it waits for other suspects'."""

    repair: Repair
    turn: Turn = Turn.NOW


@dataclass(frozen=True)
class Ladder:
    """One suspect's rule, with what has been tried of it."""

    situation: Situation
    rule: Rule
    history: History
    actions: Mapping[str, Action]
    proven: str | None = None
    """The action that mended this suspect's failure in an earlier run."""

    def climb(self) -> Proposal | None:
        """The next rung that applies and is not used up."""
        if repair := self._try_proven():
            return Proposal(repair)
        unguided = False
        for position, (place, rung) in enumerate(self._places()):
            last_resort = rung.action in (*STOPS, "restart")
            if last_resort and unguided and (rerun := self._rerun()):
                return rerun
            if repair := self._try(place, rung):
                if position == 0 or not last_resort:
                    return Proposal(repair)
                return Proposal(repair, Turn.RESTART if rung.action == "restart" else Turn.STOP)
            unguided |= rung.action == "revise_prompt" and self.situation.model_step is None
        return self._rerun() if unguided else None

    def overdue_restart(self) -> Repair | None:
        """A restart whose `after` lets it go ahead of everything else, once."""
        for place, rung in self._places():
            after = rung.options.get("after") if rung.action == "restart" else None
            due = after is not None and self.history.failed_repairs >= after
            if due and self.history.discount(WHOLE_RUN) == 1:
                return self._try(place, rung)
        return None

    def _try_proven(self) -> Repair | None:
        """Out of turn, as the suspect's first repair. A rung behind a stop is not permitted."""
        step = self.situation.step
        if self.proven is None or step is None or self.history.discount(step_key(step)) < 1:
            return None
        permitted = takewhile(lambda pair: pair[1].action not in STOPS, self._places())
        tries = (self._try(place, rung) for place, rung in permitted if rung.action == self.proven)
        return next(filter(None, tries), None)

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
        return repair.model_copy(update={**filled, "suspect": repair.suspect or blamed})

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

    def _rerun(self) -> Proposal | None:
        """One plain re-run, for a step that guidance cannot reach."""
        if self.situation.suspect is None or any(rung.action == "retry" for rung in self.rule.do):
            return None
        repair = self._try("retry.1", Rung(action="retry"))
        if repair is None:
            return None
        node = self.situation.trace.steps[self.situation.suspect.step].node
        note = f"'{node}' makes no model call that guidance can reach, so it runs again unchanged."
        return Proposal(repair.model_copy(update={"notes": [note]}), Turn.UNGUIDED)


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
