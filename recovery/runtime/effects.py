"""A run's effects: letting calls through, undoing them, and settling them when the run ends."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import Any

from recovery.intercept.decorator import find_declarations
from recovery.intercept.scope import current_scope
from recovery.runtime import crash_points, escalations
from recovery.runtime.bridge import Bridge
from recovery.runtime.effect_spec import EffectSpec, node_spec, tool_spec
from recovery.runtime.effect_table import Admission, EffectTable
from recovery.runtime.halt import Halt
from recovery.runtime.ledger import Ledger
from recovery.runtime.requests import Request
from recovery.runtime.session import Session
from recovery.runtime.truth import misreported
from recovery.store.journal import Entry

GRACE_SECONDS = 2.0
"""How long a call waits for a parallel step to settle an entry before a person is asked."""
IN_FLIGHT_SECONDS = 300.0
"""How long a call that outlives its attempt is waited for, unless `step_timeout` is shorter."""


class Effects:
    """Carries out what the effects table decides."""

    def __init__(self, session: Session, ledger: Ledger, bridge: Bridge) -> None:
        self._session = session
        self._ledger = ledger
        self._bridge = bridge
        self._undo: dict[tuple[str, str], Callable[..., Any]] = {}
        self.on_undone: dict[int, Callable[[], None]] = {}
        self.table = EffectTable(session, ledger)
        with session.lock:
            for entry in ledger.standing():
                self._apply_new_declarations(entry)

    def _apply_new_declarations(self, entry: Entry) -> None:
        """A person may settle an escalation by a line in the policy, and then resume."""
        spec = self._spec_of(entry)
        if entry.state == "unknown" and spec.names_refusal(entry.detail.get("raised", ())):
            self._ledger.update(entry, "void")
        asked = self._session.run.escalation
        offered = (
            asked and asked.tool == entry.tool and f": {spec.effect}}}" in str(asked.policy_line)
        )
        # What the user had declared is loosened only by the line that a question offered.
        declared = spec.source == "declared" and (entry.detail.get("assumed") or offered)
        if (entry.effect is None or declared) and spec.effect is not None:
            entry.effect = spec.effect
            self._ledger.update(entry)

    def _spec_of(self, entry: Entry) -> EffectSpec:
        """By the policy alone: a decorator that bears this name may be another function's."""
        if entry.kind == "node":
            return node_spec(self._session, tuple(entry.tool.split("/")))
        return tool_spec(self._session, entry.tool)

    def admit(self, request: Request) -> Admission:
        """May block. Raises `Halt` if a person must decide."""
        if request.spec.undo:
            self._undo[request.kind, request.name] = request.spec.undo
        # The wait counts towards the step's own time limit.
        deadline = time.monotonic() + min(GRACE_SECONDS, self._longest_wait() / 2)
        while True:
            with self._session.lock:
                request.check_may_go_on()
                answer = self.table.decide(request, deadline - time.monotonic())
            if isinstance(answer, Admission):
                return answer
            for entry in answer:
                self.undo(entry)

    def _longest_wait(self) -> float:
        return min(IN_FLIGHT_SECONDS, self._session.policy.detect.step_timeout or IN_FLIGHT_SECONDS)

    @property
    def in_flight(self) -> bool:
        """Whether a call that acts is under way."""
        with self._session.lock:
            entries = (self._ledger.entries[id] for id in self._ledger.in_flight)
            return any(
                entry.effect != "idempotent" and not entry.is_control_flow for entry in entries
            )

    def await_in_flight(self) -> None:
        """Blocks. A call that is left to finish spares a person the question of its outcome."""
        with self._session.lock:
            self._ledger.changed.wait_for(lambda: not self.in_flight, self._longest_wait())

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
            self._session.confirm_ownership(required=True)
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
        self._session.flush(durable=True, required=False)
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
        self._session.flush(durable=True, required=False)

    def _declared_undo(self, entry: Entry) -> Callable[..., Any] | None:
        """For a call that an earlier owner of the run made."""
        decorated = find_declarations(entry.tool) if entry.kind == "tool" else []
        return next(
            filter(None, (self._spec_of(entry).undo, *(each.undo for each in decorated))), None
        )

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

    # The run's end

    def settle(self, *, won: bool, giving_up: bool = False) -> None:
        """Square the ledger with how the run ends. Raises `Halt` if a person must decide.

        A rerun that fails leaves its parent's result in place, and so the effects that go with it.
        """
        ledger = self._ledger
        if self._session.progress.is_half_made:
            return  # Its ledger is only a copy of another run's.
        self.await_in_flight()
        with self._session.lock:
            entries = ledger.standing()
            if won:
                self._require_true_result(entries)
            else:
                entries = [entry for entry in entries if not entry.detail.get("inherited")]
        if not won:
            self._warn_of_inherited_undone()
        for entry in reversed(entries):
            try:
                self._settle(entry, stands=won and ledger.is_claimed(entry))
            except Halt as halt:
                if not giving_up:
                    raise
                self._session.warn(f"Left unresolved: {halt.reason}")

    def _warn_of_inherited_undone(self) -> None:
        for entry in list(self._ledger.entries.values()):
            if entry.detail.get("inherited") and entry.state == "undone":
                call = escalations.describe_entry(entry)
                self._session.warn(f"{call} of an earlier run was undone, and is not made again.")

    def _require_true_result(self, entries: list[Entry]) -> None:
        """The winning attempt must account for every act that cannot be taken back."""
        attempts = self._session.run.attempts
        lasting = [
            entry
            for entry in entries
            if entry.effect in (None, "irreversible")
            and entry.state != "abandoned"
            and not (entry.detail.get("repeated") or entry.detail.get("accepted"))
        ]
        left_out = [
            entry
            for entry in lasting
            if entry.attempt < len(attempts)
            and not self._ledger.is_claimed(entry)
            and "rerun_in" not in entry.detail
        ]
        if left_out:
            how = "the repaired attempt does not make that call, so its result knows nothing of it"
            raise Halt.ask(escalations.unreported_effect(left_out, how))
        for entry in lasting if len(attempts) > 1 else ():
            if swap := misreported(entry, attempts):
                raise Halt.ask(escalations.unreported_effect([entry], swap))

    def _settle(self, entry: Entry, *, stands: bool) -> None:
        if entry.effect == "idempotent" or entry.detail.get("repeated"):
            return
        call = escalations.describe_entry(entry)
        if (
            entry.state == "unknown"
            and entry.effect is not None
            and not entry.detail.get("accepted")
        ):
            if not stands:
                raise Halt.ask(escalations.unknown_outcome(entry))
            self._session.warn(f"{call} is {entry.effect}, and its outcome is unknown.")
        if entry.state != "done" or stands:
            return
        if entry.effect == "reversible":
            self.undo(entry)
            return
        abandoned = not self._ledger.is_claimed(entry) and "rerun_in" not in entry.detail
        if abandoned:
            with self._session.lock:
                self._ledger.update(entry, "abandoned")
        if abandoned or entry.effect is not None:
            how = "was abandoned by a repair" if abandoned else "stays in force"
            self._session.warn(f"{call} happened, cannot be undone, and {how}.")
