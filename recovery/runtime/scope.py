"""A running step, as the wrappers around model and tool calls meet it."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NoReturn

from recovery.detect.replies import Reply
from recovery.intercept.agents import current_agent
from recovery.intercept.scope import ModelPlan, ProviderSide, Read, ToolInvocation
from recovery.runtime import sealed
from recovery.runtime.active_changes import plan_for
from recovery.runtime.backoff import PacedCall
from recovery.runtime.bridge import write_off_loop
from recovery.runtime.effect_spec import EffectSpec
from recovery.runtime.halt import Halt
from recovery.runtime.own_acts import OwnActs
from recovery.runtime.own_reads import OwnReads
from recovery.runtime.provider_acts import ProviderActs
from recovery.runtime.recorder import Cause
from recovery.runtime.running_step import Host, RunningStep
from recovery.runtime.tool_guard import ToolCallGuard, enclosing_calls
from recovery.values import ModelCall, ToolCall
from recovery.values.plain import digest


class StepScope(RunningStep, Host):
    """A running step, with the ways in for its model calls and tool calls."""

    @cached_property
    def own_acts(self) -> OwnActs:
        return OwnActs(self)

    @cached_property
    def _own_reads(self) -> OwnReads:
        return OwnReads(self)

    def reading(self, request: Any) -> AbstractContextManager[Read]:
        with self.recorder.session.lock:
            return self._own_reads.reading(request)

    @cached_property
    def _provider_acts(self) -> dict[int, ProviderActs]:
        """By the order of their model calls."""
        return {}

    # Model calls

    def plan_model_call(self, call: ModelCall, provider: ProviderSide | None = None) -> ModelPlan:
        if self.outlived:
            return ModelPlan()
        return self._holding_unseen_calls(self._plan(call, provider), call)

    def _holding_unseen_calls(self, plan: ModelPlan, call: ModelCall) -> ModelPlan:
        """A bare function may run as soon as a stream names it, before we could stop it."""
        if self.recorder.session.observing:
            return plan
        must = partial(self.recorder.unseen.offers_unseen, self.step, call, current_agent.get())
        return replace(plan, must_see_calls_first=must)

    def _plan(self, call: ModelCall, provider: ProviderSide | None) -> ModelPlan:
        self.check_may_go_on()
        self.enlist()
        call.order, call.started_at = self.next_order(), time.time()
        plan = plan_for(self.changes, call.model) if self.changes else ModelPlan()
        call.guidance = plan.guidance
        if standing := self.standing_guidance:
            plan, call.standing_guidance = replace(plan, standing_guidance=standing), standing
            call.identity = digest([call.identity, standing])
        if playback := self.recorder.session.hooks.playback:
            with self.stopping_on_halt():
                return playback.model_call(self.step, call)
        if plan.model or plan.blocked_tools or plan.trim_to:
            call.identity = digest([call.identity, plan.model, plan.blocked_tools, plan.trim_to])
        with self.recorder.session.lock:
            for guard in enclosing_calls(self.recorder):
                guard.note(models=True)
                if current_agent.get() is not guard.agent:
                    guard.note(agents=True)
            recording = self.recorder.replay.take(self.step, call)
        acts = None
        if provider is not None and not self.recorder.session.observing:
            acts = self._provider_acts[call.order] = ProviderActs(self, call, provider)
        if recording is not None and (acts is None or acts.replay()):
            return replace(plan, recording=recording)
        self.check_may_go_on(paying=True)
        if acts is not None:
            acts.before_request()
        if backoff := self.recorder.session.backoff:
            plan = replace(plan, pacer=PacedCall(backoff, self.step, self._while_held))
        injector = self.recorder.session.hooks.injector
        if injector is None:
            return plan
        steps = [each.step for each in self.lineage()]
        return injector.model_call(self.recorder.session.run.id, steps, call, plan)

    def _while_held(self) -> None:
        self.check_may_go_on()
        # A step that stands in a queue has not hung.
        self.idle_since = self.recorder.session.hooks.clock()

    def finish_model_call(
        self, call: ModelCall, *, priced: bool = True, hosted: Sequence[ToolCall] = ()
    ) -> None:
        if self._note_model_call(call, priced, hosted):
            self.recorder.flush()

    async def afinish_model_call(
        self, call: ModelCall, *, priced: bool = True, hosted: Sequence[ToolCall] = ()
    ) -> None:
        if self._note_model_call(call, priced, hosted):
            await write_off_loop(self.recorder.flush)

    def _note_model_call(self, call: ModelCall, priced: bool, hosted: Sequence[ToolCall]) -> bool:
        """Whether to store it at once: a crash must forget neither an act nor a repair's cost."""
        if self.outlived:
            return False
        try:
            self._check_requests(call)
        finally:
            self.add_call(call)
            if acts := self._provider_acts.pop(call.order, None):
                acts.finish(hosted)
        blocked = {tool for change in self.changes for tool in change.blocked_tools}
        self.recorder.blocked_requests |= blocked & {each.name for each in call.tool_requests}
        paid_by_repair = self.recorder.session.repairing and not call.replayed
        limited = self.recorder.session.policy.budget.cost_usd is not None
        if paid_by_repair and limited and not priced:
            name = call.model or "the workflow's model"
            self.warn(f"No price is known for {name}, so budget.cost_usd is not enforced for it.")
        return paid_by_repair or acts is not None

    def _check_requests(self, call: ModelCall) -> None:
        if not call.tool_requests or self.recorder.session.observing or self.recorder.closed:
            return
        if self.recorder.session.is_sealed and (halt := sealed.unseen_act(self, call)):
            self._leave_unused(call, halt)
        if self.recorder.session.hooks.playback:
            return
        cut = self.recorder.watch.cut_call_in(Reply(self.step, call))
        if cut and self.recorder.unseen.may_run_unseen(self.step, call):
            self._leave_unused(call, cut)
        try:
            self.recorder.unseen.before_reply_is_used(self.step, call)
        except Halt as halt:
            self._leave_unused(call, halt)

    def _leave_unused(self, call: ModelCall, cause: Cause) -> NoReturn:
        self.step.site = {**self.step.site, "unused_reply": call.order}
        self.stop(cause)

    def before_act(self, what: str) -> None:
        if self.outlived or self.recorder.session.observing:
            return
        if self.recorder.session.is_sealed:
            sealed.refuse_act(self, what)
            return
        calls = enclosing_calls(self.recorder)
        if calls and calls[-1].scope is self and calls[-1].answers_for_acts:
            calls[-1].note(acted=True)
            return
        self.own_acts.before_act(what)
        if self.host is not None:
            self.host.before_act(what)

    # Tool calls

    def guard(self, invocation: ToolInvocation, node: EffectSpec | None) -> ToolCallGuard:
        return ToolCallGuard(self, invocation, node)

    def call_tool(
        self,
        invocation: ToolInvocation,
        run: Callable[[], Any],
        *,
        node: EffectSpec | None = None,
    ) -> Any:
        if self.outlived:
            return run()
        if self.recorder.session.hooks.playback:
            return recorded[0] if (recorded := sealed.play(self, invocation, node)) else run()
        if node is None and (injector := self.recorder.session.hooks.injector):
            invocation, run = injector.tool_call(self.recorder.session.run.id, invocation, run)
        guard = self.guard(invocation, node)
        guard.enter()
        if guard.replayed:
            return guard.replay()
        try:
            with guard.inside():
                host = guard.for_host()
                result = self.host.call_tool(host, run) if self.host and host else run()
        except BaseException as error:
            guard.fail(error)
            raise
        guard.succeed(result)
        return result

    async def acall_tool(
        self,
        invocation: ToolInvocation,
        run: Callable[[], Awaitable[Any]],
        *,
        node: EffectSpec | None = None,
    ) -> Any:
        if self.outlived:
            return await run()
        if self.recorder.session.hooks.playback:
            return recorded[0] if (recorded := sealed.play(self, invocation, node)) else await run()
        if node is None and (injector := self.recorder.session.hooks.injector):
            invocation, run = injector.tool_call(self.recorder.session.run.id, invocation, run)
        guard = self.guard(invocation, node)
        await guard.aenter()
        if guard.replayed:
            return guard.replay()
        try:
            with guard.inside():
                host = guard.for_host()
                result = await (self.host.acall_tool(host, run) if self.host and host else run())
        except BaseException as error:
            await guard.leave(guard.fail, error)
            raise
        await guard.leave(guard.succeed, result)
        return result
