"""Drops an attempt whose repaired steps all did just what they had done before.

The rest of it would be answered from the record and fail in the same way. So the attempt takes
over the old failure, and the old steps that it never reached, which stay open to blame.

The attempt goes on instead whenever its end is in doubt:

- The repair is a `retry` or a `restart`, or the error was a provider's or a timeout.
- A repaired node has a later visit, or a parallel step is unfinished.
- The failure is an exception, a later tool would really run, or evidence points to later code;
  until the same failure has come twice.
- No repair could follow it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from recovery.learning.baseline import place
from recovery.policy.search.choose import decide
from recovery.runtime.active_changes import ActiveChanges, Target, plan_for
from recovery.runtime.session import Session
from recovery.values import Attempt, Failure, Step, Trace
from recovery.values.budget import in_allowance

UNREACHED = "unreached"
"""In the `site` of a step taken over: the index of the step from which it can be reached."""


class Repeats:
    """Watches one execution. Callers hold the session's lock."""

    def __init__(self, session: Session, active_changes: ActiveChanges) -> None:
        self._session, self._active_changes = session, active_changes
        attempts = session.run.attempts
        self._attempt, self._failed = attempts[-1], attempts[max(len(attempts) - 2, 0)]
        self._old = {place(step): step for step in self._failed.trace.steps if _counts(step)}
        self._watching = self._may_drop()
        repair = self._attempt.repair
        self._blamed = [self._failed.trace.steps[i] for i in repair.steps] if repair else []
        self._waiting = set(map(place, self._blamed))
        self._last = 0
        self.failure: Failure | None = None
        """Set once the attempt is to be dropped."""

    def after_step(self, step: Step) -> Failure | None:
        if not self._watching:
            return None
        old, trace = self._old.get(place(step)), self._attempt.trace
        if old is None or step.status != "ok" or _work(old) != _work(step):
            self._watching = False
            return None
        self._waiting.discard(place(step))
        if self._waiting:
            return None
        around = [step, *trace.enclosing(step)]
        turns = {(each.path[:-1], each.turn) for each in around}
        running = {each.index for each in trace.steps if each.status == "running"}
        rest = self._rest()
        # Steps that run side by side are left to finish.
        if running - {each.index for each in around} or any(
            (each.path[:-1], each.turn) in turns for each in rest
        ):
            return None
        if any(self._old.get(place(outer), outer).calls for outer in around[1:]):
            return None
        self._watching = False
        if rest and self._would_fail_again(rest) and self._another_repair_follows():
            assert self._failed.failure is not None
            self._last, self.failure = step.index, self._failed.failure.model_copy()
        return self.failure

    def take_over(self) -> None:
        """Complete the dropped attempt's trace and failure from the attempt before it."""
        trace, old, failure = self._attempt.trace, self._failed.trace, self.failure
        assert failure is not None
        assert self._attempt.repair is not None
        rest = self._rest()
        indexes = {place(step): step.index for step in trace.steps if _counts(step)}
        indexes |= {place(step): len(trace.steps) + at for at, step in enumerate(rest)}
        moved = {step.index: indexes[where] for where, step in self._old.items()}
        for step in rest:
            # It holds no entry of the ledger, and no checkpoint of this branch.
            site = {**step.site, "entries": [], "superseded": True, UNREACHED: self._last}
            parent = None if step.parent is None else moved[step.parent]
            update = {"index": moved[step.index], "parent": parent, "kept": True, "site": site}
            trace.steps.append(step.model_copy(update=update))
            self._session.touch_step(trace.steps[-1])
        trace.output, trace.checks = old.output, old.checks
        failure.step = None if failure.step is None else moved[failure.step]
        failure.related = tuple(moved[index] for index in failure.related if index in moved)
        agents = ", ".join(dict.fromkeys(step.agent for step in self._blamed))
        self._attempt.repair.notes.append(
            f"{agents} gave the same output again, so the later steps were not run."
        )

    def _may_drop(self) -> bool:
        repair, failure = self._attempt.repair, self._failed.failure
        if repair is None or failure is None or repair.restart or repair.action == "retry":
            return False
        passing = failure.kind == "timeout" or (failure.error and failure.error.condition)
        aimed = repair.changes and all(change.step in repair.steps for change in repair.changes)
        # The subgraphs that one node calls share their lanes, so their steps cannot be paired.
        shared = any(step.site.get("graphs", 0) > 1 for step in self._old.values())
        return bool(aimed) and not passing and not shared

    def _rest(self) -> list[Step]:
        reached = {place(step) for step in self._attempt.trace.steps if _counts(step)}
        return [step for where, step in self._old.items() if where not in reached]

    def _would_fail_again(self, rest: list[Step]) -> bool:
        old, failure = self._failed.trace, self._failed.failure
        assert failure is not None
        if failure.step is not None and all(step.index != failure.step for step in rest):
            return False
        targets = [Target.of(old, step) for step in self._blamed]
        for step in rest:
            changed = any(target.covers(old, step) for target in targets) or self._lapsed(step)
            recorded = all(call.recording for call in step.model_calls)
            if changed or not recorded or step.site.get("asked"):
                return False
        if _has_recurred(self._session.run.attempts[:-1]):
            return True
        # Until then, an exception may be a passing one, and a tool may answer differently.
        calls = (call for step in rest for call in step.tool_calls)
        if failure.kind != "verifier" or any(
            call.error or call.effect in ("none", "idempotent") for call in calls
        ):
            return False
        # Code gets the benefit of the doubt once, unless something points to it.
        code = {step.index for step in rest if not step.model_calls}
        suspects = self._failed.diagnosis.suspects if self._failed.diagnosis else []
        suspected = any(each.step in code and not each.circumstantial for each in suspects)
        return not (suspected or (code and _was_dropped(old)))

    def _lapsed(self, old: Step) -> bool:
        """Whether the step would now be given other guidance than it had."""
        changes = self._active_changes.changes(self._failed.trace, old)
        return any(
            each.guidance != plan_for(changes, each.model).guidance for each in old.model_calls
        )

    def _another_repair_follows(self) -> bool:
        """A run's last attempt goes to its end, in case code or a check is not deterministic."""
        session = self._session
        attempts, left = in_allowance(session.run.attempts), session.balance()
        # What was not charged is the workflow's own work, over however many waits.
        whole_run = sum(each.usage.tokens for each in session.run.attempts) - left.spent.tokens
        if not left.repairs or (left.tokens is not None and left.tokens < whole_run):
            return False
        again = self._failed.model_copy(update={"repair": self._attempt.repair})
        return decide(session.policy, [*attempts[:-1], again]).action not in ("abort", "escalate")


def _counts(step: Step) -> bool:
    return UNREACHED in step.site or not step.site.get("superseded")


def _was_dropped(trace: Trace) -> bool:
    return any(UNREACHED in step.site for step in trace.steps)


def _has_recurred(attempts: Sequence[Attempt]) -> bool:
    """Whether two attempts that ran to their end both ended as the last one did."""
    ends = [
        (each.failure and each.failure.message, each.trace.output, _was_dropped(each.trace))
        for each in attempts
    ]
    return ends.count((*ends[-1][:2], False)) > 1


def _work(step: Step) -> tuple[Any, ...]:
    said = [(call.reply, call.tool_requests) for call in step.model_calls]
    did = [(call.tool, call.arguments, call.result) for call in step.tool_calls]
    return step.output, step.goto, said, did
