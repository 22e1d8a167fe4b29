"""Makes a trace's model calls and tool calls of what a log says of them."""

from __future__ import annotations

from typing import Any

from recovery.logs.messages import LoggedMessage
from recovery.logs.parts import Result
from recovery.logs.results import reported_error
from recovery.values import Error, ModelCall, Step, ToolCall


def add_reply(step: Step, reply: LoggedMessage, **fields: Any) -> None:
    """Adds a model call to the step, after the tools that its provider ran for it."""
    results = {result.id: result for result in reply.hosted_results if result.id}
    unnamed = (result for result in reply.hosted_results if not result.id)
    for request in reply.hosted_requests:
        result = results.get(request.id or "") or next(unnamed, Result())
        add_tool_call(step, request.call.name, request.call.arguments, result)
    if reply.is_aside:
        return
    call = ModelCall(
        reply=reply.text,
        tool_requests=[request.call for request in reply.requests],
        finish_reason=reply.finish_reason,
        unlogged=reply.unlogged and not fields.get("error"),
        order=len(step.model_calls) + len(step.tool_calls),
        **fields,
    )
    step.model_calls.append(call)


def add_tool_call(
    step: Step, tool: str, arguments: Any, result: Result, error: Error | None = None
) -> ToolCall:
    order = len(step.model_calls) + len(step.tool_calls)
    call = ToolCall(tool=tool, arguments=arguments, error=error, order=order)
    set_result(call, result)
    step.tool_calls.append(call)
    return call


def set_result(call: ToolCall, result: Result) -> None:
    call.result = result.text
    call.error = call.error or reported_error(result.text or "", failed=result.failed)
    call.unlogged = result.text is None and call.error is None
