"""One tool call's way through its check and the ledger, and onto the trace."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NoReturn, cast

from recovery.detect import describe_error
from recovery.errors import StoreError
from recovery.intercept.agents import current_agent
from recovery.intercept.decorator import is_command
from recovery.intercept.scope import Declaration, Stop, ToolInvocation
from recovery.runtime import crash_points, escalations
from recovery.runtime.bridge import run_to_end, submit
from recovery.runtime.checks import Check
from recovery.runtime.effect_spec import EffectSpec, tool_spec
from recovery.runtime.effect_table import is_plain_handoff
from recovery.runtime.halt import Halt
from recovery.runtime.outcomes import is_accident, never_arrived, refuses_act, was_cut_off
from recovery.runtime.recorder import Recorder
from recovery.runtime.requests import Request
from recovery.runtime.running_step import RunningStep, Writes
from recovery.runtime.tool_recordings import (
    UNTRACKED,
    NotRecorded,
    play_back,
    record_error,
    record_return,
)
from recovery.store.journal import Entry
from recovery.values import Error, Failure, ToolCall, Verdict
from recovery.values.plain import digest, plain

_MEMORY_NAME = re.compile(r"memor(y|ies|i[sz]e)|remember|forget", re.I)
_open_calls: ContextVar[tuple[ToolCallGuard, ...]] = ContextVar("recovery_open_calls", default=())


def enclosing_calls(recorder: Recorder) -> list[ToolCallGuard]:
    """The attempt's tool calls that this code runs inside, outermost first."""
    return [guard for guard in _open_calls.get() if guard.scope.recorder is recorder]


def _classes(error: Error | None) -> list[str]:
    return [error.type, *error.bases] if error else []


def _is_a(error: BaseException, name: str) -> bool:
    return any(base.__name__ == name for base in type(error).__mro__)


