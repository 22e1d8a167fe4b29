"""One step of a function while it runs, live or answered from the record."""

from __future__ import annotations

import itertools
import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from recovery.engines.function.caller_state import CallerState
from recovery.engines.function.record import Record, entries_of, with_inner
from recovery.engines.function.requests import Requests, SeenTools
from recovery.intercept.agents import Agent
from recovery.intercept.scope import ModelPlan, ProviderSide, Stop, ToolInvocation
from recovery.runtime.bridge import current_worker, off_loop, write_off_loop
from recovery.runtime.effect_spec import EffectSpec
from recovery.runtime.node_checks import check_node, checks_for
from recovery.runtime.recorder import Recorder
from recovery.runtime.running_step import Host
from recovery.runtime.scope import StepScope
from recovery.runtime.tool_guard import ToolCallGuard, enclosing_calls
from recovery.values import ModelCall, Step, ToolCall, Usage

_MOST_UNLIKELY = 50


class Shared:
    """What the steps of one execution share."""

    def __init__(
        self,
        recorder: Recorder,
        host: Host | None,
        state: CallerState | None,
        model_errors: dict[str, Exception],
        find_tools: Callable[[], set[str]],
    ) -> None:
        self.recorder, self.host, self.state = recorder, host, state
        self.model_errors = model_errors
        """By task, what a step's model call raised. The function may have caught it."""
        self.tools = recorder.unseen = SeenTools(recorder.services, find_tools)
        self.record = Record(recorder)
        self.open: list[FunctionStep] = []
        self.unlikely: deque[Requests] = deque(maxlen=_MOST_UNLIKELY)
        """Those of the latest replies that asked for a call which is unlikely to be made."""
        self.turn = 0
        """The latest turn that has given the function something to go on with."""
        self.to_announce: list[tuple[Step, str]] = []
        """Steps, each with the status that it has taken."""

    def watch_tool(self) -> Callable[[], None]:
        return self.state.watch_tool() if self.state else lambda: None

    def announce(self) -> None:
        """Send the events that were held back while the session's lock was held."""
        session = self.recorder.session
        if not (self.to_announce or self.record.warnings):
            return
        with session.lock:
            steps, self.to_announce = self.to_announce, []
        for warning in self.record.warnings:
            session.warn(warning)
        for step, status in steps:
            path = "/".join(step.path)
            if status == "running":
                session.emit("step_started", path, step=step)
            else:
                session.emit("step_finished", f"{path} {status}", step=step)


