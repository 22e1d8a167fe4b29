"""OpenTelemetry spans in the GenAI conventions: `Supervisor(graph, on_event=Spans())`.

A pause, an escalation or a cancellation ends all of a run's spans. Kept steps have no span in the
later attempt, replayed calls count no tokens, and a rubric's tokens are only in
`recovery.run.tokens`. Content is cut to about 8,000 characters a text and 24 items a list.
"""

from __future__ import annotations

import json
import threading
import time
from typing import Any

from recovery.errors import UsageError
from recovery.intercept.providers import split_model
from recovery.masking import mask, mask_data
from recovery.masking.excerpts import Excerpts
from recovery.values import Error, Event, Message, ModelCall, Run, Status, Step, ToolCall

try:
    from opentelemetry import trace
except ImportError as error:
    raise UsageError(
        "recovery.otel needs OpenTelemetry. Install this package with its extra `otel`."
    ) from error

__all__ = ["Spans"]

Attributes = dict[str, Any]

# The conventions' names for providers, where they differ from LiteLLM's.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "azure_ai": "azure.ai.inference",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "vertex_ai": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "watsonx": "ibm.watsonx.ai",
    "xai": "x_ai",
}


class Spans:
    """A listener that makes spans of runs, attempts, steps, calls and diagnoses.

    A run's span is a child of the span that is current where the run is called. One listener
    serves any number of runs at once.

    Args:
        tracer_provider: Default: the global one.
        content: Also record states, prompts, replies, arguments, results, guidance and the text
            of errors, masked and cut to size.
    """

    def __init__(
        self, tracer_provider: trace.TracerProvider | None = None, *, content: bool = False
    ) -> None:
        self._tracer = trace.get_tracer("recovery", tracer_provider=tracer_provider)
        self._content = content
        # By identity, since runs in two databases may have the same id.
        self._runs: dict[int, _RunSpans] = {}

    def __call__(self, event: Event) -> None:
        if (run := event.run) is None:
            return
        if event.type in ("run_started", "run_resumed"):
            resumed = event.type == "run_resumed"
            self._runs[id(run)] = _RunSpans(self._tracer, run, self._content, resumed)
        elif event.type in ("run_finished", "run_stopped"):
            if spans := self._runs.pop(id(run), None):
                spans.finish(event.status)
        elif spans := self._runs.get(id(run)):
            spans.handle(event)


