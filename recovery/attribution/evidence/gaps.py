"""Where an imported log stops showing all that its models were given."""

from __future__ import annotations

from recovery.attribution.steps import is_live
from recovery.values import ModelCall, Trace


def first_gap(trace: Trace) -> int:
    """The first step that may have had a value from something which the log does not hold.

    That is the task, a reply or a tool's result. From there on, a value that seems to come from
    nowhere is no evidence. The trace's length if it has no gap.
    """
    if is_live(trace):
        return len(trace.steps)
    if not trace.inputs:
        return 0
    unanswered = 0
    for step in trace.steps:
        for call in step.calls:
            if call.unlogged:
                return step.index
            if not isinstance(call, ModelCall):
                unanswered = max(unanswered - 1, 0)
            elif unanswered and not call.tool_requests:
                return step.index
            else:
                unanswered += len(call.tool_requests)
    return len(trace.steps)