class FunctionStep(StepScope):
    """A kept step stays as it is until something in it has to run, which wakes it."""

    def __init__(
        self, shared: Shared, step: Step, parent: FunctionStep | None, agent: Agent | None
    ) -> None:
        super().__init__(shared.recorder, step, parent, shared.host)
        self._shared, self._session = shared, shared.recorder.session
        self._ledger = shared.recorder.services.ledger
        self.agent = agent
        self.worker = current_worker()
        self.requests: Requests | None = None
        self.is_live = False
        self.is_calling = "request" in step.site
        """The function has yet to be given its model's reply."""
        self.tools_running = 0
        self._recorded: list[ToolCall] = []
        """The tool calls that can be answered, and that have not come again yet."""
        self._guards: dict[int, tuple[ToolCallGuard, int | None]] = {}
        self._after_unseen: Callable[[], None] | None = None
        self._began = self._session.hooks.clock()

    # Beginning and ending. Callers hold the session's lock.

    def begin(self) -> None:
        """As a new step, or in the place of one that has no reply to give."""
        self.is_live = True
        self.enlist()
        self._shared.open.append(self)
        self._shared.to_announce.append((self.step, "running"))

    def begin_again(self) -> None:
        """As a kept step. The calls that the record cannot answer go through the ledger."""
        step, record = self.step, self._shared.record
        record.reach(step)
        self.listed = True
        self._shared.open.append(self)
        self._order = itertools.count(max((call.order for call in step.calls), default=-1) + 1)
        calls = [call for call in step.tool_calls if not _ran_at_provider(call)]
        self._recorded = [call for call in calls if record.can_answer(step, call, self._ledger)]
        whole = with_inner(step, self._recorded)
        self._forget([call for call in calls if call.order not in whole])
        answered = entries_of(step, self._recorded)
        answered |= {i for id in answered for i in self._ledger.entries[id].detail.get("inner", ())}
        for entry in [self._ledger.entries[id] for id in step.site.get("entries", ())]:
            # What the provider did belongs to the model call.
            if entry.id not in answered and entry.stands and "at" not in entry.detail:
                self.wake()
                self._ledger.unclaim(entry)
        if step.status != "ok" and not any(call.error for call in step.model_calls):
            self.wake()

    def wake(self) -> None:
        if self.is_live:
            return
        step, number = self.step, self._session.attempt.number
        if step.attempt < number:
            free = {"replayed": True, "usage": Usage()}
            step.model_calls = [call.model_copy(update=free) for call in step.model_calls]
        step.tool_calls, step.checks, step.site = step.tool_calls[:], [], dict(step.site)
        step.status, step.error, step.kept, step.attempt = "running", None, False, number
        self.is_live = True
        self._session.touch_step(step)
        self._shared.to_announce.append((step, "running"))

    def _forget(self, calls: Sequence[ToolCall]) -> None:
        """Take recorded calls off the step, and leave their effects for later calls to claim."""
        if not calls:
            return
        self.wake()
        step, orders = self.step, with_inner(self.step, calls)
        for id in entries_of(step, calls).intersection(step.site.get("entries", ())):
            self._ledger.unclaim(self._ledger.entries[id])
        step.tool_calls = [call for call in step.tool_calls if call.order not in orders]
        self._recorded = [call for call in self._recorded if call.order not in orders]

    def end(
        self, error: BaseException | None = None, *, cut_by: BaseException | None = None
    ) -> None:
        """`error` is this step's own. `cut_by` has ended the function somewhere else."""
        shared, step = self._shared, self.step
        if self not in shared.open:
            return
        shared.open.remove(self)
        if cut_by is None and error is None:
            self._forget(self._recorded)
        if self.requests is not None:
            self.requests.end(error or cut_by)
        if self._after_unseen is not None:
            self._after_unseen()
        if "own_acts" in vars(self):
            self.own_acts.end_try(error)
        if not self.is_live:
            return
        is_cut = self.stopped or (cut_by is not None and (self.tools_running or not step.calls))
        step.status = "error" if isinstance(error, Exception) else "stopped" if is_cut else "ok"
        step.seconds = self._session.hooks.clock() - self._began
        self.recorder.end_step(step, error)
        shared.to_announce.append((step, step.status))

    @property
    def has_done_all(self) -> bool:
        """A tool's error keeps the step open, until it shows whether the function caught it."""
        waits = self.tools_running or (self.requests is not None and self.requests.open)
        return not waits and not any(call.error for call in self.step.tool_calls)

    # Its model call

    def plan_model_call(self, call: ModelCall, provider: ProviderSide | None = None) -> ModelPlan:
        if not self.step.model_calls:
            return super().plan_model_call(call, provider)
        [old] = self.step.model_calls
        error = self._shared.model_errors.get(self.step.site["task"]) if old.error else None
        plan = ModelPlan(guidance=old.guidance, recording=old.recording, error=error)
        return self._holding_unseen_calls(plan, call)

    def finish_model_call(
        self, call: ModelCall, *, priced: bool = True, hosted: Sequence[ToolCall] = ()
    ) -> None:
        self._use_reply(self._take_reply(call, priced, hosted))

    async def afinish_model_call(
        self, call: ModelCall, *, priced: bool = True, hosted: Sequence[ToolCall] = ()
    ) -> None:
        asks = self._take_reply(call, priced, hosted)
        if self._session.hooks.node_checks or (asks and self._session.attempt.number > 1):
            await off_loop(self._use_reply, asks)
        elif self.is_live:
            await write_off_loop(self._use_reply, asks)
        else:
            self._use_reply(asks)

    def _take_reply(self, call: ModelCall, priced: bool, hosted: Sequence[ToolCall]) -> list[Any]:
        """Put the call on the trace. Returns its requests that may act out of our sight."""
        shared, step = self._shared, self.step
        if not step.model_calls:
            step.output = None if call.tool_requests else call.reply or None
            self._note_model_call(call, priced, hosted)
        raised = sys.exception()
        with self._session.lock:
            shared.turn = max(shared.turn, step.turn)
            if self not in shared.open:
                if call.tool_requests and not self._session.observing:
                    raise Stop("This attempt is over.")
                return []
            if call.error is not None:
                error = raised if isinstance(raised, Exception) else None
                if error is not None:
                    shared.model_errors[step.site["task"]] = error
                self.end(error)
                return []
            self.requests = Requests(self, call, self.agent)
            if self.requests.unlikely:
                shared.unlikely.append(self.requests)
            recorded = {each.tool for each in self._recorded}
            if asks := self.requests.unseen(shared.tools, recorded):
                self.wake()
            return asks

    def _use_reply(self, asks: list[Any]) -> None:
        """Blocks. The reply is stored, and so is what it sets off, before the function has it."""
        shared, step = self._shared, self.step
        if self.requests is not None and not self.requests.open and self in shared.open:
            if self.is_live and (checks := checks_for(self._session.hooks.node_checks, step.path)):
                call = step.model_calls[0]
                answers = [request.arguments for request in call.tool_requests]
                check_node(self, answers[0] if answers else call.reply, checks)
            with self._session.lock:
                self.end()
        if asks and self.requests is not None:
            self.requests.admit(asks)
            self._after_unseen = shared.watch_tool()
        elif self.is_live:
            self.recorder.store()
        self.is_calling = False
        shared.announce()

    # Its tool calls

    def take_recorded(self, tool: str, arguments: Any) -> ToolCall | None:
        """The recorded call that answers this one. Callers hold the session's lock."""
        named = [call for call in self._recorded if call.tool == tool]
        same = [call for call in named if call.arguments == arguments]
        if not same:
            self._forget(named)
            self.wake()
            return None
        found = min(same, key=lambda call: call.order)
        orders = with_inner(self.step, [found])
        self._recorded = [call for call in self._recorded if call.order not in orders]
        self._shared.record.pass_over(self.step, found)
        return found

    def guard(self, invocation: ToolInvocation, node: EffectSpec | None) -> ToolCallGuard:
        guard = super().guard(invocation, node)
        outer = [each.call.order for each in enclosing_calls(self.recorder) if each.scope is self]
        self._guards[guard.call.order] = guard, outer[-1] if outer else None
        return guard

    def add_call(self, call: ModelCall | ToolCall) -> None:
        guard, outer = self._guards.pop(call.order, (None, None))
        with self._session.lock:
            if guard is not None and (guard.entry is not None or outer is not None):
                made = {str(call.order): [guard.entry.id if guard.entry else None, outer]}
                site = self.step.site
                self.step.site = {**site, "calls": {**site.get("calls", {}), **made}}
            super().add_call(call)


def _ran_at_provider(call: ToolCall) -> bool:
    """Such a call is part of the model's reply, and has no recording of its own."""
    return call.recording is None and call.outcome in ("ran", "replayed")