class ToolCallGuard:
    """Lets one call through, and stores its intent before it and its outcome after it."""

    def __init__(
        self, scope: RunningStep, invocation: ToolInvocation, node: EffectSpec | None
    ) -> None:
        """`node` is given when the call is a whole node."""
        scope.check_may_go_on()
        scope.enlist()
        self.scope = scope
        self.name = invocation.name
        self.agent = current_agent.get()
        """Who calls it. A tool inside which another agent calls a model is an agent itself."""
        self.replayed = False
        self.state_writes: list[tuple[str, Any]] = []
        """What the call wrote to the state besides its result, which a replay must write too."""
        self._invocation = invocation
        self._kind = "node" if node else "tool"
        self._services = scope.recorder.services
        self._session = self._services.session
        self._spec = node or tool_spec(
            self._session, self.name, invocation.declaration, invocation.hints
        )
        self._entry: Entry | None = None
        self._refusal: ToolCall | None = None
        self._awaited_check: asyncio.Task[Verdict] | None = None
        self._acts = 0
        self._call = ToolCall(
            tool=invocation.name,
            arguments=plain(invocation.arguments),
            effect=self._spec.effect,
            order=scope.next_order(),
            started_at=time.time(),
        )
        self._in_ledger = self._spec.effect != "none" and not self._session.observing

    @property
    def call(self) -> ToolCall:
        return self._call

    @property
    def is_node(self) -> bool:
        return self._kind == "node"

    @property
    def entry(self) -> Entry | None:
        return self._entry

    # Before the call

    def enter(self) -> None:
        """Blocks until the intent is stored. Raises `Stop` if the call must not run."""
        try:
            self._check_is_whole()
            self._check()
            if self._in_ledger:
                self._admit()
        except (Halt, StoreError) as cause:
            if self._session.observing:
                self._session.warn(str(cause))
                return
            self._call.outcome = "held"
            self._record()
            self.scope.stop(cause)

    async def aenter(self) -> None:
        if not self._in_ledger and self._spec.check is None:
            self.enter()
            return
        check = self._tool_check()
        if check is not None and check.is_async and not self._is_blocked():
            arguments, services = self._invocation.arguments, self._services
            checking = check.acall(arguments, services.extras, services.bridge)
            self._awaited_check = await run_to_end(checking)
        entering = submit(self.enter)
        try:
            await asyncio.wrap_future(entering)
        except asyncio.CancelledError:
            entering.add_done_callback(lambda _: self._withdraw())
            raise

    def _is_blocked(self) -> bool:
        blocked = {tool for change in self.scope.changes for tool in change.blocked_tools}
        return self.name in blocked | self.scope.recorder.blocked_requests

    def _tool_check(self) -> Check | None:
        return None if self._spec.check is None else Check(self._spec.check, "tool check")

    def _check_is_whole(self) -> None:
        """Arguments that were cut off may still parse, as `12` does for `1200`."""
        recorder = self.scope.recorder
        with self._session.lock:
            failure = recorder.watch.before_tool(self.name) if self._kind == "tool" else None
        if failure is None:
            return
        if self._session.observing:
            recorder.notice(failure)
        else:
            self.scope.stop(failure)

    def _check(self) -> None:
        scope, services = self.scope, self._services
        if self._is_blocked():
            self._refuse("blocked", f"{self.name} was called although a repair had blocked it")
        if (check := self._tool_check()) is None:
            return
        if self._awaited_check is not None:
            verdict = self._awaited_check.result()
        else:
            verdict = check(self._invocation.arguments, services.extras, services.bridge)
        scope.step.checks.append(verdict)
        if verdict.passed:
            return
        call = escalations.describe_call(self.name, self._call.arguments)
        message = f"{verdict.check} rejected {call}" + f": {verdict.message}" * bool(
            verdict.message
        )
        if self._session.observing:
            scope.recorder.notice(self._failure(message))
        else:
            self._refuse("rejected", message)

    def _failure(self, message: str) -> Failure:
        step = self.scope.step.index
        return Failure(kind="rejected_call", message=message, step=step, tool=self.name)

    def _refuse(self, outcome: Any, message: str) -> NoReturn:
        self._call.outcome = outcome
        self._call.error = Error(type="RejectedCall", message=message)
        self._record()
        self.scope.stop(self._failure(message))

    def _admit(self) -> None:
        scope, spec, arguments = self.scope, self._spec, self._call.arguments
        request = Request(
            kind=self._kind,
            name=self.name,
            key=spec.identity(self.name, arguments, self._invocation.owner),
            arguments=arguments,
            spec=spec,
            step=scope.step,
            check_may_go_on=scope.check_may_go_on,
            owner=digest(self._invocation.owner) if self._invocation.owner else None,
            guided=bool(scope.changes),
        )
        try:
            admission = self._services.effects.admit(request)
        except Halt:
            refused = (each for each in self._session.refused_calls if each.tool == self.name)
            self._refusal = next((each for each in refused if each.arguments == arguments), None)
            if self._refusal is None:
                raise
            self.replayed = True
            return
        entry = self._entry = admission.entry
        self.replayed = admission.replayed
        with self._session.lock:
            for outer in enclosing_calls(scope.recorder):
                outer.note_inner(entry)
            if self.replayed:
                return
            if spec.effect == "reversible":
                self._services.ledger.keep(entry, arguments=self._invocation.arguments)
        try:
            scope.store_intent(durable=spec.guarded)
        except BaseException:
            self._withdraw()
            raise

    def _withdraw(self) -> None:
        """The intent was noted, but the call will not be made."""
        if self._entry is not None and not self.replayed:
            self._conclude("void")

    def for_host(self) -> ToolInvocation | None:
        """The call as the run around this one must see it, so its rewinds do not repeat it."""
        host, spec, entry = self.scope.host, self._spec, self._entry
        if host is None or entry is None or not spec.acts:
            return None
        if spec.effect is None:
            return self._invocation
        outer = host.recorder.services.effects
        self._services.effects.on_undone[entry.id] = lambda: outer.forget(self.name, entry.key)
        return replace(
            self._invocation,
            declaration=Declaration(
                spec.effect, spec.key, spec.undo, None, spec.ignore, spec.did_not_happen
            ),
        )

    # During the call

    @contextmanager
    def inside(self) -> Iterator[None]:
        token = _open_calls.set((*_open_calls.get(), self))
        try:
            yield
        finally:
            _open_calls.reset(token)

    def note(self, **detail: Any) -> None:
        self._acts += bool(detail.get("acted"))
        if self._entry is not None:
            with self._session.lock:
                self._services.ledger.update(self._entry, **detail)

    @property
    def answers_for_acts(self) -> bool:
        """False around a node that is only checked."""
        return self._kind == "tool" or self._spec.source == "declared"

    @property
    def only_reads(self) -> bool:
        return self._kind == "tool" and self._spec.effect == "none"

    @property
    def vouched_for(self) -> bool:
        """Whether the user declared that all which happens inside this call may happen again."""
        return self._spec.source == "declared" and not self._spec.acts

    def note_inner(self, entry: Entry) -> None:
        self.note_among("inner", entry.id)
        if entry.kind == "memory" and _MEMORY_NAME.search(self.name):
            self.note(remembers=True)

    def note_among(self, field: str, item: Any) -> None:
        if self._entry is not None:
            with self._session.lock:
                self.note(**{field: [*self._entry.detail.get(field, ()), item]})

    def note_started(self, field: str) -> None:
        """Count a subgraph or a task that the call started."""
        if self._entry is not None:
            with self._session.lock:
                self.note(**{field: self._entry.detail.get(field, 0) + 1})

    # After the call

    def _refuse_again(self, old: ToolCall) -> Any:
        call = self._call
        call.result, call.error, call.recording = old.result, old.error, old.recording
        call.outcome = old.outcome
        self._record()
        try:
            return play_back(old, self._invocation)
        except NotRecorded:
            self.scope.stop(Halt.would_act(self.name))

    def replay(self) -> Any:
        if self._refusal is not None:
            return self._refuse_again(self._refusal)
        entry = self._entry
        assert entry is not None
        with self._session.lock:
            values = self._services.ledger.values(entry)
        self.scope.skip(entry.detail.get("graphs", 0), entry.detail.get("tasks", 0))
        if writes := values.get("writes"):
            self.scope.send([(channel, value) for channel, value in writes])
        self._call.outcome, self._call.result = "replayed", entry.result
        self._record_return(values["result"], writes or ())
        return self._invocation.restore(values["result"])

    async def leave(self, how: Callable[[Any], None], outcome: Any) -> None:
        if self._entry is None:
            how(outcome)
        else:
            # Cancellation must not lose the result of a call that did happen.
            await asyncio.shield(asyncio.wrap_future(submit(how, outcome, kind="write")))

    def succeed(self, result: Any) -> None:
        report = self._invocation.report(result)
        call = self._call
        call.result, call.error = plain(report.result), report.error
        if not report.started:
            call.outcome = "rejected"
        self._record_return(result, self.state_writes)
        if report.error is not None or not report.started:
            refused = report.error is not None and not was_cut_off(report.error)
            self._conclude(self._after_error(started=report.started, refused=refused))
        else:
            undoable = {"value": report.result} if self._spec.effect == "reversible" else {}
            self._keep(result=result, **undoable)
            if self.state_writes and self._kind == "tool":
                self.note(writes_state=True)
            self._conclude("done", **self._routing(result) if report.handoff else {})

    def fail(self, error: BaseException) -> None:
        call = self._call
        if _is_a(error, "ParentCommand"):
            call.recording = record_error(cast(Exception, error))
            if not self.scope.is_storable(error.args[0]):
                call.recording = UNTRACKED
            self._record()
            self._conclude("done", **self._routing(error.args[0]))
        elif _is_a(error, "GraphInterrupt"):
            # LangGraph runs it again from its top, so it must have done nothing yet.
            self._conclude("void")
        elif isinstance(error, Stop) and self.scope.host is not None and self.for_host():
            self._conclude("void")
        elif not isinstance(error, Exception):
            self._conclude("unknown")
        else:
            started = self._invocation.started(error)
            call.error, call.recording = describe_error(error), record_error(error)
            call.outcome = "ran" if started else "rejected"
            self._record()
            self._conclude(
                self._after_error(started=started, refused=self._is_refusal(error, call.error))
            )

    def _is_refusal(self, error: Exception, described: Error) -> bool:
        """A tool that raises has refused, unless no answer came or it was seen to act first."""
        if not self._acts:
            return never_arrived(error) or not was_cut_off(described)
        if never_arrived(error):
            return self._acts == 1 and refuses_act(error)
        return not (was_cut_off(described) or is_accident(error))

    def _after_error(self, *, started: bool, refused: bool) -> str:
        if not started or self._spec.names_refusal(_classes(self._call.error)):
            return "void"
        return "void" if self._spec.effect is None and refused else "unknown"

    def _routing(self, result: Any) -> dict[str, bool]:
        parts = result if isinstance(result, list) else [result]
        if any(is_plain_handoff(self.name, self._call.arguments, part) for part in parts):
            return {"handoff": True}
        written = plain(getattr(result, "update", None))
        lists = written.values() if isinstance(written, dict) else ()
        return {"history": any(isinstance(each, list) and len(each) > 1 for each in lists)}

    def _keep(self, **values: Any) -> None:
        if self._entry is not None:
            with self._session.lock:
                self._entry.result = self._call.result
                self._services.ledger.keep(self._entry, writes=self.state_writes, **values)

    def _record_return(self, value: Any, writes: Writes) -> None:
        if self._kind == "tool":
            parts = value if isinstance(value, list) else [value]
            may_be_stored = self.scope.is_storable([*filter(is_command, parts), dict(writes)])
            result = self._call.result
            self._call.recording = (
                record_return(value, result, writes) if may_be_stored else UNTRACKED
            )
            self._record()

    def _record(self) -> None:
        if self._kind == "tool":
            self.scope.add_call(self._call)

    def _conclude(self, state: str, **detail: Any) -> None:
        entry, ledger, error = self._entry, self._services.ledger, self._call.error
        if entry is None:
            return
        if error is not None:
            detail["error"] = f"it raised {error.type}: {error.message[:300]}"
            detail["raised"] = _classes(error)
        crash_points.reached("before_result")
        with self._session.lock:
            ledger.in_flight.discard(entry.id)
            ledger.update(entry, state, **detail)
        try:
            self._session.flush(durable=self._spec.guarded, required=False)
        except StoreError as fault:
            self.scope.stop(fault)
        crash_points.reached("after_result")