class _RunSpans:
    """The open spans of one run, from its start or resumption to its next stop."""

    def __init__(self, tracer: trace.Tracer, run: Run, content: bool, resumed: bool) -> None:
        self._tracer = tracer
        self._run = run
        self._content = content
        self._lock = threading.Lock()
        self._finished = False
        self._steps: dict[int, tuple[Step, trace.Span]] = {}
        self._attempt: trace.Span | None = None
        self._diagnosis: trace.Span | None = None
        self._trace = run.attempts[-1].trace
        attributes = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": run.name,
            "gen_ai.conversation.id": run.thread_id,
            "recovery.run.id": run.id,
            "recovery.run.resumed": resumed,
            "input.value": self._json(run.attempts[0].trace.inputs),
        }
        self._span = self._start(f"invoke_workflow {run.name}", None, attributes)
        if run.attempts[-1].failure is None:
            self._begin_attempt()
        elif run.attempts[-1].diagnosis is None:
            self._diagnosis = self._start("diagnosis", self._span, {})

    def handle(self, event: Event) -> None:
        with self._lock:
            if self._finished:
                return
            if event.type == "step_started" and event.step:
                self._begin_step(event.step)
            elif event.type == "step_finished" and event.step:
                self._end_step(event.step.index)
            elif event.type == "failure":
                self._end_attempt(event)
                self._diagnosis = self._start("diagnosis", self._span, {})
            elif event.type == "diagnosis":
                self._end_diagnosis(event)
            elif event.type == "rewind":
                self._end_attempt()
                self._begin_attempt()
            else:
                said = {"recovery.message": event.message} if self._content else {}
                self._span.add_event(f"recovery.{event.type}", said)

    def finish(self, status: Status | None) -> None:
        with self._lock:
            self._finished, run = True, self._run
            try:
                self._end_attempt()
                self._end_diagnosis()
                attributes = {
                    "recovery.run.status": str(status or "stopped"),
                    "recovery.run.repairs": len(run.attempts) - 1,
                    # Not under gen_ai.usage, which backends add up over all spans.
                    "recovery.run.tokens": run.usage.tokens,
                    "recovery.run.cost_usd": run.usage.cost_usd,
                    "output.value": self._json(run.attempts[-1].trace.output),
                }
                self._span.set_attributes(_set(attributes))
                if status in (Status.FAILED, Status.ESCALATED):
                    self._fail(self._span, str(status), run.reason or "")
            finally:
                self._span.end()

    # Attempts and diagnoses

    def _begin_attempt(self) -> None:
        attempt = self._run.attempts[-1]
        attributes: Attributes = {
            "recovery.run.id": self._run.id,
            "recovery.attempt.number": attempt.number,
            "input.value": self._json(attempt.trace.inputs),
        }
        self._trace = attempt.trace
        if repair := attempt.repair:
            attributes |= {
                "recovery.repair.action": repair.action,
                "recovery.repair.rule": repair.rule,
                "recovery.repair.kept_steps": len(attempt.kept_from),
                "recovery.repair.guidance": self._text(repair.guidance),
            }
        self._attempt = self._start("attempt", self._span, attributes)

    def _end_attempt(self, event: Event | None = None) -> None:
        # Steps that were cancelled or left behind never say that they finished.
        for index in sorted(self._steps, reverse=True):
            self._end_step(index)
        span, self._attempt = self._attempt, None
        if span is None:
            return
        span.set_attributes(_set({"output.value": self._json(self._trace.output)}))
        if event and (failure := event.failure):
            attributes = {
                "recovery.failure.kind": failure.kind,
                "recovery.failure.step": failure.step,
            }
            span.set_attributes(_set(attributes))
            cause = failure.error or Error(type=failure.kind, message=failure.message)
            self._fail(span, cause.type, cause.message)
        span.end()

    def _end_diagnosis(self, event: Event | None = None) -> None:
        span, self._diagnosis = self._diagnosis, None
        if span is None:
            return
        if event and (diagnosis := event.diagnosis):
            attributes: Attributes = {
                "recovery.attempt.number": event.attempt,
                "recovery.diagnosis.method": diagnosis.method,
                "gen_ai.usage.input_tokens": diagnosis.usage.input_tokens or None,
                "gen_ai.usage.output_tokens": diagnosis.usage.output_tokens or None,
            }
            for suspect in diagnosis.suspects[:1]:
                attributes |= {
                    "recovery.suspect.step": suspect.step,
                    "recovery.suspect.agent": suspect.agent,
                    "recovery.suspect.category": str(suspect.category),
                    "recovery.suspect.confidence": suspect.confidence,
                    "recovery.suspect.reason": self._text(suspect.reason),
                }
            span.set_attributes(_set(attributes))
        span.end()

    # Steps and calls

    def _begin_step(self, step: Step) -> None:
        self._end_step(step.index)
        outer = self._steps.get(step.parent) if step.parent is not None else None
        # As LangChain's tracers write it: backends and `recovery diagnose` know a node by this.
        metadata = {
            "langgraph_node": step.node,
            "langgraph_step": step.turn,
            "langgraph_checkpoint_ns": step.lane,
        }
        attributes = {
            "gen_ai.agent.name": step.agent,
            "recovery.step.index": step.index,
            "metadata": json.dumps(metadata),
            "input.value": self._json(step.input),
        }
        parent = outer[1] if outer else self._attempt or self._span
        self._steps[step.index] = (step, self._start(step.node, parent, attributes))

    def _end_step(self, index: int) -> None:
        if index not in self._steps:
            return
        step, span = self._steps.pop(index)
        try:
            for call in step.calls:
                self._call(call, span)
            status = "stopped" if step.status == "running" else step.status
            attributes = {"recovery.step.status": status, "output.value": self._json(step.output)}
            span.set_attributes(_set(attributes))
            if step.error:
                self._fail(span, step.error.type, step.error.message)
        finally:
            span.end()

    def _call(self, call: ModelCall | ToolCall, parent: trace.Span) -> None:
        began = int(call.started_at * 1e9) or time.time_ns()
        if isinstance(call, ModelCall):
            name, kind, attributes = f"chat {call.model}", trace.SpanKind.CLIENT, self._chat(call)
        else:
            name, kind = f"execute_tool {call.tool}", trace.SpanKind.INTERNAL
            attributes = {
                "gen_ai.operation.name": "execute_tool",
                "gen_ai.tool.name": call.tool,
                "gen_ai.tool.call.arguments": self._json(call.arguments),
                "gen_ai.tool.call.result": None if call.error else self._result(call),
                "recovery.call.outcome": call.outcome,
                "recovery.call.effect": call.effect,
            }
        span = self._start(name, parent, attributes, kind=kind, start_time=began)
        if call.error:
            self._fail(span, call.error.type, call.error.message)
        span.end(began + int(call.seconds * 1e9))

    def _result(self, call: ToolCall) -> str | None:
        # Without the attribute, a reader could not tell a result of None from one not recorded.
        return self._json("null" if call.result is None else call.result)

    def _chat(self, call: ModelCall) -> Attributes:
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _provider(call),
            "gen_ai.conversation.id": self._run.thread_id,
            "gen_ai.request.model": call.model,
            "gen_ai.response.finish_reasons": [call.finish_reason] if call.finish_reason else None,
            "gen_ai.usage.input_tokens": call.usage.input_tokens,
            "gen_ai.usage.output_tokens": call.usage.output_tokens,
            "recovery.call.outcome": "replayed" if call.replayed else "ran",
            "recovery.call.guided": call.guidance is not None,
        }
        if not self._content:
            return attributes
        requests = [{"name": each.name, "arguments": each.arguments} for each in call.tool_requests]
        reply = {"role": "assistant", "content": call.reply, "tool_calls": requests}
        output = [{**_message(_excerpt(reply)), "finish_reason": call.finish_reason or "stop"}]
        tools = [{"type": "function", "name": name} for name in call.tools]
        return attributes | {
            "gen_ai.input.messages": _dumps([_message(each) for each in _excerpt(call.prompt)]),
            "gen_ai.output.messages": None if call.error else _dumps(output),
            "gen_ai.tool.definitions": _dumps(tools) if tools else None,
        }

    # Spans and their content

    def _start(
        self, name: str, parent: trace.Span | None, attributes: Attributes, **options: Any
    ) -> trace.Span:
        context = None if parent is None else trace.set_span_in_context(parent)
        name = _encodable(mask(name))
        return self._tracer.start_span(name, context, attributes=_set(attributes), **options)

    def _fail(self, span: trace.Span, kind: str, message: str) -> None:
        span.set_attribute("error.type", kind)
        span.set_status(trace.StatusCode.ERROR, self._text(message))

    def _text(self, text: str | None) -> str | None:
        return _encodable(_excerpt(text)) if self._content and text is not None else None

    def _json(self, value: Any) -> str | None:
        if not self._content or value is None:
            return None
        return self._text(value) if isinstance(value, str) else _dumps(_excerpt(value))


