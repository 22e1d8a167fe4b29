"""Turns a tree of spans into a trace.

A LangGraph node is one step that holds its model and tool calls, as in a supervised run.
Elsewhere each model call, tool call and other span with content is a step. The one span that
wraps the whole run is none: it gives the trace its input and output.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from recovery.logs import payloads
from recovery.logs.calls import add_reply, add_tool_call, set_result
from recovery.logs.files import decoded, label, no_content
from recovery.logs.importer import LoggedTrace
from recovery.logs.parts import Request, Result
from recovery.logs.pending import Pending
from recovery.logs.spans import Span
from recovery.logs.tidying import missing_parents, missing_times, tidied
from recovery.values import Step, ToolCall, Verdict

# ADK names an agent's span `agent_run [NAME]`, and the conventions `invoke_agent NAME`.
_AGENT_SPAN = re.compile(r"(?:agent_run|invoke_agent) \[?(.+?)\]?")
# The nodes inside LangGraph's prebuilt agents, which say nothing of whose they are.
_AGENT_PARTS = ("agent", "model", "tools")


@dataclass(frozen=True)
class _Scope:
    """What a span inherits from those around it."""

    step: Step | None = None
    task: tuple[Any, ...] | None = None
    """Identifies the LangGraph task that `step` is."""
    agent: str = ""


def span_trace(
    spans: Iterable[Span],
    *,
    source: str,
    inputs: Any = None,
    output: Any = None,
    warnings: Sequence[str] = (),
    may_have_caller: bool = False,
) -> LoggedTrace:
    """`may_have_caller` says that the outermost span's parent can be in another service's log."""
    ordered = tidied(spans)
    wrapper = _wrapper(ordered)
    builder = _StepBuilder(wrapper)
    for span, parent in ordered:
        builder.add(span, parent)
    steps = builder.steps
    if not steps:
        raise no_content()
    _route(steps, builder.returned)
    warnings = warnings or missing_parents(ordered, may_have_caller=may_have_caller)
    trace = LoggedTrace(steps=steps, source=source, warnings=[*warnings, *missing_times(ordered)])
    if wrapper:
        inputs, output = inputs or wrapper.input, output or wrapper.output
        if error := wrapper.error:
            trace.checks = [Verdict(False, f"{error.type}: {error.message}", check=wrapper.name)]
    trace.inputs = payloads.simplified(decoded(inputs)) or _task(steps)
    trace.output = payloads.simplified(decoded(output)) or steps[-1].output
    return trace


class _StepBuilder:
    """Makes steps of spans, which are added in the order in which they ran."""

    def __init__(self, wrapper: Span | None) -> None:
        self.steps: list[Step] = []
        self.returned: list[tuple[Step, Any]] = []
        """What the plain spans inside each node returned; a router's answer is among them."""
        self._wrapper = wrapper
        self._scopes: dict[Span | None, _Scope] = {None: _Scope()}
        self._visits: Counter[str] = Counter()
        self._unanswered: Pending[tuple[Step, Request]] = Pending()
        self._unlogged: Pending[tuple[Step, ToolCall]] = Pending()

    def add(self, span: Span, parent: Span | None) -> None:
        scope = self._scopes[parent]
        scope = replace(scope, agent=_agent(span) or scope.agent)
        task = _task_of(span)
        if span.kind == "model":
            self._model_call(span, scope)
        elif span.kind == "tool":
            scope = replace(scope, step=self._tool_call(span, scope))
        elif task and task != scope.task:
            scope = replace(scope, step=self._node(span, scope), task=task)
        elif scope.task and scope.step:
            self.returned.append((scope.step, payloads.unwrapped(span.output)))
        elif self._stands_alone(span):
            step = self._step(span, span.name, scope)
            step.input, step.output = map(payloads.simplified, (span.input, span.output))
            scope = replace(scope, step=step)
        self._scopes[span] = scope

    def _stands_alone(self, span: Span) -> bool:
        if span is self._wrapper:
            return False
        # LangGraph.js traces how it writes the graph's input to its channels.
        at_start = "__start__" in (span.name, span.metadata.get("langgraph_node"))
        return (span.has_content and not at_start) or span.error is not None

    def _step(self, span: Span, node: str, scope: _Scope) -> Step:
        node = node or span.kind
        path = (*scope.step.path, node) if scope.step else (node,)
        lane = "/".join(path)
        step = Step(
            index=len(self.steps),
            node=node,
            path=path,
            agent=scope.agent or node,
            parent=scope.step.index if scope.step else None,
            lane=lane,
            visit=self._visits[lane],
            turn=len(self.steps),
            status="error" if span.error else "ok",
            error=span.error,
            seconds=max(round(span.end - span.start, 6), 0.0) if span.start else 0.0,
        )
        self._visits[lane] += 1
        self.steps.append(step)
        return step

    def _node(self, span: Span, scope: _Scope) -> Step:
        step = self._step(span, span.name, scope)
        if not scope.agent and scope.step and span.name in _AGENT_PARTS:
            step.agent = scope.step.agent
        step.turn = int(payloads.number(span.metadata.get("langgraph_step")))
        update, step.goto = payloads.read_update(span.output)
        step.input, step.output = map(payloads.simplified, (span.input, update))
        return step

    def _model_call(self, span: Span, scope: _Scope) -> None:
        prompt = span.prompt or payloads.read_prompt(span.input)
        reply = span.reply or payloads.read_reply(span.output)
        reply.finish_reason = reply.finish_reason or span.finish_reason
        for message in prompt:
            for result in message.results:
                self._result_in_prompt(result)
        step = scope.step if scope.task else None
        if step is None:
            step = self._step(span, span.name or span.model, scope)
            step.output = reply.text
        add_reply(
            step,
            reply,
            model=span.model,
            prompt=[message.plain() for message in prompt],
            tools=span.tools,
            error=span.error,
            usage=span.usage,
        )
        for request in reply.requests:
            keys = [("tool", request.call.name)]
            if request.id:
                # Some models number their calls anew in each reply, and the latest one counts.
                self._unanswered.take(("id", request.id))
                keys.append(("id", request.id))
            self._unanswered.add((step, request), keys)

    def _tool_call(self, span: Span, scope: _Scope) -> Step:
        result = span.result or payloads.read_result(span.output)
        tool, call_id = span.tool or result.tool or span.name, span.call_id or result.id
        asked = self._unanswered.take(("id", call_id)) or self._unanswered.take(("tool", tool))
        request = asked[1].call if asked else None
        tool = tool or (request.name if request else "tool")
        # Some tracers keep only a single argument's value, or the arguments' repr.
        arguments = (
            request.arguments if request and not isinstance(span.input, dict) else span.input
        )
        step = scope.step if scope.task else None
        if step is None:
            step = self._step(span, tool, scope)
            step.input, step.output = span.input, result.text
        call = add_tool_call(step, tool, arguments, result, span.error)
        if call.unlogged and (call_id := call_id or (asked[1].id if asked else None)):
            self._unlogged.add((step, call), [call_id])
        return step

    def _result_in_prompt(self, result: Result) -> None:
        """Where a tool has no span, or its span no content, its result shows in the next prompt."""
        if asked := self._unanswered.take(("id", result.id)):
            step, request = asked
            add_tool_call(step, request.call.name, request.call.arguments, result)
        elif traced := self._unlogged.take(result.id):
            step, call = traced
            set_result(call, result)
            step.output = result.text if step.output is None else step.output


