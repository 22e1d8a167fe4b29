"""Finds a tool call that could not be made, and that its model never put right."""

from __future__ import annotations

from recovery.values import Failure, ModelCall, Step, ToolCall, ToolRequest, Trace


def malformed_call(trace: Trace) -> Failure | None:
    """The earliest such call. One that a later reply of the same model made up for is none."""
    went_on: set[str] = set()
    worked: set[str] = set()
    rejected: dict[str, str] = {}
    found = None
    for step in reversed(trace.steps):
        for call in reversed(step.calls):
            if isinstance(call, ToolCall):
                if call.outcome == "rejected" and call.error:
                    rejected[call.tool] = call.error.message
                elif not call.error:
                    worked.add(call.tool)
                continue
            speaker = step.lane or step.agent or step.node
            if speaker not in went_on:
                found = _uncorrected(step, call, worked, rejected) or found
            if call.reply.strip() or call.tool_requests:
                went_on.add(speaker)
    return found


def _uncorrected(
    step: Step, call: ModelCall, worked: set[str], rejected: dict[str, str]
) -> Failure | None:
    for request in call.tool_requests:
        problem = request_problem(call, request) or rejected.get(request.name)
        if problem and request.name not in worked:
            return Failure(
                kind="malformed_call",
                message=f"The call of {request.name or 'a tool'} could not be made: {problem}",
                step=step.index,
                tool=request.name or None,
            )
    return None


def request_problem(call: ModelCall, request: ToolRequest) -> str | None:
    """Why a request is malformed on its face, if it is."""
    if request.error:
        return request.error
    if call.tools and request.name not in call.tools:
        return f"there is no such tool; the tools are {', '.join(call.tools)}"
    return None
