"""Failures that no prompt can cure: a dead dependency, and a bug in plain code."""

from __future__ import annotations

import re
from dataclasses import replace

from recovery.policy.situation import Situation
from recovery.values import Attempt

BUG_REPAIRS = 2
"""How many repairs may leave an exception unchanged before it is taken for a bug."""
_REJECTS_INPUT = {"AssertionError", "JSONDecodeError", "OutputParserException", "ValidationError"}


def as_outage(situation: Situation) -> Situation | None:
    """The situation as a transient error, if the tool at fault could not be reached.

    The workflow caught that error, and guiding its model could only produce an apology.
    """
    if situation.condition is not None:
        return None
    # A tool that led an earlier diagnosis is still at fault, although retrying it did not help.
    diagnoses = (attempt.diagnosis for attempt in situation.attempts)
    blamed = {each.suspects[0].tool for each in diagnoses if each and each.suspects}
    last = {call.tool: (step, call) for step in situation.trace.steps for call in step.tool_calls}
    for tool, (step, call) in last.items():
        at_fault = tool in blamed or tool == situation.failure.tool
        if at_fault and call.error and call.error.condition == "transient":
            update = {"kind": "exception", "error": call.error, "step": step.index, "tool": tool}
            return replace(situation, failure=situation.failure.model_copy(update=update))
    return None


def is_bug(situation: Situation) -> bool:
    """Whether the same exception outlasted its repairs, and quotes nothing that a model said."""
    recent, error = situation.attempts[-1 - BUG_REPAIRS :], situation.failure.error
    if len(recent) <= BUG_REPAIRS or error is None or error.condition is not None:
        return False
    if _REJECTS_INPUT & {error.type, *error.bases} or len(set(map(_exception, recent))) > 1:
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


def _exception(attempt: Attempt) -> tuple[str, ...] | None:
    error = attempt.failure.error if attempt.failure else None
    return (error.type, error.message, error.traceback) if error else None
