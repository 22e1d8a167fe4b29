"""What the page's script shows of a step when it is chosen."""

from __future__ import annotations

from typing import Any

from recovery.masking.excerpts import Excerpts
from recovery.values import Error, ModelCall, Run, Step, ToolCall, Verdict


def details(run: Run, excerpts: Excerpts) -> list[Any]:
    """For each attempt its steps, and after them its result."""
    attempts: list[list[Any]] = []
    for attempt in run.attempts:
        trace = attempt.trace
        result = {
            "name": "Result",
            "checks": _checks(trace.checks, excerpts),
            "input": excerpts.of(trace.inputs),
            "output": excerpts.of(trace.output),
        }
        attempts.append([*(_step(step, excerpts) for step in trace.steps), result])
    return attempts


def step_name(step: Step) -> str:
    return "/".join(step.path) or step.node or "unrecorded"


def _step(step: Step, excerpts: Excerpts) -> dict[str, Any]:
    fields = {
        "name": step_name(step),
        "agent": step.agent,
        "ran_in": step.attempt,
        "seconds": round(step.seconds, 3),
        "error": _error(step.error, excerpts),
        "checks": _checks(step.checks, excerpts),
        "calls": [_call(call, excerpts) for call in step.calls],
        "reads": excerpts.of(step.reads),
        "goto": excerpts.of(step.goto),
    }
    states = {"input": excerpts.of(step.input), "output": excerpts.of(step.output)}
    return _filled(fields) | states


def _call(call: ModelCall | ToolCall, excerpts: Excerpts) -> dict[str, Any]:
    fields: dict[str, Any] = {"error": _error(call.error, excerpts)}
    if isinstance(call, ToolCall):
        fields |= {"tool": call.tool, "outcome": call.outcome, "effect": call.effect}
        values = {"arguments": excerpts.of(call.arguments), "result": excerpts.of(call.result)}
        return _filled(fields) | values
    fields |= {
        "model": call.model,
        "outcome": "replayed" if call.replayed else "ran",
        "prompt": excerpts.of(call.prompt),
        "standing": excerpts.of(call.standing_guidance),
        "guidance": excerpts.of(call.guidance),
        "reply": excerpts.of(call.reply),
        "requests": excerpts.of([_filled(dict(request)) for request in call.tool_requests]),
        "read": call.usage.input_tokens,
        "written": call.usage.output_tokens,
    }
    return _filled(fields)


def _error(error: Error | None, excerpts: Excerpts) -> Any:
    return error and excerpts.of(f"{error.type}: {error.message}\n\n{error.traceback}".strip())


def _checks(checks: list[Verdict], excerpts: Excerpts) -> Any:
    return excerpts.of([dict(verdict) for verdict in checks])


def _filled(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value}
