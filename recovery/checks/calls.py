"""The check that a tool was called, and that the call worked."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from recovery.checks.parts import ReadyCheck, named
from recovery.detect.replies import replies_of
from recovery.detect.wording import tool_error
from recovery.errors import UsageError
from recovery.runtime.unseen_calls import shown_result
from recovery.values import Error, ToolCall, Trace, Verdict
from recovery.values.plain import plain


def called(tool: Any, /, **arguments: Any) -> ReadyCheck:
    """A check that a call of `tool` neither raised nor returned an error.

    Args:
        tool: The tool, or its name.
        arguments: Values that the call must have had. It may have had others too.
    """
    name = tool if isinstance(tool, str) else getattr(tool, "name", getattr(tool, "__name__", None))
    if not (isinstance(name, str) and name):
        raise UsageError(f"called: {tool!r} is no tool. Give a tool, or its name.")
    wanted = plain(arguments)

    def check(state: Any, trace: Trace) -> Verdict:
        calls = list(_calls_of(name, trace))
        if not calls:
            return Verdict(False, f"{name} was never called.")
        matching = [call for call in calls if not _differences(call, wanted)]
        if not matching:
            return Verdict(False, f"{name} was called wrongly: {_differences(calls[-1], wanted)}.")
        if all(map(tool_error, matching)):
            return Verdict(False, f"The call of {name} failed: {tool_error(matching[-1]):.300}")
        return Verdict(True)

    return named(check, "called", name, *(f"{key}={value!r}" for key, value in wanted.items()))


def _calls_of(tool: str, trace: Trace) -> Iterator[ToolCall]:
    seen = [call for step in trace.steps for call in step.tool_calls if call.tool == tool]
    yield from seen
    # A bare function is not seen to run, but its result is shown to the model that asked for it.
    for step, call in () if seen else replies_of(trace):
        for asked in (each for each in call.tool_requests if each.name == tool):
            if message := shown_result(trace, step, call, asked)[1]:
                result = message["content"]
                error = Error(type="ToolError", message=str(result)) if "error" in message else None
                yield ToolCall(tool=tool, arguments=asked.arguments, result=result, error=error)


def _differences(call: ToolCall, wanted: dict[str, Any]) -> str:
    given = call.arguments if isinstance(call.arguments, dict) else {}
    return "; ".join(
        f"expected {key} {value!r}, got {given.get(key)!r:.200}"
        for key, value in wanted.items()
        if given.get(key) != value
    )
