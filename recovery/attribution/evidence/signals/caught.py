"""An error that the workflow caught, or that a tool gave back as its result."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.error_blame import (
    blame_code_error,
    blame_condition,
    blame_tool_error,
)
from recovery.detect.caught import caught_errors
from recovery.detect.errors import summary
from recovery.detect.wording import tool_error
from recovery.values import Error, ModelCall, Step, ToolCall
from recovery.values.text import quote

_MOST = 10

_Successes = dict[tuple[str, str], tuple[int, int]]


def caught(view: DataFlow) -> Iterator[Clue]:
    swallowed = view.failure.kind == "swallowed_error"
    ending = None if swallowed else view.failure.error
    within = {step.index for step in view.steps}
    errors = [
        (found.step, found.call, found.error)
        for found in caught_errors(view.trace, ending)
        if found.step.index in within and not found.retried
    ]
    errors += _error_results(view)
    if not swallowed:
        mended = _last_successes(view)
        errors = [
            (step, call, error)
            for step, call, error in errors
            if step is not view.failed_step or view.failure.tool is None
            if not _was_mended(view, step, call, mended)
        ]
    for step, call, error in errors[:_MOST]:
        if swallowed:
            strength = 0.95 if step is view.failed_step else 0.3
        else:
            # Passing runs often have tool errors too, so those count for less than other errors.
            strength = 0.75 if isinstance(call, ToolCall) and not error.condition else 0.88
            strength = shared(strength, (0.4 if view.failed_step else 1) / min(len(errors), _MOST))
        if error.condition:
            yield blame_condition(step, error, call, strength)
        elif isinstance(call, ToolCall):
            yield from blame_tool_error(view, step, call, error, strength)
        elif call:
            reason = "Its model call failed, and the workflow went on without a reply."
            yield Clue(step, strength, "model_error", reason, (quote(summary(error)),))
        else:
            yield from blame_code_error(view, step, error, shared(strength, 3))


def _error_results(view: DataFlow) -> list[tuple[Step, ModelCall | ToolCall | None, Error]]:
    return [
        (step, call, Error(type="ToolResult", message=text))
        for step in view.steps
        for call in step.tool_calls
        if not call.error and (text := tool_error(call))
    ]


def _was_mended(
    view: DataFlow, step: Step, call: ModelCall | ToolCall | None, successes: _Successes
) -> bool:
    """Whether the model that asked for a call saw it fail, and then made one that worked."""
    if not isinstance(call, ToolCall) or step.error or view.asker(call) is None:
        return False
    return successes.get(_caller(view, step, call), (-1, 0)) > (step.index, call.order)


def _caller(view: DataFlow, step: Step, call: ToolCall) -> tuple[str, str]:
    asker = view.asker(call) or step
    return asker.lane or asker.node, call.tool


def _last_successes(view: DataFlow) -> _Successes:
    """When each caller last used each tool with success. A failed call's batch does not count."""
    successes = {}
    failed_batches = {
        id(view.askers[id(call)][1])
        for step in view.steps
        for call in step.tool_calls
        if tool_error(call) and id(call) in view.askers
    }
    for step in view.steps:
        for call in step.tool_calls:
            asked = view.askers.get(id(call))
            if not (tool_error(call) or (asked and id(asked[1]) in failed_batches)):
                successes[_caller(view, step, call)] = (step.index, call.order)
    return successes
