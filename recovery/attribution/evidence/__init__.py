"""The attributor that needs no model: it ranks steps by what the trace itself shows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from recovery.values import Category, Diagnosis, Failure, Suspect, Trace

if TYPE_CHECKING:
    from recovery.attribution import Context


def evidence(trace: Trace, failure: Failure, context: Context) -> Diagnosis:
    """Rank the steps that may have caused `failure`."""
    last = len(trace.steps) - 1 if failure.step is None else failure.step
    steps = [s for s in trace.steps[: last + 1] if s.model_calls or s.index == last]
    return Diagnosis(
        suspects=[
            Suspect(
                step=step.index,
                agent=step.agent or step.node,
                category=Category.UNKNOWN,
                reason="It ran before the failure.",
                confidence=1 / (len(steps) + 1),
            )
            for step in reversed(steps)
        ]
    )
