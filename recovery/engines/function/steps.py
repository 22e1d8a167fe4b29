"""Finds the step that each call of a running function belongs to: a kept, an open or a new one."""

from __future__ import annotations

from typing import Any

from recovery.engines.function.callers import Caller, UserCode, graph_node
from recovery.engines.function.lanes import Lanes, origin_of
from recovery.engines.function.step import FunctionStep, Shared
from recovery.intercept.agents import Agent, current_agent
from recovery.intercept.scope import ToolInvocation
from recovery.runtime.bridge import current_worker
from recovery.runtime.effect_spec import node_spec, tool_spec
from recovery.runtime.tool_guard import ToolCallGuard, enclosing_calls
from recovery.values import ModelCall, Step


class Steps:
    """The steps of one execution. Callers hold the session's lock."""

    def __init__(self, shared: Shared, name: str, code: UserCode) -> None:
        self._shared, self._name, self._code = shared, name, code
        self._recorder, self._record = shared.recorder, shared.record
        self._session = shared.recorder.session
        self._lanes = Lanes()
        self._outer_node = graph_node()
        self.latest: FunctionStep | None = None
        self.coroutine: Any = None

    def close(self) -> None:
        """Lanes hold the function's frames, and so its local variables."""
        self._lanes = Lanes()

    def _enclosing(self) -> tuple[FunctionStep, ToolCallGuard] | None:
        calls = enclosing_calls(self._recorder)
        scope = calls[-1].scope if calls else None
        return (scope, calls[-1]) if isinstance(scope, FunctionStep) else None

    def for_model_call(self, call: ModelCall) -> FunctionStep:
        record, agent, around = self._record, current_agent.get(), self._enclosing()
        parent = around[0] if around else None
        if around and agent is not None and agent.name == around[0].step.agent:
            agent = None  # The tool's own code is calling a model.
        caller = None if agent else self._code.caller(self.coroutine)
        node = agent.name if agent else self._node(caller, around[1].name if around else None)
        base = f"{around[0].step.lane}/{around[1].name}/{node}" if around else node
        origin = origin_of(caller, call.prompt)

        old = record.take_model_step(call)
        continued = self._lanes.continued_by(base, call.prompt)
        if old is None and record.unreached and continued in (None, *record.lanes()):
            record.give_up("asked its model something else")
        if old is not None and (record.is_kept(old) or not self._lanes.is_calling(old.lane)):
            lane = old.lane
        else:
            lane = continued or self._lanes.choose(base, origin, record.lanes())
        self._leave_steps(lane, call, is_new=not continued)
        for requests in self._shared.unlikely:
            if requests.unlikely:
                requests.read_unlikely_results(call.prompt, self._shared.tools)

        if old is not None and record.is_kept(old) and self._has_reply(old):
            scope = FunctionStep(self._shared, old, parent, agent)
            scope.begin_again()
        else:
            scope = self._begin(node, lane, old, agent, request=call.identity)
        if around:
            # A tool that runs an agent runs again, and the calls inside it are treated one by one.
            around[1].note_among("steps" if agent else "model_steps", scope.step.site["task"])
        self._lanes.enter(scope.step, base, origin, call.prompt)
        self.latest = scope
        return scope

    def _node(self, caller: Caller | None, tool: str | None) -> str:
        node = graph_node()
        if node is not None and node != self._outer_node:
            return node
        name = caller.name if caller else self._name
        return tool if tool and name == self._name else name

    def _has_reply(self, step: Step) -> bool:
        [call] = step.model_calls
        if call.error is None:
            return call.recording is not None
        return step.turn < self._record.frontier and step.site["task"] in self._shared.model_errors

    def _leave_steps(self, lane: str, call: ModelCall | None, *, is_new: bool = False) -> None:
        """End the steps that the function has moved on from.

        A prompt shows the results of its own lane, or if it `is_new`, of one that handed over.
        """
        for scope in self._shared.open[:]:
            step, requests = scope.step, scope.requests
            if scope.tools_running or scope.is_calling or not (step.calls or "act" in step.site):
                continue
            is_shown = (
                call
                and (is_new or step.lane == lane)
                and requests
                and requests.read_results(call.prompt)
            )
            if is_shown or step.lane == lane or not (requests and requests.open):
                scope.end()

    def for_tool_call(self, invocation: ToolInvocation, arguments: Any) -> FunctionStep:
        name, around = invocation.name, self._enclosing()
        self._shared.tools.names.add(name)
        # An agent inside a tool asks for tools of its own.
        inside = around[0] if around else None

        def is_helper_of(asked: str) -> bool:
            reads = tool_spec(self._session, name, invocation.declaration).effect == "none"
            return reads or asked in self._code.caller(self.coroutine).functions

        # Parallel conversations may ask for the very same call, and each then makes its own.
        fits = [
            ((found[0], scope.worker == current_worker(), -scope.step.index), scope, found[1])
            for scope in self._shared.open
            if scope.requests and scope.parent is inside
            if (found := scope.requests.find(name, arguments, is_helper_of))
        ]
        if fits:
            _, scope, ask = max(fits, key=lambda fit: fit[0])
            assert scope.requests is not None
            scope.requests.seen(ask)
        elif inside is not None:
            return inside
        else:
            self._leave_steps("", None)
            old = self._record.take_tool_step(name, arguments)
            if old is not None and self._record.is_kept(old):
                scope = FunctionStep(self._shared, old, None, None)
                scope.begin_again()
            else:
                scope = self._begin(name, name, old, current_agent.get())
        self.latest = scope
        return scope

    def before_live_call(self, invocation: ToolInvocation) -> None:
        """The act of a kept step that never comes must not pass for another call's."""
        record, ledger = self._record, self._recorder.services.ledger
        if record.unreached and record.holds_act_of(invocation.name, ledger):
            record.give_up(f"called {invocation.name} out of turn")

    def for_act(self, what: str) -> FunctionStep | None:
        """The step that answers for an act. None if the policy vouches for it."""
        if around := self._enclosing():
            return around[0]
        caller, session = self._code.caller(self.coroutine), self._session
        # A replay or a trial may not repeat even what is harmless to repeat.
        harmless = ("none",) if session.is_sealed else ("none", "idempotent")
        specs = [tool_spec(session, name) for name in caller.functions]
        specs += [node_spec(session, (name,)) for name in caller.functions]
        specs = [spec for spec in specs if spec.source == "declared"]
        if any(spec.effect in harmless for spec in (*specs, node_spec(session, (caller.name,)))):
            return None
        latest = self.latest
        if latest and latest in self._shared.open and latest.step.site.get("act") == what:
            return latest
        self._leave_steps("", None)
        scope = self.latest = self._begin(caller.name, f"{caller.name}/act", None, None, act=what)
        scope.step.input = {"act": what}
        self._shared.turn = scope.step.turn
        return scope

    def _begin(
        self, node: str, lane: str, old: Step | None, agent: Agent | None, **site: Any
    ) -> FunctionStep:
        """`old` made the same call before. Steps that ran side by side then still do."""
        shared, recorder, around = self._shared, self._recorder, self._enclosing()
        parent = around[0] if around else None
        if around:
            site["inside"] = around[1].call.order
        if old is not None and self._record.is_kept(old):
            self._record.reach(old)
            site["task"] = old.site["task"]
        else:
            site["task"] = f"{lane}#{recorder.visits(lane)}"
            while recorder.recorded(site["task"]):
                site["task"] += "+"
        step = Step(
            index=-1,
            node=node,
            path=(*parent.step.path, node) if parent else (node,),
            agent=agent.name if agent else node,
            parent=parent.step.index if parent else None,
            lane=lane,
            turn=old.turn if old is not None and old.turn >= shared.turn else shared.turn + 1,
            status="running",
            attempt=recorder.attempt.number,
            site=site,
        )
        scope = FunctionStep(shared, step, parent, agent)
        scope.begin()
        return scope
