"""Finds the errors of calls and inner steps that the workflow caught."""

from __future__ import annotations

from dataclasses import dataclass

from recovery.detect.errors import summary
from recovery.values import Error, ModelCall, Step, ToolCall, Trace
from recovery.values.plain import digest


@dataclass(frozen=True)
class Caught:
    """An error that was raised inside the workflow and did not end the attempt."""

    step: Step
    error: Error
    call: ModelCall | ToolCall | None
    """None when the step itself raised."""
    retried: bool = False
    """The same call succeeded later."""

    @property
    def tool(self) -> str | None:
        return self.call.tool if isinstance(self.call, ToolCall) else None

    def __str__(self) -> str:
        source = self.tool or ("a model call" if self.call else "the step")
        where = "/".join(self.step.path) or self.step.node
        return f"In {where}, {source} failed and the workflow went on: {summary(self.error):.300}"


def caught_errors(trace: Trace, raised: Error | None = None) -> list[Caught]:
    """Each error once, where it began, in order. `raised` is the one that ended the attempt."""
    found: list[Caught] = []
    errors = [call.error for step in trace.steps for call in step.calls]
    if not any(errors) and not any(step.error for step in trace.steps):
        return found
    succeeded: set[str] = set()
    next_success: dict[str, Step] = {}
    passed_up: set[tuple[int | None, str]] = set()
    for step in reversed(trace.steps):
        inner = [call.error for call in step.calls if call.error]
        if step.error and step.status == "error":
            began_here = (step.index, summary(step.error)) not in passed_up and not any(
                _same(step.error, error) for error in inner
            )
            passed_up.add((step.parent, summary(step.error)))
            if began_here and not _same(step.error, raised):
                later = next_success.get(step.lane)
                retried = later is not None and (later.node, later.input) == (step.node, step.input)
                found.append(Caught(step, step.error, None, retried))
        else:
            next_success[step.lane] = step
        for call in reversed(step.calls):
            if isinstance(call, ToolCall) and call.outcome in ("blocked", "held"):
                continue
            identity = _identity(step, call)
            if call.error is None:
                succeeded.add(identity)
            elif not _same(call.error, raised):
                found.append(Caught(step, call.error, call, identity in succeeded))
    return found[::-1]


def _same(error: Error, other: Error | None) -> bool:
    return other is not None and (error.type, error.message) == (other.type, other.message)


def _identity(step: Step, call: ModelCall | ToolCall) -> str:
    if isinstance(call, ToolCall):
        return digest([call.tool, call.arguments])
    return digest([step.lane, len(call.prompt), call.prompt[-1:]])
