"""Submits runs, answers them and waits for them."""

from __future__ import annotations

import asyncio
import json
import os
import threading
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, Self, cast

from pydantic import BaseModel
from temporalio import client as temporal
from temporalio.common import WorkflowIDReusePolicy
from temporalio.converter import PayloadCodec
from temporalio.exceptions import (
    ApplicationError,
    CancelledError,
    TerminatedError,
    WorkflowAlreadyStartedError,
)
from temporalio.service import RPCError, RPCStatusCode

from recovery.errors import QueueError, RunBusy, StoreError, UnknownRun, UsageError
from recovery.masking import mask_data
from recovery.runtime.bridge import Bridge, off_loop
from recovery.runtime.progress import can_go_on
from recovery.store import open_journal
from recovery.store.journal import Journal, check_run_id
from recovery.temporal.connection import connect, explain
from recovery.temporal.payloads import CODEC_VARIABLE, data_converter
from recovery.temporal.workflow import DEFAULT_QUEUE, WORKFLOW, Order, question_of, workflow_id
from recovery.values import Decision, Run, Status

MAX_BYTES = 500_000
"""Of the input, and of each other part of a submission. Temporal refuses over 2 MB in all."""


class Client:
    """Hands runs to workers. Each method has an async twin, and threads may share a client.

    Args:
        address: Temporal's `HOST:PORT`. Default: `TEMPORAL_ADDRESS`, else `localhost:7233`.
        namespace: Default: `TEMPORAL_NAMESPACE`, else `default`.
        queue: The task queue that the workflow's workers serve.
        db: The workers' store, which `resume` and `result` read. Default: `RECOVERY_DB`.
        failover_seconds: How long a worker may be silent before another takes its run over.
        codec: Encrypts or compresses all that Temporal keeps of a run but its id. Default: the
            one that `RECOVERY_CODEC` names as `MODULE:NAME`.

    Raises:
        QueueError: From any method, if Temporal cannot be reached.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        namespace: str | None = None,
        queue: str = DEFAULT_QUEUE,
        db: str | os.PathLike[str] | None = None,
        failover_seconds: float = 30.0,
        codec: PayloadCodec | None = None,
    ) -> None:
        if not 1 <= failover_seconds <= 86_400:
            raise UsageError(f"The failover time is {failover_seconds}. Give 1 to 86400 seconds.")
        self._place = address, namespace
        self._converter = data_converter(codec)
        self._queue = queue
        self._db = db
        self._failover_seconds = failover_seconds
        self._temporal: temporal.Client | None = None
        self._journal: Journal | None = None
        self._opening = threading.Lock()

    def submit(
        self,
        input: Any,
        config: Mapping[str, Any] | None = None,
        *,
        context: Mapping[str, Any] | None = None,
        run_id: str | None = None,
    ) -> str:
        """Queue a run and return its id. An id that was submitted before starts nothing.

        The exception is an id whose Temporal workflow failed, which is tried again.
        The arguments are JSON data or pydantic models, and are kept in Temporal's history.

        Raises:
            UsageError: If `config` or `context` holds a credential. Give those to the worker.
        """
        return cast(str, Bridge().call(self.asubmit, input, config, context=context, run_id=run_id))

    def resume(
        self, run_id: str, *, decision: Decision | str | None = None, answer: Any = None
    ) -> None:
        """Queue a paused run with its `answer`, or an escalated one with a `decision`.

        With neither, it queues a run that an outage stopped, or whose Temporal workflow failed or
        was cancelled. An escalated run tries again if the worker's policy has gained a declaration.

        Raises:
            RunBusy: If somebody has just replied to the same question.
        """
        Bridge().call(self.aresume, run_id, decision=decision, answer=answer)

    def result(self, run_id: str, *, timeout: float | None = None) -> Run:
        """Wait until the run has ended, paused or escalated, and read it from the store.

        Raises:
            TimeoutError: After `timeout` seconds. The run goes on.
            UsageError: If the worker refused the run or its answer.
        """
        return cast(Run, Bridge().call(self.aresult, run_id, timeout=timeout))

    async def asubmit(
        self,
        input: Any,
        config: Mapping[str, Any] | None = None,
        *,
        context: Mapping[str, Any] | None = None,
        run_id: str | None = None,
    ) -> str:
        """See `submit`."""
        check_run_id(run_id)
        if input is None:
            raise UsageError("A submitted run needs an input. To go on with a run, resume it.")
        order = Order(
            run_id=run_id or uuid.uuid4().hex,
            input=_as_json("input", input),
            config=_as_settings("config", config),
            context=_as_settings("context", context),
            failover_seconds=self._failover_seconds,
            submission=uuid.uuid4().hex,
        )
        try:
            await self._start(order, self._queue, WorkflowIDReusePolicy.REJECT_DUPLICATE)
        except WorkflowAlreadyStartedError:
            await self._start_again_if_failed(replace(order, submission=None))
        return order.run_id

    async def aresume(
        self, run_id: str, *, decision: Decision | str | None = None, answer: Any = None
    ) -> None:
        """See `resume`."""
        run = await off_loop(self._load, run_id)
        launch = await off_loop(self._store().load_launch, run_id) or {}
        if launch.get("has_codec") and self._converter.payload_codec is None:
            raise UsageError(
                f"Run {run_id} travels through a payload codec, and would now be sent without one. "
                f"Pass codec=, or set {CODEC_VARIABLE}."
            )
        order = Order(
            run_id=run_id,
            config=launch.get("config"),
            context=launch.get("context"),
            failover_seconds=launch.get("failover_seconds", self._failover_seconds),
        )
        order = _with_reply(order, run, decision, answer)
        if not can_go_on(run):
            return None
        while True:
            with suppress(WorkflowAlreadyStartedError):
                queue = launch.get("queue", self._queue)
                return await self._start(order, queue, WorkflowIDReusePolicy.ALLOW_DUPLICATE)
            if order.question is None and decision is not None:
                raise RunBusy(
                    f"A worker has run {run_id}, or soon will. To give it up, first stop that with "
                    f"`temporal workflow cancel -w {workflow_id(run_id)}`."
                )
            if order.question is None:
                return None
            await self._wait_for_asker(order)

    async def aresult(self, run_id: str, *, timeout: float | None = None) -> Run:
        """See `result`."""
        try:
            return await asyncio.wait_for(self._result(run_id), timeout)
        except TimeoutError:
            raise TimeoutError(
                f"Run {run_id} goes on after {timeout:g} seconds. Is a worker serving its queue?"
            ) from None

    def close(self) -> None:
        """Close the store. The next call opens it again."""
        with self._opening:
            if self._journal is not None:
                self._journal.close()
            self._journal = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _store(self) -> Journal:
        with self._opening:
            self._journal = self._journal or open_journal(self._db, create=False)
            return self._journal

    def _load(self, run_id: str) -> Run:
        return self._store().load(run_id)

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[temporal.Client]:
        client = self._temporal = self._temporal or await connect(*self._place, self._converter)
        try:
            yield client
        except RPCError as error:
            raise explain(client, error) from None

    async def _start(self, order: Order, queue: str, reuse: WorkflowIDReusePolicy) -> None:
        async with self._connected() as client:
            await client.start_workflow(
                WORKFLOW,
                order,
                id=workflow_id(order.run_id),
                task_queue=queue,
                id_reuse_policy=reuse,
                memo={"question": order.question},
            )

    async def _start_again_if_failed(self, order: Order) -> None:
        """Temporal's own policy for this counts a cancelled or terminated workflow as failed."""
        async with self._connected() as client:
            last = await client.get_workflow_handle(workflow_id(order.run_id)).describe()
        if last.status == temporal.WorkflowExecutionStatus.FAILED:
            with suppress(WorkflowAlreadyStartedError):
                reuse = WorkflowIDReusePolicy.ALLOW_DUPLICATE_FAILED_ONLY
                await self._start(order, self._queue, reuse)

    async def _wait_for_asker(self, order: Order) -> None:
        """The store shows a question a moment before the workflow that asked it has ended."""
        async with self._connected() as client:
            found = await client.get_workflow_handle(workflow_id(order.run_id)).describe()
            if await found.memo_value("question", None) == order.question:
                raise RunBusy(f"Run {order.run_id} has its reply already. Wait for its result.")
            with suppress(temporal.WorkflowFailureError):
                await client.get_workflow_handle(found.id, run_id=found.run_id).result()

    async def _result(self, run_id: str) -> Run:
        # A second look is for a run that somebody resumed just as its workflow had ended.
        for _ in range(2):
            failure = await self._outcome(run_id)
            try:
                run = await off_loop(self._load, run_id)
            except (UnknownRun, StoreError):
                if failure is None:
                    raise
                raise failure from None
            if failure is not None and can_go_on(run):
                raise failure
            if run.status != Status.RUNNING:
                return run
        raise QueueError(f"Temporal is not working on run {run_id}. Resume it.")

    async def _outcome(self, run_id: str) -> Exception | None:
        """Waits for the run's latest workflow, and gives the reason if it failed."""
        async with self._connected() as client:
            try:
                await client.get_workflow_handle(workflow_id(run_id)).result()
            except RPCError as error:
                # Temporal forgets a workflow after a while, and the store does not.
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
            except temporal.WorkflowFailureError as error:
                cause = getattr(error.cause, "cause", None) or error.cause
                if isinstance(cause, ApplicationError) and cause.type == "UsageError":
                    return UsageError(cause.message)
                remedy = "Resume it, or submit it again"
                if isinstance(error.cause, CancelledError | TerminatedError):
                    remedy = "Resume it if it had begun, or submit it under a new id"
                return QueueError(
                    f"Temporal has stopped working on run {run_id} ({cause}). {remedy}."
                )
        return None


