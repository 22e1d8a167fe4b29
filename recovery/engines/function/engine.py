"""A function's run over all its attempts: what each keeps, and what the caller is left with."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from recovery import intercept
from recovery.engines.function.arguments import Arguments
from recovery.engines.function.caller_state import CallerState
from recovery.engines.function.callers import UserCode
from recovery.engines.function.execution import FunctionExecution
from recovery.engines.function.inputs import is_read_once
from recovery.engines.function.inventory import tools_in_sight
from recovery.engines.function.step import Shared
from recovery.engines.protocol import Engine, Start
from recovery.engines.references import references
from recovery.intercept.scope import current_scope
from recovery.runtime.halt import Halt
from recovery.runtime.progress import RewindPoint
from recovery.runtime.recorder import Recorder, Services
from recovery.runtime.running_step import Host
from recovery.values import Attempt, Repair, Step, Trace
from recovery.values.waits import RESUMED, is_wait, may_pass

_MOST_WAITING = 100


@dataclass(frozen=True)
class Function:
    """A supervised function, and what is known of it before it runs."""

    target: Callable[..., Any]
    name: str
    signature: inspect.Signature
    is_async: bool
    code: UserCode


class WaitingRuns:
    """The live arguments of a function's latest unfinished runs, for `resume` in this process."""

    def __init__(self) -> None:
        self._runs: dict[str, tuple[Arguments, CallerState]] = {}
        self._lock = threading.Lock()

    def put(self, run: str, arguments: Arguments, state: CallerState) -> None:
        with self._lock:
            self._runs[run] = arguments, state
            for oldest in list(self._runs)[:-_MOST_WAITING]:
                del self._runs[oldest]

    def get(self, run: str) -> tuple[Arguments, CallerState] | None:
        return self._runs.get(run)

    def discard(self, run: str) -> None:
        with self._lock:
            self._runs.pop(run, None)


def run_key(services: Services) -> str:
    """Two stores may each have a run of one id."""
    run = services.session.run
    return f"{run.id} {run.started_at.timestamp():.3f}"


