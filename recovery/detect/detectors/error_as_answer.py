"""Finds a workflow whose answer is the text of an error."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.detect.built_in import BuiltIn
from recovery.detect.replies import instructions, replies_of, text_in, written_messages
from recovery.detect.wording import is_error_text
from recovery.values import Failure, Trace

_ANSWER_KEYS = ("answer", "final_answer", "output", "result", "response", "reply", "text")
_ADVICE = (
    "An error was returned in place of your answer:\n{failure}\n"
    "Deal with its cause, and then answer the task itself."
)


def _find(trace: Trace) -> Iterator[Failure]:
    if not trace.steps:
        return
    last, output = trace.steps[-1], trace.output
    answers = [text_in(each) for each in written_messages(last)[-1:] if each.get("role") != "user"]
    values = map(output.get, _ANSWER_KEYS) if isinstance(output, dict) else [output]
    answers += [value for value in values if isinstance(value, str)]
    if (error := next(filter(is_error_text, answers), None)) is None:
        return
    replies = replies_of(trace)
    # An agent that was asked about an error may well begin by quoting it.
    if replies and error.partition(":")[0] + ":" in instructions(trace, replies[-1].call):
        return
    author = next((step for step in reversed(trace.steps) if step.model_calls), None)
    yield Failure(
        kind="error_as_answer",
        message=f"The answer is the text of an error: {error.strip():.300}",
        step=(author or last).index,
        advice=_ADVICE if author else None,
    )


DETECTOR = BuiltIn("error_as_answer", "warn", "The answer is the text of an error.", _find)
