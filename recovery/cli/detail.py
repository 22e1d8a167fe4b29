"""One attempt or one step, with nothing left out."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from recovery.cli.output import printable, safe
from recovery.cli.render import Fact, attempt_view, counted, facts, step_path, usage_text
from recovery.masking import mask_data
from recovery.values import Attempt, Error, ModelCall, Run, Step, ToolCall


def attempt_detail(run: Run, attempt: Attempt) -> Group:
    steps = [(f"step {step.index}", _step_line(step)) for step in attempt.trace.steps]
    parts: list[RenderableType] = [attempt_view(run, attempt, full=True)]
    if attempt.failure and attempt.failure.error:
        parts.append(facts(_error(attempt.failure.error)))
    used = ("used", Text(usage_text(attempt.usage)))
    return Group(*parts, facts([used]), Text("\nSteps", "bold"), facts(steps))


def step_detail(step: Step) -> Group:
    parts: list[RenderableType] = [
        safe(f"Step {step.index}: {step_path(step)}", "bold"),
        facts(_step_facts(step)),
    ]
    for call in step.calls:
        if isinstance(call, ModelCall):
            parts += [safe(f"\nModel call: {call.model}", "bold"), facts(_model_call(call))]
        else:
            parts += [safe(f"\nTool call: {call.tool}", "bold"), facts(_tool_call(call))]
    return Group(*parts)


def _step_line(step: Step) -> Text:
    notes: list[str] = ["kept" if step.kept else step.status]
    if step.model_calls:
        notes.append(counted(len(step.model_calls), "model call"))
    notes += dict.fromkeys(call.tool for call in step.tool_calls)
    line = Text.assemble(safe(step_path(step)), safe(f" ({', '.join(notes)})", "dim"))
    if step.error:
        return line + safe(f" {step.error.type}: {printable(step.error.message, 120)}", "red")
    return line if step.output is None else line + safe(f" {printable(step.output, 120)}")


def _step_facts(step: Step) -> Iterator[Fact]:
    yield "agent", safe(step.agent or step.node)
    notes = [step.status, f"ran in attempt {step.attempt}", f"{step.seconds:.2f} s"]
    notes += ["kept"] * step.kept + ["from the node cache"] * step.cached
    yield "status", Text(", ".join(notes))
    if step.parent is not None:
        yield "inside", Text(f"step {step.parent}")
    if step.reads:
        yield "read", safe(", ".join(step.reads))
    yield "input", _data(step.input)
    yield "output", _data(step.output)
    if step.goto:
        yield "went to", safe(", ".join(step.goto))
    for check in step.checks:
        yield "passed" if check.passed else "failed", safe(f"{check.check} {check.message}")
    yield from _error(step.error)


def _model_call(call: ModelCall) -> Iterator[Fact]:
    for message in call.prompt:
        yield printable(message.get("role", "message"), 10), _data(message.get("content"))
        if message.get("tool_calls"):
            yield "", safe(message["tool_calls"])
    if call.standing_guidance:
        yield "standing", safe(call.standing_guidance, "cyan")
    if call.guidance:
        yield "guidance", safe(call.guidance, "cyan")
    if call.tools:
        yield "tools", safe(", ".join(call.tools))
    yield "reply", safe(call.reply)
    for request in call.tool_requests:
        yield "asked for", safe(f"{request.name} {printable(request.arguments)}")
        if request.error:
            yield "malformed", safe(request.error, "red")
    yield from _error(call.error)
    yield "used", Text("answered from the record" if call.replayed else usage_text(call.usage))


def _tool_call(call: ToolCall) -> Iterator[Fact]:
    yield "arguments", _data(call.arguments)
    yield "outcome", Text(f"{call.outcome}; effect {call.effect or 'not declared'}")
    yield "result", _data(call.result)
    yield from _error(call.error)


def _error(error: Error | None) -> Iterator[Fact]:
    if error:
        yield "error", safe(f"{error.type}: {error.message}", "red")
        if error.traceback:
            yield "", safe(error.traceback.rstrip(), "dim")


def _data(value: Any) -> Text:
    if isinstance(value, str):
        return safe(value)
    return safe(json.dumps(mask_data(value), indent=2, ensure_ascii=False))
