"""Finds a tool call that could not be made, and that its model never put right."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.detect.built_in import BuiltIn
from recovery.values import Failure, ModelCall, Step, ToolCall, ToolRequest, Trace

_ADVICE = "Your tool call could not be made:\n{failure}\nMake it again, correctly."


def _find(trace: Trace) -> Iterator[Failure]:
    """A call that a later reply of the same model made up for is none."""
    went_on: set[str] = set()
    worked: set[str] = set()
    rejected: dict[str, str] = {}
    found = []
    for step in reversed(trace.steps):
        for call in reversed(step.calls):
            if isinstance(call, ToolCall):
                if call.outcome == "rejected" and call.error:
                    rejected[call.tool] = call.error.message
                elif not call.error:
                    worked.add(call.tool)
                continue
            speaker = step.lane or step.agent or step.node
            if speaker not in went_on and (failure := _uncorrected(step, call, worked, rejected)):
                found.append(failure)
            if call.reply.strip() or call.tool_requests or call.unlogged:
                went_on.add(speaker)
    return reversed(found)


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
                advice=_ADVICE,
            )
    if call.ending == "malformed" and not call.tool_requests:
        message = f"The provider could not read the reply's tool call ({call.finish_reason})."
        return Failure(kind="malformed_call", message=message, step=step.index, advice=_ADVICE)
    return None


def request_problem(call: ModelCall, request: ToolRequest) -> str | None:
    """Why a request is malformed on its face, if it is."""
    if request.error:
        return request.error
    if call.tools and request.name not in call.tools:
        return f"there is no such tool; the tools are {', '.join(call.tools)}"
    return None


DETECTOR = BuiltIn(
    "malformed_call",
    "repair",
    "A last reply that asks for an unknown tool, or has invalid arguments.",
    _find,
    leaves_work_undone=True,
)
