"""The one activity: take a run as far as it goes, from wherever the store says it is."""

from __future__ import annotations

import asyncio
import copy
import logging
import threading
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any, cast

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from recovery.errors import RecoveryError, RunBusy, StoreError, UnknownRun, UsageError
from recovery.masking import mask
from recovery.runtime.pools import in_own_thread
from recovery.store.journal import Journal
from recovery.temporal.claim import Claim, HandedOver, Stopper
from recovery.temporal.connection import address_of
from recovery.temporal.executions import Executions
from recovery.temporal.workflow import ACTIVITY, Order, question_of
from recovery.values import Run, Status

if TYPE_CHECKING:
    from recovery.supervisor import Supervisor

log = logging.getLogger("recovery.worker")

Supply = Any
"""A worker's own config or context: a value, or a function of the submitted one."""

_BEATS_PER_FAILOVER = 4
_MOST_TRIES = 20
"""For an error that is neither the store's nor the caller's, such as a graph factory's."""


class Advance:
    """A worker's activity, and the runs that it has under way."""

    def __init__(
        self,
        supervisor: Supervisor,
        client: Client,
        config: Supply,
        context: Supply,
        graph_loop: asyncio.AbstractEventLoop | None,
    ) -> None:
        self._supervisor = supervisor
        self._client = client
        self._config = config
        self._context = context
        self._graph_loop = graph_loop
        self._executions = Executions(client)
        self.under_way: dict[threading.Event, str] = {}
        """Run ids, by the event that asks for the run to be given up."""
        self._stopping = False

    def hand_over(self) -> None:
        self._stopping = True
        for leaving in [*self.under_way]:
            leaving.set()

    @activity.defn(name=ACTIVITY)
    async def advance(self, order: Order) -> str:
        leaving = threading.Event()
        work = asyncio.ensure_future(self._advance(order, activity.info(), leaving))
        try:
            while not work.done():
                activity.heartbeat()
                await asyncio.wait([work], timeout=order.failover_seconds / _BEATS_PER_FAILOVER)
            return str(work.result())
        except asyncio.CancelledError:
            # The work is asked to stop, since cancelling it could cut an effect short.
            leaving.set()
            log.info("Temporal no longer wants run %s from this worker.", order.run_id)
            work.add_done_callback(
                lambda done: _log(None if done.cancelled() else done.exception(), order)
            )
            raise
        except Exception as error:
            _log(error, order)
            raise _for_temporal(error, activity.info().attempt) from None

    async def _advance(self, order: Order, info: activity.Info, leaving: threading.Event) -> Status:
        self.under_way[leaving] = order.run_id
        if self._stopping:
            leaving.set()
        working = in_own_thread(self._claim_and_run, order, info, leaving)
        working.add_done_callback(lambda _: self.under_way.pop(leaving))
        return await asyncio.wrap_future(working)

    def _claim_and_run(self, order: Order, info: activity.Info, leaving: threading.Event) -> Status:
        launch = {
            "temporal": address_of(self._client),
            "namespace": self._client.namespace,
            "queue": info.task_queue,
            "failover_seconds": order.failover_seconds,
            "config": order.config,
            "context": order.context,
            "submission": order.submission,
            "has_codec": self._client.data_converter.payload_codec is not None,
        }
        # Tries rank by Temporal's clock, so an abandoned one never displaces a later one.
        rank = int(info.started_time.timestamp() * 1e6)
        stopper = Stopper(
            leaving, lambda: self._executions.is_wanted(order.run_id, info.workflow_run_id)
        )
        stopper.before_start()

        def is_queued(run_id: str) -> bool:
            return self._executions.is_wanted(run_id) is not False

        journal = self._supervisor._database.journal().ranked(order.run_id, rank)
        with closing(Claim(journal, order.run_id, launch, stopper, is_queued)) as claim:
            supervisor: Any = copy.copy(self._supervisor)
            supervisor._database = claim
            supervisor._settings = replace(supervisor._settings, must_store=True)
            return self._run(supervisor, claim.journal(), order).status

    def _run(self, supervisor: Supervisor, journal: Journal, order: Order) -> Run:
        def call(method: str, subject: Any, **options: Any) -> Run:
            config = _supplied(self._config, order.config)
            if (context := _supplied(self._context, order.context)) is not None:
                options["context"] = context
            if self._graph_loop is None:
                return cast(Run, getattr(supervisor, method)(subject, config, **options))
            running = getattr(supervisor, f"a{method}")(subject, config, **options)
            return cast(Run, asyncio.run_coroutine_threadsafe(running, self._graph_loop).result())

        try:
            run = supervisor.get_run(order.run_id)
        except UnknownRun:
            if order.input is None:
                raise
            return call("run", order.input, run_id=order.run_id)
        # Temporal forgets a cancelled workflow after a while, and then takes its id again.
        if order.submission not in (None, (journal.load_launch(run.id) or {}).get("submission")):
            return run
        if run.status == Status.RUNNING:
            # Only `give_up` is sent without a question. Any other decision waits for its own.
            run = call("resume", run.id, decision=None if order.question else order.decision)
        if order.question is None or question_of(run) != order.question:
            return run
        try:
            return call("resume", run.id, answer=order.answer, decision=order.decision)
        except ValueError as error:
            if isinstance(error, UsageError) or supervisor.get_run(run.id).status != Status.PAUSED:
                raise
            raise UsageError(f"Run {run.id} refused the answer, and still waits: {error}") from None


def _supplied(own: Supply, submitted: dict[str, Any] | None) -> Any:
    if callable(own):
        return own(copy.deepcopy(submitted) or {})
    return _merged(copy.deepcopy(submitted), own)


def _merged(submitted: Any, own: Any) -> Any:
    """The worker's values stand, so a submission cannot send its credentials elsewhere."""
    if isinstance(submitted, Mapping) and isinstance(own, Mapping):
        return {**submitted, **{key: _merged(submitted.get(key), own[key]) for key in own}}
    return submitted if own is None else own


def _log(error: BaseException | None, order: Order) -> None:
    if isinstance(error, HandedOver):
        log.info("Run %s was left %s, and can go on from there.", order.run_id, error.where)
    elif isinstance(error, RunBusy):
        log.info("Run %s goes back to the queue. %s", order.run_id, _describe(error))
    elif error is not None:
        log.warning("Run %s stopped unfinished here. %s", order.run_id, _describe(error))


def _for_temporal(error: Exception, tries: int) -> ApplicationError:
    """Only a masked message goes to Temporal's history."""
    if isinstance(error, UsageError):
        return ApplicationError(_describe(error), type="UsageError", non_retryable=True)
    return ApplicationError(
        _describe(error),
        type=type(error).__name__,
        non_retryable=tries >= _MOST_TRIES and not isinstance(error, StoreError | RunBusy),
        next_retry_delay=timedelta(seconds=1) if isinstance(error, HandedOver) else None,
        category=ApplicationErrorCategory.BENIGN
        if isinstance(error, HandedOver | RunBusy)
        else ApplicationErrorCategory.UNSPECIFIED,
    )


def _describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, RecoveryError) else f"{type(error).__name__}: {error}"
    return mask(text)[:2000]