def _provider(call: ModelCall) -> str:
    """A client that reaches many providers is told which by the prefix of the model's name."""
    prefixed = call.model if call.provider in ("", "litellm") else f"{call.provider}/model"
    name = split_model(prefixed)[0] or call.provider or "unknown"
    return _PROVIDERS.get(name, name)


def _set(attributes: Attributes) -> Attributes:
    """The attributes that have a value. Content was masked as data; names are masked here."""
    return {
        key: _encodable(mask(value)) if key.endswith((".name", ".id", ".model")) else value
        for key, value in attributes.items()
        if value is not None
    }


def _excerpt(value: Any) -> Any:
    return mask_data(Excerpts(characters=8000, items=24).of(value))


def _dumps(data: Any) -> str:
    return _encodable(json.dumps(data, ensure_ascii=False, default=str))


def _encodable(text: str) -> str:
    """One lone surrogate would cost the exporter its whole batch."""
    return text.encode(errors="replace").decode()


def _message(message: Message | str) -> dict[str, Any]:
    """A message in the conventions' shape. A bare text says what an excerpt left out."""
    if not isinstance(message, dict):
        message = {"role": "system", "content": message}
    role, content = message.get("role"), message.get("content")
    parts: list[dict[str, Any]] = []
    if role == "tool":
        parts.append({"type": "tool_call_response", "response": content})
    elif content:
        for block in content if isinstance(content, list) else [content]:
            text = block.get("text") if isinstance(block, dict) else block
            parts.append(block if text is None else {"type": "text", "content": text})
    calls = (call for call in message.get("tool_calls", ()) if isinstance(call, dict))
    parts += [{"type": "tool_call", **call} for call in calls]
    return {"role": role, "parts": parts} | ({"name": message["name"]} if "name" in message else {})
