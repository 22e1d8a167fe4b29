"""Asks Temporal whether it still wants a run.

Temporal tells a worker of a cancellation only in its answer to a heartbeat, seconds later.
"""

from __future__ import annotations

import asyncio
import logging
from concurrent.futures import CancelledError
from datetime import timedelta

from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from recovery.temporal.workflow import workflow_id

_ANSWER_SECONDS = 5.0

log = logging.getLogger("recovery.worker")


class Executions:
    """Temporal's view of runs, for threads other than that of the client's event loop."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._loop = asyncio.get_running_loop()

    def is_wanted(self, run_id: str, execution: str | None = None) -> bool | None:
        """Whether the run's workflow is open and not being cancelled. None if nobody answers.

        `execution` is Temporal's id for one start of that workflow. Default: the latest.
        """
        asking = self._ask(run_id, execution)
        try:
            answer = asyncio.run_coroutine_threadsafe(asking, self._loop)
        except RuntimeError:  # The worker has shut down, and this step has outlived it.
            asking.close()
            return None
        try:
            return answer.result(_ANSWER_SECONDS)
        except (TimeoutError, CancelledError):
            return None

    async def _ask(self, run_id: str, execution: str | None) -> bool | None:
        handle = self._client.get_workflow_handle(workflow_id(run_id), run_id=execution)
        try:
            found = await handle.describe(rpc_timeout=timedelta(seconds=_ANSWER_SECONDS))
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return False
            log.warning("Temporal does not say whether run %s is cancelled: %s", run_id, error)
            return None
        is_cancelled = found.raw_description.workflow_extended_info.cancel_requested
        return found.status == WorkflowExecutionStatus.RUNNING and not is_cancelled
