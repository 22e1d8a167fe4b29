"""A node whose own code sends mail, starts a process or writes over HTTP is itself an effect."""

from __future__ import annotations

import threading
from contextlib import suppress
from functools import cached_property
from typing import Any

from recovery.detect.errors import describe_error
from recovery.runtime.effect_spec import EffectSpec, node_spec
from recovery.runtime.halt import Halt
from recovery.runtime.outcomes import refuses_act, was_cut_off
from recovery.runtime.playback import part_read
from recovery.runtime.requests import Request
from recovery.runtime.running_step import RunningStep
from recovery.runtime.tool_guard import enclosing_calls
from recovery.runtime.tool_recordings import UNTRACKED, NotRecorded, record_return, recorded_value
from recovery.store.journal import Entry
from recovery.values.plain import digest, plain


class OwnActs:
    """The one ledger entry that stands for all that a try of a node does by itself."""

    def __init__(self, scope: RunningStep) -> None:
        self._scope = scope
        self._services = scope.recorder.services
        self._name = "/".join(scope.step.path)
        self._lock = threading.Lock()
        self._entry: Entry | None = None
        self._acts = 0
        self._result: dict[str, Any] = {}
        self._acts_at_return = 0

    @cached_property
    def _spec(self) -> EffectSpec:
        return node_spec(self._services.session, self._scope.step.path)

    @property
    def _is_idempotent(self) -> bool:
        return self._spec.effect == "idempotent" and self._spec.source == "declared"

    def _is_vouched_for(self) -> bool:
        """Whether this node, or something around it, is declared to be safe to run again."""
        session, scope = self._services.session, self._scope
        around = (node_spec(session, each.step.path) for each in scope.lineage()[1:])
        return (
            not self._spec.acts
            or any(spec.source == "declared" and not spec.acts for spec in around)
            or any(call.vouched_for for call in enclosing_calls(scope.recorder))
        )

    def _request(self, arguments: Any, *, replayable: bool) -> Request:
        scope, state = self._scope, self._scope.step.input
        read = self._spec.key or scope.step.reads
        if isinstance(state, dict):
            names = [
                name for name in (state if read is None else read) if name not in self._spec.ignore
            ]
            # `remaining_steps` counts down, and says nothing of what the node does.
            state = {name: state.get(name) for name in names if name != "remaining_steps"}
        return Request(
            kind="node",
            name=self._name,
            key=digest(state),
            arguments=arguments,
            spec=EffectSpec(self._spec.effect, source=self._spec.source),
            step=scope.step,
            check_may_go_on=scope.check_may_go_on,
            guided=bool(scope.changes),
            replayable=replayable,
        )

    def recorded_result(self) -> list[Any]:
        """Before the node runs: what it returned, in a list, if that can stand for running it."""
        services = self._services
        if services.session.is_sealed:
            with self._scope.stopping_on_halt():
                if playback := services.session.hooks.playback:
                    recorded = playback.node(self._scope.step, acts=self._is_idempotent)
                    return [*map(self._scope.fit_to_state, recorded)]
                if self._is_idempotent:
                    return [self._returned_before()]
        if not services.ledger.named("node", self._name) or self._is_vouched_for():
            return []
        with services.session.lock:
            entry = services.effects.table.replay_if_possible(self._request(None, replayable=True))
            return [services.ledger.values(entry)["result"]] if entry else []

    def _returned_before(self) -> Any:
        """What this node gave for the same input, in the attempt that a trial began from."""
        step = self._scope.step
        for old in self._services.session.run.attempts[0].trace.steps:
            is_same = part_read(old.input, step.reads) == part_read(step.input, step.reads)
            if old.lane == step.lane and is_same and not old.model_calls:
                with suppress(NotRecorded):
                    return recorded_value(old.site.get("returned"))
        raise Halt.would_act(f"the node {self._name}")

    def before_act(self, what: str) -> None:
        """Blocks at the node's first act, to store the intent. Raises `Stop` to prevent it."""
        scope = self._scope
        scope.check_may_go_on()
        with self._lock:
            if self._entry is None and not self._is_vouched_for():
                scope.enlist()
                with scope.stopping_on_halt():
                    self._admit(what)
            self._acts += 1

    def _admit(self, what: str) -> None:
        services = self._services
        try:
            entry = services.effects.admit(self._request({"act": what}, replayable=False)).entry
        except Halt as halt:
            if halt.escalation is not None and halt.escalation.kind != "unknown_outcome":
                self._offer_recorded_result(halt)
            raise
        with services.session.lock:
            services.ledger.update(entry, own=what)
            for call in enclosing_calls(self._scope.recorder):
                call.note_inner(entry)
        try:
            self._scope.store_intent(durable=self._spec.guarded)
        except BaseException:
            self._conclude(entry, "void")
            raise
        self._entry = entry

    def _offer_recorded_result(self, halt: Halt) -> None:
        """The node starts over after a decision, and then its earlier result can stand for it."""
        question, ledger = halt.escalation, self._services.ledger
        assert question is not None
        with self._services.session.lock:
            if "result" in ledger.values(ledger.entries[question.effects[0]]):
                stand = "The node's earlier run stands for this one: go on with what it returned."
                question.choices = {"happened": stand, **question.choices}

    def returned(self, result: Any) -> None:
        """The node's function has returned. Its routers are still to run."""
        if self._entry is not None:
            self._result, self._acts_at_return = {"result": result}, self._acts
        step, session = self._scope.step, self._services.session
        with session.lock:
            entries = (self._services.ledger.entries[id] for id in step.site.get("entries", ()))
            has_acted = any(entry.kind == "node" for entry in entries)
        if has_acted or (session.policy.nodes and self._is_idempotent):
            # A replay does not run a node that acts, and needs its exact result in its place.
            recording = record_return(result) if self._scope.is_storable(result) else UNTRACKED
            with session.lock:
                step.site = {**step.site, "returned": recording}

    def end_try(self, error: BaseException | None) -> None:
        with self._lock:
            entry, acts, result = self._entry, self._acts, self._result
            self._entry, self._acts, self._result = None, 0, {}
        if entry is None:
            return
        step, ledger = self._scope.step, self._services.ledger
        # The result cannot stand for a router's acts, nor for the node's other entries and steps.
        alone = step.site.get("entries") == [entry.id] and not self._scope.has_inner_steps
        if result and acts == self._acts_at_return and alone:
            with self._services.session.lock:
                entry.result = plain(result["result"])
                ledger.keep(entry, **result)
        state, detail = "done", {"models": bool(step.model_calls)}
        if isinstance(error, Exception) and not result:
            state, detail = self._after_error(error, acts, detail)
        self._conclude(entry, state, **detail)

    def _after_error(
        self, error: Exception, acts: int, detail: dict[str, Any]
    ) -> tuple[str, dict[str, Any]]:
        """Unlike a tool's, a node's error may come long after its act, and is no refusal."""
        described, step = describe_error(error), self._scope.step
        calls: list[Any] = [*step.model_calls, *step.tool_calls]
        if any(call.error and call.error.type == described.type for call in calls):
            return "done", detail
        raised = [described.type, *described.bases]
        detail = {
            **detail,
            "raised": raised,
            "error": f"it raised {raised[0]}: {described.message[:300]}",
        }
        if self._spec.names_refusal(raised) or (acts == 1 and refuses_act(error)):
            return "void", detail
        return ("unknown" if was_cut_off(described) else "done"), detail

    def _conclude(self, entry: Entry, state: str, **detail: Any) -> None:
        with self._services.session.lock:
            self._services.ledger.in_flight.discard(entry.id)
            self._services.ledger.update(entry, state, **detail)
