"""The error, timeout or detector's finding that ended the attempt."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.attribution.evidence.clue import Clue
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.error_blame import (
    blame_code_error,
    blame_condition,
    blame_tool_error,
)
from recovery.attribution.evidence.signals.loop import is_runaway
from recovery.detect.errors import summary
from recovery.values import Error, ModelCall, Step, ToolCall
from recovery.values.text import quote

_MISTAKES = {
    **dict.fromkeys(("call_as_text", "missing_answer"), "malformed_call"),
    **dict.fromkeys(("cut_off", "refusal", "empty_reply", "error_as_answer"), "stopped_early"),
    **dict.fromkeys(("repetition", "out_of_steps"), "no_stopping_rule"),
    "repeated_error": "bad_arguments",
    "unknown_node": "wrong_routing",
    "false_success": "misread_result",
}
"""The kind of mistake behind each detector's finding."""


def raised(view: DataFlow) -> Iterator[Clue]:
    failure, step = view.failure, view.failed_step
    if step is None or failure.kind in ("loop", "swallowed_error") or is_runaway(view):
        return
    error = failure.error
    failed = [call for call in step.calls if call.error]
    call = failed[-1] if failed and failed[-1] is step.calls[-1] else None
    if failure.tool:
        call = next((c for c in step.tool_calls[::-1] if c.error and c.tool == failure.tool), call)
    if error and error.condition:
        yield blame_condition(step, error, call, 0.97)
    elif failure.kind == "timeout":
        yield Clue(step, 0.97, "timeout", "It did not finish in time.", (), failure.tool)
    elif failure.advice or failure.kind == "malformed_call":
        asked = [request for call in step.model_calls[-1:] for request in call.tool_requests]
        quotes = tuple(quote(f"{request.name}({request.arguments})") for request in asked[:2])
        mistake = _MISTAKES.get(failure.kind, failure.kind)
        quotes = quotes or (quote(view.texts(step).output),)
        yield Clue(step, 0.99, mistake, failure.message, quotes, failure.tool)
    elif tool_call := _tool_call(view, step, call):
        cause = tool_call.error or error or Error(type="Rejected", message=failure.message)
        yield from blame_tool_error(view, step, tool_call, cause, 0.9)
    elif isinstance(call, ModelCall) and call.error:
        reason = f"Its model call failed: {quote(summary(call.error))}"
        yield Clue(step, 0.8, "model_error", reason, (quote(summary(call.error)),))
    elif error:
        yield from blame_code_error(view, step, error, 0.9)
    else:
        reason = f"A detector named it: {quote(failure.message)}"
        yield Clue(step, 0.7, failure.kind, reason, (quote(view.texts(step).output),), failure.tool)


def _tool_call(view: DataFlow, step: Step, call: ModelCall | ToolCall | None) -> ToolCall | None:
    if isinstance(call, ToolCall):
        return call
    return next((c for c in step.tool_calls[::-1] if c.tool == view.failure.tool), None)