def _with_reply(order: Order, run: Run, decision: Decision | str | None, answer: Any) -> Order:
    if answer is not None and run.status != Status.PAUSED:
        raise UsageError(f"Run {run.id} is {run.status} and waits for no answer. Leave it out.")
    if decision is not None:
        from recovery.supervisor.decisions import read_decision

        order = replace(order, decision=_as_json("decision", read_decision(run, decision)))
    return replace(order, question=question_of(run), answer=_as_json("answer", answer))


def _as_json(name: str, value: Any) -> Any:
    def dump(each: Any) -> Any:
        if isinstance(each, BaseModel):
            return each.model_dump(mode="json")
        if isinstance(each, Mapping):
            return dict(each)
        raise TypeError(f"it holds a {type(each).__name__}")

    try:
        text = json.dumps(value, default=dump, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(
            f"The {name} cannot be sent to a worker: {error}. Send JSON data, and give live "
            "objects to the worker."
        ) from None
    if len(text) > MAX_BYTES:
        raise UsageError(
            f"The {name} is {len(text):,} bytes of JSON, and the limit is {MAX_BYTES:,}. "
            "Store large data elsewhere and send its address."
        )
    return json.loads(text)


def _as_settings(name: str, given: Any) -> dict[str, Any] | None:
    settings = _as_json(name, given)
    if settings is None:
        return None
    if not isinstance(settings, dict) or not isinstance(settings.get("configurable", {}), dict):
        raise UsageError(f'The {name}, and any "configurable" in it, must be a JSON object.')
    if path := _path_to_secret(settings, mask_data(settings)):
        raise UsageError(
            f"{name}{path} looks like a credential, and Temporal would keep it in its history. "
            f"Leave it out, and give it to the worker with its own {name}."
        )
    return settings


def _path_to_secret(given: dict[str, Any], masked: dict[str, Any]) -> str:
    for (key, value), (shown, kept) in zip(given.items(), masked.items(), strict=False):
        if key != shown or value != kept:
            deeper = isinstance(value, dict) and isinstance(kept, dict)
            return f".{shown}" + (_path_to_secret(value, kept) if deeper else "")
    return ""
