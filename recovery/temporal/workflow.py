"""What Temporal sees of a run: one workflow with one activity, until the run ends or waits.

An answer starts the workflow again under the same id. So a run that waits for a person is only
rows in the store, and outlives Temporal's retention period.
"""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

from recovery.runtime.progress import stopped_by_outage
from recovery.values import Run, Status
from recovery.values.plain import digest

WORKFLOW = "recovery.run"
ACTIVITY = "recovery.advance"
DEFAULT_QUEUE = "recovery"

_RETRY = RetryPolicy(initial_interval=timedelta(seconds=1), maximum_interval=timedelta(seconds=15))
# Temporal requires a time limit. The limits that matter are in the run's policy.
_LONGEST = timedelta(days=365)


@dataclass(frozen=True)
class Order:
    """The workflow's argument, as JSON. Part of the stored format."""

    run_id: str
    input: Any = None
    """None goes on with a stored run."""
    config: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    failover_seconds: float = 30.0
    question: str | None = None
    """What `answer` or `decision` replies to, so that a retry gives it to no later question."""
    answer: Any = None
    decision: dict[str, Any] | None = None
    submission: str | None = None
    """If given, the order goes on only with a stored run that this very submission began."""


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    """Retries the activity until a worker has taken the run to its next stop."""

    @workflow.run
    async def run(self, order: Order) -> str:
        """The run's status."""
        status: str = await workflow.execute_activity(
            ACTIVITY,
            order,
            start_to_close_timeout=_LONGEST,
            heartbeat_timeout=timedelta(seconds=order.failover_seconds),
            retry_policy=_RETRY,
        )
        return status


def workflow_id(run_id: str) -> str:
    return f"recovery/{run_id}"


def question_of(run: Run) -> str | None:
    """Names what the run waits for, if it does.

    A pause keeps its name when a crash loses its answer, so the answer is given again. An
    escalation does not: a second "run anyway" could repeat an effect, and a person is asked anew.
    A run that an outage stopped waits for word that the outage is over.
    """
    if run.status == Status.ESCALATED or stopped_by_outage(run):
        return digest(run.updated_at.isoformat())
    if run.status != Status.PAUSED:
        return None
    steps = run.attempts[-1].trace.steps
    asked = [[step.site.get("asked"), step.site.get("answered")] for step in steps]
    return digest([len(run.attempts), asked])
