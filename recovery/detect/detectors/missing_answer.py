"""Finds an agent that was to end with a structured answer, and ended in prose."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.detect.built_in import BuiltIn
from recovery.detect.replies import unmended
from recovery.values import Failure, Trace


def _find(trace: Trace) -> Iterator[Failure]:
    for reply in unmended(trace, lambda call: call.answer_tools and not call.tool_requests):
        schemas = " or ".join(reply.call.answer_tools)
        message = f"{reply.agent} ended without its structured answer, {schemas}."
        advice = (
            f"Your structured answer is missing. Give your answer by calling the tool {schemas} "
            "with every required field, and not as plain text."
        )
        yield reply.failure("missing_answer", message, advice)


DETECTOR = BuiltIn(
    "missing_answer",
    "repair",
    "A last reply that lacks the structured answer that was asked for.",
    _find,
    leaves_work_undone=True,
)
