"""The effects table: whether a call runs, is answered from the ledger, or waits for a person."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from recovery.intercept.decorator import find_declaration
from recovery.intercept.scope import current_scope
from recovery.runtime import crash_points, escalations
from recovery.runtime.bridge import Bridge
from recovery.runtime.effect_spec import EffectSpec, rule_spec
from recovery.runtime.halt import Halt
from recovery.runtime.ledger import Ledger
from recovery.runtime.session import Session
from recovery.store.journal import Entry
from recovery.values import Step

GRACE_SECONDS = 2.0
"""How long a call waits for a parallel step to settle an entry before a person is asked."""
IN_FLIGHT_SECONDS = 300.0
"""How long a call that outlives its attempt is waited for, unless `step_timeout` is shorter."""


@dataclass(frozen=True)
class Request:
    """A call that asks to be let through."""

    kind: str
    name: str
    key: str
    arguments: Any
    spec: EffectSpec
    step: Step
    retrying: bool
    """LangGraph's `RetryPolicy` is running the node again."""
    check_may_go_on: Callable[[], None]


class Effects:
    def __init__(self, session: Session, ledger: Ledger, bridge: Bridge) -> None:
        self._session = session
        self._ledger = ledger
        self._bridge = bridge
        self._undo: dict[tuple[str, str], Callable[..., Any]] = {}
        self.on_undone: dict[int, Callable[[], None]] = {}

    def admit(self, request: Request) -> tuple[Entry, bool]:
        """The call's entry, and whether its recorded result stands in for it. May block."""
        if request.spec.undo:
            self._undo[request.kind, request.name] = request.spec.undo
        if not request.spec.guarded:
            with self._session.lock:
                request.check_may_go_on()
                admitted, warning = self._admit_unguarded(request)
            if warning:
                self._session.warn(warning)
            return admitted
        # The wait counts towards the step's own time limit.
        deadline = time.monotonic() + min(GRACE_SECONDS, self._longest_wait() / 2)
        while True:
            with self._session.lock:
                request.check_may_go_on()
                found = self._admit_guarded(request, deadline - time.monotonic())
            if isinstance(found, tuple):
                return found
            for entry in found:
                self.undo(entry)

    def _longest_wait(self) -> float:
        return min(IN_FLIGHT_SECONDS, self._session.policy.detect.step_timeout or IN_FLIGHT_SECONDS)

    @property
    def in_flight(self) -> bool:
        """Whether a reversible or irreversible call is under way."""
        with self._session.lock:
            entries = (self._ledger.entries[id] for id in self._ledger.in_flight)
            return any(entry.effect in ("reversible", "irreversible") for entry in entries)

    def await_in_flight(self) -> None:
        """Blocks. A call that is left to finish spares a person the question of its outcome."""
        with self._session.lock:
            self._ledger.changed.wait_for(lambda: not self.in_flight, self._longest_wait())

    def _begin(self, request: Request, **detail: Any) -> tuple[Entry, bool]:
        step = request.step
        entry = self._ledger.add(
            step,
            kind=request.kind,
            tool=request.name,
            key=request.key,
            effect=request.spec.effect,
            arguments=request.arguments,
            detail={"lane": step.lane, "turn": self._outer_superstep(step), **detail},
        )
        self._ledger.in_flight.add(entry.id)
        return entry, False

    def _replay(self, entry: Entry, step: Step) -> tuple[Entry, bool]:
        self._ledger.claim_with_inner(entry, step)
        if entry.state == "abandoned":
            self._ledger.update(entry, "done")
        return entry, True

    def _same(self, request: Request, unclaimed: Iterable[Entry]) -> Entry | None:
        """The earliest occurrence of this call that the branch has not come to yet."""
        same = [
            entry
            for entry in unclaimed
            if entry.key == request.key
            and entry.state in ("done", "unknown", "abandoned")
            and not entry.detail.get("repeated")
        ]
        own = (entry for entry in same if entry.detail["lane"] == request.step.lane)
        return next(own, same[0] if same else None)

    # Tools that are idempotent or not declared

    def _admit_unguarded(self, request: Request) -> tuple[tuple[Entry, bool], str | None]:
        unclaimed = self._ledger.unclaimed(request.kind, request.name)
        same = self._same(request, unclaimed)
        if same is None:
            changed = any(entry.state in ("done", "unknown") for entry in unclaimed)
            why = "with other arguments than before" if changed else None
            admitted = self._begin(request, new=True)
        else:
            why = self._reason_to_repeat(request, same)
            if why is None:
                return self._replay(same, request.step), self._staleness(same)
            self._ledger.update(same, repeated=True)
            admitted = self._begin(request, new=self._written_since(same))
        if not why or request.spec.effect is not None:
            return admitted, None
        return admitted, (
            f"{request.name} has no declared effect and ran again {why}. "
            "Declare its effect under `tools` in the policy."
        )

    def _staleness(self, entry: Entry) -> str | None:
        """After a pause or a crash the bare graph would have made the call again."""
        if entry.attempt != self._session.attempt.number:
            return None
        return (
            f"{entry.tool} has no declared effect, so it gave its earlier result when its step "
            "resumed. If it only reads, declare `effect: none` to have it run again."
        )

    def _reason_to_repeat(self, request: Request, old: Entry) -> str | None:
        """None if the record answers; empty if running again is nothing to warn of."""
        if request.spec.effect == "idempotent":
            return ""
        # An agent or a hand-off is control flow. What it does passes the ledger by itself.
        if old.detail.get("steps") or old.detail.get("handoff"):
            return ""
        if old.state == "unknown":
            return "after a call whose outcome is unknown"
        if request.retrying:
            return "under the node's RetryPolicy"
        if old.id in self._blamed_entries():
            return "because it was blamed"
        if self._written_since(old):
            return "because a changed call before it may have altered its result"
        if any(self._ledger.entries[id].state == "undone" for id in old.detail.get("inner", ())):
            return "because an effect inside it was undone"
        if "result" not in self._ledger.values(old):
            return "because its result could not be stored"
        return None

    def _written_since(self, old: Entry) -> bool:
        for entry in reversed(self._ledger.entries.values()):
            if entry.attempt <= old.attempt:
                return False
            control_flow = entry.detail.get("steps") or entry.detail.get("handoff")
            if entry.detail.get("new") and entry.state != "void" and not control_flow:
                return True
        return False

    def _blamed_entries(self) -> set[int]:
        *earlier, attempt = self._session.run.attempts
        if attempt.repair is None:
            return set()
        trace, failure, suspect = earlier[-1].trace, earlier[-1].failure, attempt.repair.suspect

        def entries(indexes: Iterable[int | None]) -> list[Entry]:
            steps = [trace.steps[index] for index in indexes if index is not None]
            steps += [inner for step in steps for inner in trace.within(step)]
            return [self._ledger.entries[id] for s in steps for id in s.site.get("entries", ())]

        # Guidance must reach the model calls that a blamed step makes inside a tool.
        guided = [change.step for change in attempt.repair.changes]
        blamed = {entry.id for entry in entries(guided) if entry.detail.get("models")}
        if suspect and suspect.tool:
            near = entries([suspect.step, failure.step if failure else None])
            calls = [entry for entry in near if entry.tool == suspect.tool]
            # Where one call raised, that one is meant, and not its neighbours that went well.
            if all(entry.state != "unknown" for entry in calls):
                blamed.update(entry.id for entry in calls)
        return blamed

    # Tools that are reversible or irreversible

    def _admit_guarded(self, request: Request, patience: float) -> tuple[Entry, bool] | list[Entry]:
        """The admission, or the entries to undo before asking again."""
        ledger = self._ledger
        unclaimed = ledger.unclaimed(request.kind, request.name)
        same = self._same(request, unclaimed)
        if same and request.kind == "tool" and self._encloses_rewind(same):
            ledger.update(same, "void")
            return self._begin(request)
        if same and same.detail.get("undoing"):
            return self._wait_or_ask(same, patience)
        if same and same.state != "unknown" and "result" in ledger.values(same):
            return self._replay(same, request.step)
        if same:
            return self._wait_or_ask(same, patience)

        for entry in ledger.named(request.kind, request.name):
            # The workflow caught this call's error, and now makes the same call again.
            retried = entry.key == request.key and entry.id not in ledger.in_flight
            if entry.state == "unknown" and (retried or not ledger.is_claimed(entry)):
                return self._wait_or_ask(entry, patience)
        for entry in unclaimed:
            if entry.detail.get("allowed") == request.key:
                ledger.update(entry, allowed=None)
                return self._begin(request, new=True)

        replaced = [entry for entry in unclaimed if entry.state == "done"]
        own = [entry for entry in replaced if not self._is_parallel(entry, request.step)]
        if request.spec.effect == "reversible":
            return own[::-1] or self._begin(request, new=True)
        if not replaced:
            return self._begin(request, new=True)
        if not own and patience > 0:
            ledger.changed.wait(patience)
            return []
        old = (own or replaced)[0]
        ledger.update(old, wanted=request.key)
        raise Halt.ask(escalations.changed_effect(old, request.arguments))

    def _wait_or_ask(self, entry: Entry, patience: float) -> list[Entry]:
        if entry.id in self._ledger.in_flight and patience > 0:
            self._ledger.changed.wait(patience)
            return []
        if entry.detail.get("undoing"):
            raise Halt.ask(escalations.undo_failed(entry, "did not finish"))
        raise Halt.ask(escalations.unknown_outcome(entry))

    def _outer_superstep(self, step: Step) -> int:
        return [step, *self._session.attempt.trace.enclosing(step)][-1].turn

    def _is_parallel(self, entry: Entry, step: Step) -> bool:
        """Whether a step beside this one may yet make that call again."""
        detail = entry.detail
        return bool(detail["lane"] != step.lane and detail["turn"] == self._outer_superstep(step))

    def _encloses_rewind(self, entry: Entry) -> bool:
        *earlier, attempt = self._session.run.attempts
        if attempt.repair is None or not entry.detail.get("steps"):
            return False
        trace = earlier[-1].trace
        blamed = [trace.steps[index] for index in attempt.repair.steps]
        tasks = {each.site["task"] for step in blamed for each in (step, *trace.enclosing(step))}
        return not tasks.isdisjoint(entry.detail["steps"])

    # Undoing

    def undo(self, entry: Entry) -> None:
        """Undo a reversible call, at most once. Raises `Halt` if a person must look."""
        ledger = self._ledger
        with self._session.lock:
            while entry.id in ledger.in_flight:
                ledger.changed.wait()
            if entry.state != "done":
                return
            if entry.detail.get("undoing"):
                raise Halt.ask(escalations.undo_failed(entry, "did not finish"))
            values = ledger.values(entry)
            ledger.update(entry, undoing=True)
            ledger.in_flight.add(entry.id)
        state, cancelled = None, False
        # An undo function may itself be a declared tool; it is no call of the workflow's.
        token = current_scope.set(None)
        try:
            self._session.flush(durable=True)
            crash_points.reached("before_undo")
            self._session.confirm_ownership()
            # Once it has begun, only a person could say whether it happened.
            if cancelled := self._bridge.cancelled:
                raise asyncio.CancelledError
            self._call_undo(entry, values)
            crash_points.reached("after_undo")
            state = "undone"
        finally:
            current_scope.reset(token)
            with self._session.lock:
                ledger.in_flight.discard(entry.id)
                ledger.update(entry, state, undoing=state is None and not cancelled)
        self._session.flush(durable=True)
        if notify := self.on_undone.pop(entry.id, None):
            notify()
        self._session.emit(
            "undo", f"undid {escalations.describe_call(entry.tool, entry.arguments)}"
        )

    def forget(self, name: str, key: str) -> None:
        """A supervised run inside this one has undone its own call."""
        with self._session.lock:
            done = [
                e for e in self._ledger.named("tool", name) if e.key == key and e.state == "done"
            ]
            if done:
                self._ledger.update(done[-1], "undone")
        self._session.flush(durable=True)

    def _call_undo(self, entry: Entry, values: dict[str, Any]) -> None:
        function = self._undo.get((entry.kind, entry.tool)) or self._declared_undo(entry)
        if function is None:
            raise Halt.ask(escalations.undo_failed(entry, "has no function in this process"))
        arguments = values.get("arguments", entry.arguments)
        try:
            self._bridge.call(function, arguments, values.get("value", entry.result))
        except Exception as error:
            why = f"raised {type(error).__name__}: {error}"
            raise Halt.ask(escalations.undo_failed(entry, why)) from error

    def _declared_undo(self, entry: Entry) -> Callable[..., Any] | None:
        """For a call that an earlier owner of the run made."""
        policy = self._session.policy
        if entry.kind == "node":
            return rule_spec(self._session, policy.node(tuple(entry.tool.split("/")))).undo
        return rule_spec(self._session, policy.tool(entry.tool), find_declaration(entry.tool)).undo

    def settle(self, *, won: bool, giving_up: bool = False) -> None:
        """Square the ledger with how the run ends: only a winning branch keeps what it holds."""
        ledger = self._ledger
        self.await_in_flight()
        with self._session.lock:
            entries = [entry for entry in ledger.entries.values() if entry.is_effect]
        for entry in reversed(entries):
            try:
                self._settle(entry, stands=won and ledger.is_claimed(entry))
            except Halt as halt:
                if not giving_up:
                    raise
                self._session.warn(f"Left unresolved: {halt.reason}")

    def _settle(self, entry: Entry, *, stands: bool) -> None:
        call = escalations.describe_call(entry.tool, entry.arguments)
        if entry.state == "unknown" and entry.effect in ("reversible", "irreversible"):
            if not stands:
                raise Halt.ask(escalations.unknown_outcome(entry))
            self._session.warn(f"{call} is {entry.effect}, and its outcome is unknown.")
        if entry.state != "done" or stands:
            return
        if entry.effect == "reversible":
            self.undo(entry)
            return
        abandoned = not self._ledger.is_claimed(entry) and not entry.detail.get("repeated")
        if abandoned:
            with self._session.lock:
                self._ledger.update(entry, "abandoned")
        control_flow = entry.detail.get("steps") or entry.detail.get("handoff")
        if entry.effect == "irreversible":
            how = "was abandoned by a repair" if abandoned else "stays in force"
            self._session.warn(f"{call} happened, cannot be undone, and {how}.")
        elif entry.effect is None and abandoned and not control_flow:
            self._session.warn(
                f"{entry.tool} has no declared effect, and a call of it was abandoned by a repair."
            )
