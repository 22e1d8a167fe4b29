"""A running function, as the wrappers around model and tool calls meet it."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from recovery.engines.function.step import FunctionStep, Shared
from recovery.engines.function.steps import Steps
from recovery.intercept.agents import Rewindable
from recovery.intercept.scope import ModelPlan, ProviderSide, Stop, ToolInvocation
from recovery.runtime.bridge import write_off_loop
from recovery.runtime.effect_spec import node_spec, tool_spec
from recovery.runtime.halt import Halt
from recovery.runtime.running_step import Host
from recovery.runtime.tool_recordings import play_back
from recovery.values import ModelCall, ToolCall
from recovery.values.plain import plain


class FunctionScope(Host):
    """Hands each call to its step. Threads and tasks of the function all share this one scope."""

    def __init__(self, shared: Shared, steps: Steps, name: str) -> None:
        self.recorder = shared.recorder
        self._shared, self._steps, self._name = shared, steps, name
        self._session = shared.recorder.session
        self._calling: dict[int, FunctionStep] = {}
        """By the id of each model call that is under way."""
        self.returned = False
        """The function has returned or raised."""
        self.has_result = False
        self.idle_since = self._session.hooks.clock()

    @property
    def run_token(self) -> object:
        return self._session

    @cached_property
    def standing_guidance(self) -> str | None:
        session = self._session
        return None if session.observing else session.policy.standing_guidance((self._name,))

    @property
    def is_busy(self) -> bool:
        return bool(self._calling) or any(step.tools_running for step in self._shared.open)

    def warn(self, message: str) -> None:
        self._session.warn(message)

    def track_value(self, value: object) -> None:
        if (state := self._shared.state) and not self.returned:
            with self._session.lock:
                state.add(value)

    def track(self, outside: Rewindable) -> None:
        if (state := self._shared.state) and not self.returned and state.must_look_at(outside):
            for first in state.to_write(outside, outside.read()):
                outside.write(first)
            state.save_marks()

    async def atrack(self, outside: Rewindable) -> None:
        if (state := self._shared.state) and not self.returned and state.must_look_at(outside):
            for first in state.to_write(outside, await _awaited(outside.read())):
                await _awaited(outside.write(first))
            await write_off_loop(state.save_marks)

    def _is_left_behind(self, acts: bool) -> bool:
        """Work that outlasts the function goes on as it would bare, unless its attempt failed."""
        if not self.returned or (not self.has_result and not self.recorder.closed):
            return False
        if self._session.observing or self.recorder.won:
            return True
        if not self.has_result or self.recorder.attempt.failure is not None:
            raise Stop("This attempt is over.")
        if acts:
            self._session.lose_repair("work that the function left running may have acted")
        return True

    @contextmanager
    def _finding_step(self) -> Iterator[None]:
        self.recorder.check_may_go_on()
        self.idle_since = self._session.hooks.clock()
        with self._session.lock:
            yield
        self._shared.announce()

    def _before_live_step(self, step: FunctionStep) -> None:
        session, path = self._session, step.step.path
        if session.policy.nodes and not session.observing:
            spec = node_spec(session, path)
            if spec.source == "declared" and spec.guarded:
                session.lose_repair(
                    f"{'/'.join(path)} is declared {spec.effect} as a node, and a function's own "
                    "code cannot be answered from the record. Put @effect on the part that acts"
                )
        if injector := session.hooks.injector:
            injector.node(session.run.id, step.step)

    # Model calls

    def plan_model_call(self, call: ModelCall, provider: ProviderSide | None = None) -> ModelPlan:
        if self._is_left_behind(acts=provider is not None):
            return ModelPlan()
        with self._finding_step():
            step = self._steps.for_model_call(call)
        if not step.step.model_calls:
            self._before_live_step(step)
        plan = step.plan_model_call(call, provider)
        self._calling[id(call)] = step
        return plan

    def finish_model_call(
        self, call: ModelCall, *, priced: bool = True, hosted: Sequence[ToolCall] = ()
    ) -> None:
        if step := self._step_of(call):
            step.finish_model_call(call, priced=priced, hosted=hosted)

    async def afinish_model_call(
        self, call: ModelCall, *, priced: bool = True, hosted: Sequence[ToolCall] = ()
    ) -> None:
        if step := self._step_of(call):
            await step.afinish_model_call(call, priced=priced, hosted=hosted)

    def _step_of(self, call: ModelCall) -> FunctionStep | None:
        step, self.idle_since = self._calling.pop(id(call), None), self._session.hooks.clock()
        if step is not None and self.recorder.closed:
            step.add_call(call)  # It still counts against the budget.
        return None if self._is_left_behind(acts=bool(call.tool_requests)) else step

    # Tool calls and acts

    def call_tool(self, invocation: ToolInvocation, run: Callable[[], Any]) -> Any:
        if self._is_left_behind(acts=self._may_act(invocation)):
            return run()
        with self._calling_tool(invocation) as (step, recorded):
            if recorded is not None:
                return play_back(recorded, invocation)
            return step.call_tool(invocation, run)

    async def acall_tool(
        self, invocation: ToolInvocation, run: Callable[[], Awaitable[Any]]
    ) -> Any:
        if self._is_left_behind(acts=self._may_act(invocation)):
            return await run()
        with self._calling_tool(invocation) as (step, recorded):
            if recorded is not None:
                return play_back(recorded, invocation)
            return await step.acall_tool(invocation, run)

    def _may_act(self, call: ToolInvocation) -> bool:
        return self.returned and tool_spec(self._session, call.name, call.declaration).acts

    @contextmanager
    def _calling_tool(
        self, invocation: ToolInvocation
    ) -> Iterator[tuple[FunctionStep, ToolCall | None]]:
        shared, arguments = self._shared, plain(invocation.arguments)
        with self._finding_step():
            step = self._steps.for_tool_call(invocation, arguments)
            if (recorded := step.take_recorded(invocation.name, arguments)) is None:
                self._steps.before_live_call(invocation)
            step.tools_running += 1
        after = shared.watch_tool() if recorded is None else None
        try:
            yield step, recorded
        except Exception as error:
            self.recorder.raised.append((error, step.step))
            raise
        except BaseException:
            step.stopped = True
            raise
        finally:
            if after is not None:
                after()
            self.idle_since = self._session.hooks.clock()
            with self._session.lock:
                step.tools_running -= 1
                shared.turn = max(shared.turn, step.step.turn)
                if step in shared.open and step.has_done_all and not step.stopped:
                    step.end()
            shared.announce()

    def before_act(self, what: str) -> None:
        if self._session.observing or self._is_left_behind(acts=True):
            return
        with self._finding_step():
            step = self._steps.for_act(what)
        try:
            if step is not None:
                step.before_act(what)
        except Stop:
            cause = self.recorder.cause
            if isinstance(cause, Halt) and cause.escalation and cause.escalation.effects:
                entry = self.recorder.services.ledger.entries[cause.escalation.effects[0]]
                if entry.kind == "node":
                    # No result can stand for the function's own code.
                    cause.escalation.choices.pop("happened", None)
            raise


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