def _wrapper(ordered: list[tuple[Span, Span | None]]) -> Span | None:
    roots = [span for span, parent in ordered if parent is None]
    if len(roots) != 1 or roots[0].kind in ("model", "tool") or _task_of(roots[0]):
        return None
    return roots[0] if any(span.has_content for span, parent in ordered if parent) else None


def _agent(span: Span) -> str:
    named = span.agent or label(span.metadata.get("lc_agent_name"))
    # OpenInference calls any LangChain run an agent if its name holds the word.
    by_kind = span.kind == "agent" and "langgraph_node" not in span.metadata
    titled = _AGENT_SPAN.fullmatch(span.name)
    return named or (titled[1] if titled else span.name if by_kind else "")


def _task_of(span: Span) -> tuple[Any, ...] | None:
    if (
        not span.name
        or span.name == "__start__"
        or span.name != span.metadata.get("langgraph_node")
    ):
        return None
    return span.name, *map(span.metadata.get, ("langgraph_step", "langgraph_checkpoint_ns"))


def _route(steps: list[Step], returned: list[tuple[Step, Any]]) -> None:
    nodes = {step.node for step in steps}
    for step, value in returned:
        if isinstance(value, str) and value in nodes and not step.goto:
            step.goto = (value,)


def _task(steps: list[Step]) -> Any:
    prompts = (call.prompt for step in steps for call in step.model_calls)
    asked = (message["content"] for message in next(prompts, []) if message["role"] == "user")
    return next(asked, None) or steps[0].input
