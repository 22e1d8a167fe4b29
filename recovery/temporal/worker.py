"""Serves a task queue with one supervisor."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections.abc import Callable
from datetime import timedelta
from importlib.metadata import version
from typing import TYPE_CHECKING

from temporalio import worker as temporal
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.converter import PayloadCodec
from temporalio.service import RPCError, RPCStatusCode

from recovery.errors import UsageError
from recovery.runtime.bridge import off_loop
from recovery.runtime.pools import in_own_thread
from recovery.store.location import locate, shown
from recovery.temporal.activity import Advance, Supply, log
from recovery.temporal.connection import address_of, connect, explain
from recovery.temporal.payloads import data_converter
from recovery.temporal.workflow import DEFAULT_QUEUE, RunWorkflow

if TYPE_CHECKING:
    from recovery.supervisor import Supervisor

_POLL_SECONDS = 0.1

logging.getLogger("temporalio").addHandler(logging.NullHandler())


class Worker:
    """Takes submitted runs, and runs whose worker has died or gone silent.

    Args:
        supervisor: The workflow. Every worker of a queue needs the same one, on the same store.
        address: Temporal's `HOST:PORT`. Default: `TEMPORAL_ADDRESS`, else `localhost:7233`.
        namespace: Default: `TEMPORAL_NAMESPACE`, else `default`.
        queue: The task queue.
        slots: How many runs it works on at once.
        config, context: Credentials and live objects, which never leave this process. A dict is
            laid over the submitted one; a function is given that one and returns the whole.
        use_async: How to call the graph. Default: async if a node or a tool is async only.
        grace_seconds: How long a stopping worker waits for its runs to finish their steps.
        codec: The same as its clients'. Default: the one that `RECOVERY_CODEC` names.
    """

    def __init__(
        self,
        supervisor: Supervisor | Callable[..., object],
        address: str | None = None,
        *,
        namespace: str | None = None,
        queue: str = DEFAULT_QUEUE,
        slots: int = 16,
        config: Supply = None,
        context: Supply = None,
        use_async: bool | None = None,
        grace_seconds: float = 25.0,
        codec: PayloadCodec | None = None,
    ) -> None:
        # Imported here, so that a client starts without LangGraph.
        from recovery.supervisor.decorator import supervisor_of

        if (own := supervisor_of(supervisor)) is None:
            raise UsageError(
                f"Worker was given {type(supervisor).__name__}. Pass a Supervisor of the graph, "
                "or a @supervised function."
            )
        supervisor = own
        if supervisor.policy.mode == "observe":
            raise UsageError(
                "A policy in the mode `observe` keeps no ledger, so a worker that takes a run over "
                "could repeat its effects. Use `repair`, or `approve` to confirm each repair."
            )
        if not 1 <= slots <= 1000:
            raise UsageError(f"slots is {slots}. Give 1 to 1000, and start more workers for more.")
        if not queue.strip():
            raise UsageError(f"The queue has no name. Give one, such as {DEFAULT_QUEUE}.")
        self._supervisor = supervisor
        self._place = address, namespace
        self._converter = data_converter(codec)
        self._queue = queue
        self._slots = slots
        self._supplies = config, context
        self._use_async = supervisor._source.is_async if use_async is None else use_async
        self._grace = timedelta(seconds=grace_seconds)
        self._stopping = threading.Event()
        self._advance: Advance | None = None

    @property
    def runs(self) -> list[str]:
        """The ids of the runs that it is working on."""
        return [*self._advance.under_way.values()] if self._advance else []

    def stop(self) -> None:
        """Take no more runs, and hand each over at the end of its step. Any thread may call it."""
        self._stopping.set()

    async def serve(self) -> None:
        """Work until `stop` is called or this task is cancelled. Async graphs run on this loop.

        Raises:
            QueueError, StoreError: If Temporal or the store cannot be reached at the start.
        """
        await off_loop(lambda: self._supervisor._database.journal().checkpointer())
        loop = asyncio.get_running_loop() if self._use_async else None
        # Heartbeats have a loop of their own, which no node can block.
        polling = asyncio.wrap_future(in_own_thread(asyncio.run, self._poll(loop)))
        try:
            await asyncio.shield(polling)
        except asyncio.CancelledError:
            self.stop()
            await polling
            raise

    async def _poll(self, graph_loop: asyncio.AbstractEventLoop | None) -> None:
        client = await connect(*self._place, self._converter)
        try:
            request = DescribeNamespaceRequest(namespace=client.namespace)
            await client.workflow_service.describe_namespace(request)
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                raise explain(client, error) from None
        advance = self._advance = Advance(self._supervisor, client, *self._supplies, graph_loop)
        worker = temporal.Worker(
            client,
            task_queue=self._queue,
            workflows=[RunWorkflow],
            activities=[advance.advance],
            max_concurrent_activities=self._slots,
            # A cached workflow is sent back to the same worker, even if that one has died.
            max_cached_workflows=0,
            disable_eager_activity_execution=True,
            max_heartbeat_throttle_interval=timedelta(seconds=0.25),
            graceful_shutdown_timeout=self._grace,
            # The default build id hashes every imported module, which is slow.
            build_id=f"agent-recovery-{version('agent-recovery')}",
        )
        self._announce(address_of(client))
        running = asyncio.ensure_future(worker.run())
        while not (running.done() or self._stopping.is_set()):
            await asyncio.wait([running], timeout=_POLL_SECONDS)
        if not running.done():
            await asyncio.sleep(0)
            advance.hand_over()
            log.info("Stopping. Runs are handed over as their steps end.")
            await worker.shutdown()
        await running

    def _announce(self, address: str) -> None:
        db = locate(self._supervisor._options["db"])
        if not isinstance(db, str):
            log.warning(
                "The store is a SQLite file, so all workers must be on this machine, and a frozen "
                "one keeps its runs. Use a postgresql:// store in production."
            )
        log.info(
            "Serving the queue %s at %s with %d slots. The store is %s.",
            *(self._queue, address, self._slots, shown(str(db))),
        )
