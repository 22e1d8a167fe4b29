"""Failures that no prompt can cure: a dead dependency, a guard's word, and a bug in plain code."""

from __future__ import annotations

import re
from dataclasses import replace

from recovery.detect.errors import says_unreachable
from recovery.policy.situation import Situation
from recovery.values import Attempt, Error, Step, ToolCall

BUG_REPAIRS = 2
"""How many repairs may leave an exception unchanged before it is taken for a bug."""
_UNREADABLE = {"JSONDecodeError", "OutputParserException", "ValidationError"}
_ERROR_AS_RESULT = re.compile(r"\W*(?:\w*error|failed|failure|exception)\b", re.I)
_CALL_LIMIT = re.compile(r"((?:Tool|Model)CallLimit)Middleware")


def as_caught_error(situation: Situation) -> Situation | None:
    """The situation as the error that the workflow caught: a guard's, or an unreachable tool's.

    Guiding its model could only lead round the guard, or to an apology.
    """
    if situation.condition is not None:
        return None
    if denial := _as_denial(situation):
        return denial
    # A tool that led an earlier diagnosis is still at fault, although retrying it did not help.
    diagnoses = (attempt.diagnosis for attempt in situation.attempts)
    blamed = {each.suspects[0].tool for each in diagnoses if each and each.suspects}
    last = {call.tool: (step, call) for step in situation.trace.steps for call in step.tool_calls}
    final = next((s.tool_calls[-1] for s in reversed(situation.trace.steps) if s.tool_calls), None)
    for tool, (step, call) in last.items():
        gave_up = call is final and situation.failure.kind == "verifier"
        at_fault = gave_up or tool in blamed or tool == situation.failure.tool
        if at_fault and (error := _outage(call)):
            return _failing_with(situation, error, step, tool)
    return None


def _outage(call: ToolCall) -> Error | None:
    """A tool may tell of it in words alone, as an MCP server does of what stands behind it."""
    error = call.error
    if error is None and isinstance(call.result, str) and _ERROR_AS_RESULT.match(call.result):
        error = Error(type="ToolError", message=call.result)
    if error is not None and error.condition is None and says_unreachable(error.message):
        return error.model_copy(update={"condition": "transient"})
    return error if error is not None and error.condition == "transient" else None


def _as_denial(situation: Situation) -> Situation | None:
    """The situation as a guard's stop, if one said no and the workflow went on to fail."""
    steps = situation.trace.steps
    calls = [(step, call) for step in steps for call in step.tool_calls]
    last = {call.tool: call for _, call in calls}
    # A reader that was kept from one file and went on to another has not been stopped.
    errors = [(s, c.error, c.tool) for s, c in calls if c.effect != "none" or c is last[c.tool]]
    for step, error, tool in (*errors, *((s, s.error or _limit_reached(s), None) for s in steps)):
        if error is not None and error.condition == "denied":
            return _failing_with(situation, error, step, tool)
    return None


def _limit_reached(step: Step) -> Error | None:
    """LangChain's call limits write a message, in place of raising, unless told otherwise."""
    limit = _CALL_LIMIT.match(step.node)
    said = step.output.get("messages") if limit and isinstance(step.output, dict) else None
    if not (limit and said):
        return None
    message = str(said[-1].get("content"))
    return Error(type=f"{limit[1]}ExceededError", message=message, condition="denied")


def _failing_with(situation: Situation, error: Error, step: Step, tool: str | None) -> Situation:
    update = {"kind": "exception", "error": error, "step": step.index, "tool": tool}
    return replace(situation, failure=situation.failure.model_copy(update=update))


def is_bug(situation: Situation) -> bool:
    """Whether the same exception outlasted its repairs, and quotes nothing that a model said."""
    recent, error = situation.attempts[-1 - BUG_REPAIRS :], situation.failure.error
    if len(recent) <= BUG_REPAIRS or error is None or error.condition is not None:
        return False
    if _rejects_input(error) or len(set(map(_exception, recent))) > 1:
        return False
    calls = [call for step in situation.trace.steps for call in step.model_calls]
    values = [
        str(value)
        for call in calls
        for asked in call.tool_requests
        if isinstance(asked.arguments, dict)
        for value in asked.arguments.values()
    ]
    said = [text.strip() for text in (*values, *(call.reply for call in calls))]
    quoted = re.findall(r"""['"]([^'"]{3,})['"]""", error.message)
    return not any(
        (len(text) > 2 and text in error.message) or any(each in text for each in quoted)
        for text in said
    )


def is_unreadable(error: Error) -> bool:
    """Whether a parser refused a text."""
    return not _UNREADABLE.isdisjoint({error.type, *error.bases})


def _rejects_input(error: Error) -> bool:
    """A parser's error, an assertion or a deliberate `raise ValueError` is a check, and no bug."""
    classes = {error.type, *error.bases}
    raised_at = error.traceback.partition("\nCaused by")[0].rpartition("\n")[2].strip()
    deliberate = "ValueError" in classes and raised_at.startswith("raise ")
    return deliberate or "AssertionError" in classes or is_unreadable(error)


def _exception(attempt: Attempt) -> tuple[str, ...] | None:
    error = attempt.failure.error if attempt.failure else None
    return (error.type, error.message, error.traceback) if error else None
