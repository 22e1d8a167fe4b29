"""Finds the stock answer that a framework gives in place of an agent that ran out of steps."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.detect.built_in import BuiltIn
from recovery.detect.replies import text_in, written_messages
from recovery.values import Failure, Step, Trace

_STOCK_ANSWERS = (
    # LangGraph's `create_react_agent`.
    "Sorry, need more steps to process this request.",
    # LangChain's `AgentExecutor`.
    "Agent stopped due to iteration limit or time limit.",
    "Agent stopped due to max iterations.",
)
_ADVICE = (
    "You ran out of steps before you had answered. Use fewer steps: ask for independent tool "
    "calls together, repeat none, and answer as soon as you have what you need."
)


def _find(trace: Trace) -> Iterator[Failure]:
    last_visits = {step.lane: step for step in trace.steps if step.model_calls}
    for step in last_visits.values():
        written = [text_in(message) for message in written_messages(step)[-1:]]
        values = step.output.values() if isinstance(step.output, dict) else [step.output]
        if any(each in _STOCK_ANSWERS for each in (*written, *values)):
            yield Failure(
                kind="out_of_steps",
                message=f"{step.agent or step.node} ran out of steps before it had answered.",
                step=_first_visit(trace, step).index,
                advice=_ADVICE,
            )


def _first_visit(trace: Trace, last: Step) -> Step:
    """Only from its start can the agent spend its steps better, and still do all its work."""
    return next(
        step
        for step in trace.steps
        if (step.lane, step.parent) == (last.lane, last.parent) and step.model_calls
    )


DETECTOR = BuiltIn(
    "out_of_steps",
    "repair",
    "A framework's stock answer for an agent that ran out of steps.",
    _find,
    leaves_work_undone=True,
)
