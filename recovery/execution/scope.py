"""A running step, as the wrappers around model and tool calls meet it."""

from __future__ import annotations

import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

from recovery.execution.bridge import off_loop
from recovery.execution.gate import Passage, enclosing_calls
from recovery.execution.recorder import Cause, Recorder
from recovery.execution.steering import plan_for
from recovery.execution.terms import Terms
from recovery.intercept.scope import ModelPlan, Stop, ToolInvocation
from recovery.values import Change, ModelCall, Step, ToolCall, digest

Writes = Sequence[tuple[str, Any]]


class StepScope:
    def __init__(
        self, recorder: Recorder, step: Step, parent: StepScope | None, host: StepScope | None
    ) -> None:
        self.recorder = recorder
        self.step = step
        self.parent = parent
        self.host = host
        """The step of another supervised run that this whole run is part of."""
        self.listed = False
        """Whether the step is in the trace. LangGraph's own steps join it only if they act."""
        self.stopped = False
        """`Stop` was raised in here, so the step is unfinished even if its node returns."""
        self.abandoned = False
        self.retrying = False
        self.send: Callable[[Writes], None] = lambda writes: None
        """Writes to the state on the step's behalf."""
        self.skip: Callable[[int, int], None] = lambda graphs, tasks: None
        """Tells LangGraph of subgraphs and tasks that a replayed call would have started."""
        self.running_inside = 0
        self.idle_since = recorder.session.hooks.clock()
        self._order = itertools.count()

    @cached_property
    def changes(self) -> list[Change]:
        return self.recorder.steering.changes(self.recorder.trace, self.step)

    def enlist(self) -> None:
        if not self.listed:
            self.listed = True
            self.recorder.begin_step(self.step)

    def lineage(self) -> list[StepScope]:
        return [self, *self.parent.lineage()] if self.parent else [self]

    @property
    def returned(self) -> bool:
        return self.step.status in ("ok", "error", "paused") and not self.abandoned

    @property
    def outlived(self) -> bool:
        """Background work that a step of a winning attempt left behind is not supervised."""
        return self.recorder.won and self.returned

    def check_may_go_on(self, *, paying: bool = False) -> None:
        try:
            if any(scope.abandoned for scope in self.lineage()):
                raise Stop("This step was given up.")
            self.recorder.check_may_go_on()
            if paying:
                self.recorder.check_budget()
        except Stop:
            self.mark_stopped()
            raise

    def stop(self, cause: Cause) -> NoReturn:
        self.mark_stopped()
        self.recorder.stop(cause)

    def mark_stopped(self) -> None:
        if not self.abandoned:
            for scope in self.lineage():
                scope.stopped = True

    def warn(self, message: str) -> None:
        self.recorder.session.warn(message)

    def next_order(self) -> int:
        return next(self._order)

    def add_call(self, call: ModelCall | ToolCall) -> None:
        recorder, step = self.recorder, self.step
        call.seconds = round(max(time.time() - call.started_at, 0.0), 6)
        with recorder.session.lock:
            if isinstance(call, ModelCall):
                # What a step pays for after it was given up still counts against the budget.
                recorder.attempt.usage += call.usage
            if recorder.closed:
                return
            if isinstance(call, ModelCall):
                step.model_calls.append(call)
            else:
                step.tool_calls.append(call)
            recorder.session.touch_step(step)
            recorder.notice(recorder.watch.after_call(recorder.trace, step, call))

    # Model calls

    def plan_model_call(self, call: ModelCall) -> ModelPlan:
        if self.outlived:
            return ModelPlan()
        self.check_may_go_on()
        self.enlist()
        call.order, call.started_at = self.next_order(), time.time()
        plan = plan_for(self.changes, call.model) if self.changes else ModelPlan()
        call.guidance = plan.guidance
        if plan.model or plan.blocked_tools or plan.trim_to:
            call.identity = digest([call.identity, plan.model, plan.blocked_tools, plan.trim_to])
        with self.recorder.session.lock:
            for passage in enclosing_calls(self.recorder):
                passage.note(models=True)
            recording = self.recorder.replay.take(self.step, call)
        if recording is not None:
            return replace(plan, recording=recording)
        self.check_may_go_on(paying=True)
        injector = self.recorder.session.hooks.injector
        return injector.model_call(self, call, plan) if injector else plan

    def finish_model_call(self, call: ModelCall, *, priced: bool = True) -> None:
        if self._note_model_call(call, priced):
            self.recorder.flush()

    async def afinish_model_call(self, call: ModelCall, *, priced: bool = True) -> None:
        if self._note_model_call(call, priced):
            await off_loop(self.recorder.flush)

    def _note_model_call(self, call: ModelCall, priced: bool) -> bool:
        """Whether to store it at once: a crash must not forget what a repair spent."""
        if self.outlived:
            return False
        self.add_call(call)
        blocked = {tool for change in self.changes for tool in change.blocked_tools}
        self.recorder.blocked_requests |= blocked & {each.name for each in call.tool_requests}
        paid_by_repair = self.recorder.attempt.number > 1 and not call.replayed
        limited = self.recorder.session.policy.budget.cost_usd is not None
        if paid_by_repair and limited and not priced:
            name = call.model or "the workflow's model"
            self.warn(f"No price is known for {name}, so budget.cost_usd is not enforced for it.")
        return paid_by_repair

    # Tool calls

    def call_tool(
        self,
        invocation: ToolInvocation,
        run: Callable[[], Any],
        *,
        node: Terms | None = None,
    ) -> Any:
        if self.outlived:
            return run()
        if node is None and (injector := self.recorder.session.hooks.injector):
            invocation, run = injector.tool_call(self, invocation, run)
        passage = Passage(self, invocation, node)
        passage.enter()
        if passage.replayed:
            return passage.replay()
        try:
            with passage.inside():
                host = passage.for_host()
                result = self.host.call_tool(host, run) if self.host and host else run()
        except BaseException as error:
            passage.fail(error)
            raise
        passage.succeed(result)
        return result

    async def acall_tool(
        self,
        invocation: ToolInvocation,
        run: Callable[[], Awaitable[Any]],
        *,
        node: Terms | None = None,
    ) -> Any:
        if self.outlived:
            return await run()
        if node is None and (injector := self.recorder.session.hooks.injector):
            invocation, run = injector.tool_call(self, invocation, run)
        passage = Passage(self, invocation, node)
        await passage.aenter()
        if passage.replayed:
            return passage.replay()
        try:
            with passage.inside():
                host = passage.for_host()
                result = await (self.host.acall_tool(host, run) if self.host and host else run())
        except BaseException as error:
            await passage.leave(passage.fail, error)
            raise
        await passage.leave(passage.succeed, result)
        return result