class FunctionEngine(Engine):
    """Calls the function once for each attempt, with its arguments as they first were."""

    def __init__(
        self,
        function: Function,
        services: Services,
        arguments: Callable[[Arguments | None], Arguments],
        waiting: WaitingRuns,
    ) -> None:
        """`arguments` gives the run's own, filled in from those that this process still holds."""
        super().__init__(services)
        self._function, self._waiting, self._key = function, waiting, run_key(services)
        self._find_arguments = arguments
        self._arguments: Arguments | None = None
        self._state: CallerState | None = None
        self._model_errors: dict[str, Exception] = {}

    def check_can_execute(self) -> None:
        if self._arguments is not None:
            return
        function = self._function
        held, state = self._waiting.get(self._key) or (None, None)
        if state is not None:
            state.services = self._services
        if held is not None and state is not None and state.is_as_left():
            self._arguments, self._state = held, state
        else:
            self._arguments = self._find_arguments(held)
        self._services.extras["inputs"] = self._arguments.as_input(function.signature)

    def execution(self, start: Start, input: Any) -> FunctionExecution:
        intercept.install()  # First, since an adapter tells which arguments are sessions.
        self.check_can_execute()
        function, arguments, session = self._function, self._arguments, self._session
        assert arguments is not None
        if start != "call":
            self._check_may_run_again()
        if self._state is not None:
            self._state.forget_attempt(session.attempt.number)
        elif not session.observing:
            self._state = self._caller_state(arguments)
        if self._state is not None:
            self._state.open()
        if start != "call":
            self._put_back(None)
        recorder = Recorder(self._services)
        recorder.can_repair = self._can_run_again_unasked
        around = current_scope.get()
        host = around if isinstance(around, Host) else None
        call = functools.partial(function.target, *arguments.args, **arguments.kwargs)

        def find_tools() -> set[str]:
            return tools_in_sight([call, *function.code.locals_on_stack()])

        with session.lock:
            shared = Shared(recorder, host, self._state, self._model_errors, find_tools)
        return FunctionExecution(
            shared, call, function.name, function.code, is_async=function.is_async
        )

    def _caller_state(self, arguments: Arguments) -> CallerState:
        target, parameters = self._function.target, self._function.signature.parameters
        roots = [*arguments.args, *arguments.kwargs.values()]
        roots += [each.default for each in parameters.values()]
        for name, value in arguments.by_name(self._function.signature).items():
            if is_read_once(value):
                self._session.lose_repair(
                    f"its argument {name} can be read only once. Pass a list, a text or bytes"
                )
        named = list(references(inspect.unwrap(getattr(target, "__func__", target))))
        owner = getattr(target, "__self__", target)
        return CallerState(roots, owner, named, self._function.code, self._services)

    def _check_may_run_again(self) -> None:
        traces = (attempt.trace for attempt in self._session.run.attempts)
        for step in (step for trace in traces for step in trace.steps):
            rule = self._session.policy.node(step.path) if step.path else None
            if rule is not None and rule.effect in ("reversible", "irreversible"):
                raise Halt(
                    f"{step.node} is declared {rule.effect} as a node, and calling the function "
                    "again would repeat it. Put @effect on the part that acts."
                )

    def _can_run_again_unasked(self) -> bool:
        """A repeat is not stopped if the repair would have to ask a person about an earlier act."""
        return not any(
            entry.effect != "idempotent" and ("asked" in entry.detail or entry.kind == "node")
            for entry in self._services.ledger.standing()
        )

    # Rewinding

    def rewind(self, repair: Repair) -> None:
        failed = self._session.attempt
        self._end_attempt()
        kept = _kept(failed, repair)
        trace = failed.trace.branch(kept)
        reopened = _reopen_enclosing_calls(failed.trace, kept, trace)
        self._begin_attempt(repair, trace, kept, RewindPoint())
        for step in reopened:
            self._session.touch_step(step)

    def return_to(self, earlier: Attempt, repair: Repair) -> None:
        self._end_attempt()
        super().return_to(earlier, repair)
        self._put_back(earlier.number)

    # The caller's arguments

    def _end_attempt(self) -> None:
        if self._state is not None:
            self._state.end_attempt(self._session.attempt.number)

    def _put_back(self, attempt: int | None) -> None:
        if self._state is not None:
            with self._services.bridge.despite_cancellation():
                warnings = self._state.put_back(attempt)
            for warning in warnings:
                self._session.warn(warning)

    def commit(self) -> None:
        """The arguments are as the winning attempt left them."""

    def keep_turn(self) -> None:
        if (attempt := self._attempt_whose_effects_stand()) is not self._session.attempt:
            self._put_back(attempt.number)

    def drop_turn(self) -> None:
        self._put_back(None)

    def stand_by(self) -> None:
        if self._services.ledger.standing():
            self.keep_turn()
        else:
            self.drop_turn()

    def close(self, *, may_go_on: bool) -> None:
        if self._state is None or self._arguments is None:
            return
        self._state.close()
        if self._session.is_sealed:
            self._put_back(None)
        elif may_go_on:
            with self._services.bridge.despite_cancellation():
                self._state.leave()
            self._waiting.put(self._key, self._arguments, self._state)
        else:
            self._waiting.discard(self._key)


def _kept(failed: Attempt, repair: Repair) -> tuple[int, ...]:
    """The steps before the blamed ones, and those that ran beside them."""
    if repair.restart:
        return ()
    trace = failed.trace
    gone = {s.index for s in trace.steps if s.site.get("superseded") or not s.calls}
    # Nothing was wrong with the replies of a step that only met a passing fault.
    only_waits = is_wait(failed.failure, repair) or repair.rule == RESUMED
    for blamed in () if only_waits else (trace.steps[index] for index in repair.steps):
        retries_tool = any(may_pass(call.error) for call in blamed.tool_calls)
        if not (retries_tool and repair.is_redraw and not repair.changes):
            gone.add(blamed.index)
        for step in (blamed, *trace.enclosing(blamed)):
            later = (each for each in trace.steps[step.index :] if each.parent == step.parent)
            gone.update(each.index for each in later if each.turn != step.turn)
    for step in trace.steps:
        if step.parent in gone:
            gone.add(step.index)
    return tuple(step.index for step in trace.steps if step.index not in gone)


def _reopen_enclosing_calls(failed: Trace, kept: tuple[int, ...], branch: Trace) -> list[Step]:
    """A tool call cannot be answered whole once a step inside it is to run again."""
    position, reopened = {old: new for new, old in enumerate(kept)}, {}
    for step in failed.steps:
        inner = step
        while step.index not in position and inner.parent is not None:
            if inner.parent in position:
                outer = reopened[inner.parent] = branch.steps[position[inner.parent]]
                order = inner.site.get("inside")
                outer.tool_calls = [call for call in outer.tool_calls if call.order != order]
                outer.status = "stopped"
            inner = failed.steps[inner.parent]
    return list(reopened.values())
