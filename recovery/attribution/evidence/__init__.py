"""The attributor that needs no model: it ranks steps by what the trace itself shows.

Signals read the first 4 and last 16 messages of a history, and at most 40,000 characters of a
value. A diagnosis lists at most 64 suspects. Priors alone reach a confidence of at most 0.75, short
of the 0.8 at which no judge is asked. The strengths of clues are set by judgement, and have not
been calibrated on labelled runs.
"""

from __future__ import annotations

from recovery.attribution.context import Context
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.ranking import rank
from recovery.values import Diagnosis, Failure, Trace

__all__ = ["evidence"]


def evidence(trace: Trace, failure: Failure, context: Context) -> Diagnosis:
    """Rank the steps that may have caused `failure`. Confidences add up to less than 1."""
    suspects = rank(DataFlow(trace, failure, context)) if trace.steps else []
    return Diagnosis(suspects=suspects, abstained=None if suspects else "No agent took a step.")
