"""One call of a supervisor: finds or makes its run, owns it, and gives the caller the result."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from recovery.engines.langgraph.engine import LangGraphEngine
from recovery.engines.langgraph.erasure import follow_deletions, place_of, was_deleted
from recovery.engines.langgraph.execution import Execution
from recovery.engines.langgraph.thread import memory_id
from recovery.engines.langgraph.workflow import (
    Call,
    Source,
    Workflow,
    build,
    continues,
    default_name,
)
from recovery.errors import OwnershipLost, RecoveryFailed, RunBusy, StoreError, UsageError
from recovery.intercept.scope import Stop
from recovery.learning import HistoryReader
from recovery.runtime import crash_points
from recovery.runtime.backoff import Backoff
from recovery.runtime.bridge import Bridge
from recovery.runtime.effects import Effects
from recovery.runtime.ledger import Ledger
from recovery.runtime.progress import Progress, stopped_by_outage
from recovery.runtime.recorder import Services
from recovery.runtime.session import Session
from recovery.store.journal import EncryptedRun, Journal, RunWriter, check_run_id
from recovery.supervisor.controller import Controller
from recovery.supervisor.drivers import CANCELLATIONS, Loop, Wait
from recovery.supervisor.going_on import go_on
from recovery.supervisor.loop import supervise
from recovery.supervisor.passing_over import pass_over
from recovery.supervisor.safeguards import safeguards_of
from recovery.supervisor.settings import Settings
from recovery.supervisor.turns import Turns, progress_of
from recovery.supervisor.unstored import Unstored
from recovery.values import Attempt, Run, RunSummary, Status, Trace, plain

THREAD_WAIT_SECONDS = 600.0
_POLL_SECONDS = 0.02


class Job:
    """One call of a supervisor's method, from finding its run to handing over the result."""

    def __init__(
        self,
        source: Source,
        settings: Settings,
        journal: Callable[[], Journal],
        call: Call,
        bridge: Bridge,
    ) -> None:
        self._source = source
        self._settings = settings
        self._open_journal = journal
        self._call = call
        self._bridge = bridge
        self._observing = settings.policy.mode == "observe"
        self._owned = ExitStack()
        self._controller: Controller | None = None
        self.run: Run

    # The two ways in

    def start(self, run_id: str | None) -> Loop:
        """Run the call's input, which may continue the thread's unfinished run."""
        check_run_id(run_id)
        with self._owned:
            try:
                controller = yield from self._find_or_create(run_id)
            except StoreError as error:
                if self._settings.must_store or isinstance(error, OwnershipLost):
                    raise
                self._use(self._owned.enter_context(closing(Unstored(error))).as_journal())
                controller = self._create(run_id, self._call.input)
                controller.session.stop_storing(error)
            if controller is not None:
                yield from self._supervise(controller)

    def _find_or_create(self, run_id: str | None) -> Generator[Wait, None, Controller | None]:
        self._prepare()
        yield from self._own_thread()
        if self._thread_was_deleted():
            self._delete_runs_of_thread()
        turns = self._turns
        if unfinished := turns.to_continue():
            self._own_run(unfinished.id)
            return self._go_on(self._journal.load(unfinished.id), turns.decision())
        failed = turns.failed_turn_to_repeat()
        warning = self._pass_over(last) if (last := turns.to_pass_over()) else None
        given = self._inputs_of(self._journal.load(failed)) if failed else self._call.input
        controller = self._create(run_id, given)
        if warning:
            controller.session.warn(warning)
        return controller

    def resume(self, run_id: str, decision: Any) -> Loop:
        with self._owned:
            self._journal = self._open_journal()
            run_lock = self._owned.enter_context(ExitStack())
            self._own_run(run_id, run_lock)
            run = self.run = self.load(run_id)
            has_ended = not run.status.resumable and (self._observing or not stopped_by_outage(run))
            if has_ended and decision is None and self._call.input is None:
                return
            self._call = self._call_on_thread_of(run)
            self._prepare()
            if run.name != self._name:
                raise UsageError(
                    f"Run {run.id} belongs to the workflow {run.name!r}, not {self._name!r}. "
                    f"Resume it with its own graph, or pass name={run.name!r} if this is it."
                )
            if self._call.input is not None and run.status not in (Status.PAUSED, Status.RUNNING):
                raise UsageError(
                    f"Run {run.id} is {run.status} and waits for no answer. Leave it out."
                )
            yield from self._own_thread()
            if self._thread_was_deleted():
                run_lock.close()
                self._delete_runs_of_thread()
                raise UsageError(
                    f"The thread {run.thread_id!r} was deleted from its checkpointer, so run "
                    f"{run.id} has been deleted too. Start a new run."
                )
            if controller := self._go_on(run, decision):
                yield from self._supervise(controller)

    def load(self, run_id: str) -> Run:
        """A stored run. The graph is built only if the run needs its checkpointer's cipher."""
        self._journal = self._open_journal()
        try:
            return self._journal.load(run_id)
        except EncryptedRun as error:
            config: Any = dict(self._call.config or {})
            configurable = {"thread_id": error.thread_id, **config.get("configurable", {})}
        graph = build(self._source, config | {"configurable": configurable}, self._bridge)
        self._journal = self._journal.encrypted_like(getattr(graph.checkpointer, "serde", None))
        return self._journal.load(run_id)

    def _thread_was_deleted(self) -> bool:
        last = self._turns.last
        return last is not None and was_deleted(self._journal, last, self._workflow)

    def _delete_runs_of_thread(self) -> None:
        self._journal.delete_thread(self._name, str(self._workflow.thread_id))
        del self._turns.last

    # Ownership

    def _prepare(self) -> None:
        self._name = self._settings.name or default_name(self._workflow.graph)
        saver = self._workflow.saver
        self._use(self._open_journal().encrypted_like(getattr(saver, "serde", None)))
        follow_deletions(saver, self._journal.location, self._name)

    def _use(self, journal: Journal) -> None:
        self._journal = journal
        self._turns = Turns(self._journal, self._workflow, self._name, observing=self._observing)

    @cached_property
    def _workflow(self) -> Workflow:
        graph = build(self._source, self._call.config, self._bridge)
        return Workflow(graph, self._call, self._bridge)

    def _own_run(self, run_id: str, until: ExitStack | None = None) -> None:
        lock = self._journal.try_lock(f"run/{run_id}")
        if lock is None:
            raise RunBusy(
                f"Run {run_id} has a live owner. Wait for it to end, or stop its process."
            )
        (until or self._owned).callback(lock.release)

    def _own_thread(self) -> Generator[Wait, None, None]:
        """Runs on one thread take turns, since each starts from the head that the last one left."""
        workflow = self._workflow
        if workflow.thread is None or workflow.nested or self._observing:
            return
        for _ in range(int(THREAD_WAIT_SECONDS / _POLL_SECONDS)):
            if lock := self._journal.try_lock(f"thread/{self._name}/{workflow.thread_id}"):
                self._owned.callback(lock.release)
                return
            yield Wait(_POLL_SECONDS, real=True)
        raise RunBusy(
            f"Another run has held the thread {workflow.thread_id!r} for "
            f"{THREAD_WAIT_SECONDS:g} seconds. Try again once it has ended."
        )

    def _call_on_thread_of(self, run: Run) -> Call:
        config: Any = dict(self._call.config or {})
        given = config.get("configurable", {}).get("thread_id")
        if run.thread_id is None or progress_of(self._journal, run.id).nested:
            return self._call
        if given is not None and str(given) != run.thread_id:
            raise UsageError(
                f"Run {run.id} is on the thread {run.thread_id!r}, not {given!r}. "
                "Leave thread_id out of the config."
            )
        config["configurable"] = {"thread_id": run.thread_id, **config.get("configurable", {})}
        return replace(self._call, config=config)

    # Making and reopening runs

    def _create(self, run_id: str | None, given: Any) -> Controller:
        workflow = self._workflow
        continuing = continues(given) or workflow.resuming
        if getattr(given, "resume", None) is not None and workflow.thread is None:
            raise UsageError(
                "Command(resume=…) found no paused run. Pass the thread_id that the run began "
                "with, or call resume(run_id, answer=…)."
            )
        run_id = run_id or uuid.uuid4().hex[:12]
        self._own_run(run_id)
        attempt = Attempt(trace=Trace(inputs=plain(workflow.storable(given))))
        run = Run(id=run_id, name=self._name, thread_id=workflow.thread_id, attempts=[attempt])
        head = workflow.thread.head(workflow.ns) if workflow.thread else None
        progress = Progress(
            safeguards=safeguards_of(self._settings),
            has_thread=workflow.thread is not None,
            nested=workflow.nested,
            base=head,
            thread_head=head,
            memory_id=memory_id(workflow.saver),
            checkpointer=place_of(workflow.saver),
            adopted=continuing and head is not None,
        )
        # If the checkpointer cannot be opened, that must show before the run is stored.
        self._journal.checkpointer()
        inputs = None
        # An input that cannot be serialised is reported at its first checkpoint.
        with suppress(Exception):
            inputs = self._serializer.dumps_typed(workflow.storable(given))
        writer = self._journal.create(run, progress.model_dump(), inputs)
        crash_points.reached("run_created")
        controller = self._control(run, progress, writer, given, [])
        controller.input = given
        controller.session.emit("run_started", f"started {self._name}")
        if workflow.saver is not None and workflow.thread is None:
            controller.session.warn(
                "The config has no thread_id, so nothing is saved to the graph's own checkpointer."
            )
        return controller

    @property
    def _serializer(self) -> Any:
        return self._workflow.permit(self._workflow.saver or self._journal.checkpointer()).serde

    def _inputs_of(self, run: Run) -> Any:
        blob = self._journal.load_progress(run.id)[1]
        return self._serializer.loads_typed(blob) if blob else run.attempts[0].trace.inputs

    def _reopen(self, run: Run) -> Controller:
        journal = self._journal
        progress, entries = progress_of(journal, run.id), journal.load_entries(run.id)
        return self._control(run, progress, journal.writer(run.id), self._inputs_of(run), entries)

    def _control(
        self, run: Run, progress: Progress, writer: RunWriter, inputs: Any, entries: list[Any]
    ) -> Controller:
        settings, workflow = self._settings, self._workflow
        session = Session(run, progress, writer, settings.policy, settings.hooks)
        session.backoff = Backoff() if settings.backs_off else None
        session.must_store = settings.must_store
        session.storable = workflow.storable
        self._owned.callback(session.close)
        ledger = Ledger(session, entries, self._serializer)
        extras = {"inputs": inputs, "config": self._call.config or {}, "context": workflow.context}
        extras["session"] = session  # A rubric adds what its judge spends to the run's usage.
        extras["ledger"] = ledger
        effects = Effects(session, ledger, self._bridge)
        services = Services(session, ledger, effects, self._bridge, extras)
        engine = LangGraphEngine(workflow, services, self._journal.checkpointer())
        history = HistoryReader(self._journal, run.name)
        return Controller(settings, workflow, services, engine, history)

    def _pass_over(self, last: RunSummary) -> str | None:
        with ExitStack() as owned:
            self._own_run(last.id, owned)
            controller, turns = self._reopen(self._journal.load(last.id)), self._turns
            progress = controller.session.progress
            owned.callback(controller.session.close)
            controller.unfinished.thread_moved = turns.has_moved(progress) or turns.was_edited(
                progress
            )
            return pass_over(controller, new_input=not continues(self._call.input))

    def _go_on(self, run: Run, decision: Any) -> Controller | None:
        """Reopen an unfinished run. None if there is nothing that this call can do for it."""
        self.run = run
        controller = self._reopen(run)
        ready = go_on(controller, decision, self._settings, self._workflow, self._turns)
        return controller if ready else None

    def _supervise(self, controller: Controller) -> Loop:
        self._controller, self.run = controller, controller.session.run
        try:
            yield from supervise(controller)
        except BaseException as error:
            if controller.execution is not None:
                _fence_off(controller.execution)
            if isinstance(error, CANCELLATIONS):
                # The cancellation itself must reach the caller, whatever else is being torn down.
                with suppress(StoreError, Stop, asyncio.CancelledError):
                    controller.unfinished.cancel()
            elif isinstance(error, StoreError) and not isinstance(error, OwnershipLost):
                with suppress(StoreError):
                    controller.unfinished.keep_what_stands()
            with suppress(StoreError):
                controller.session.save_at_end()
            if isinstance(error, Exception):
                error.add_note(f"Run {self.run.id} is unfinished, and can be resumed.")
            raise

    # The result

    def last_chunks(self) -> list[Any]:
        """The chunks that were held back until the run had ended and its locks were free."""
        execution = self._controller.execution if self._controller else None
        return execution.release_chunks() if execution else []

    def result(self) -> Any:
        """What the graph's own `invoke` would return, or raise."""
        run, controller = self.run, self._controller
        execution = controller.execution if controller else None
        if controller and controller.session.observing and execution is not None:
            if execution.error is not None:
                raise execution.error
        elif run.status == Status.FAILED and controller and controller.error:
            controller.error.add_note(str(RecoveryFailed(run)))
            raise controller.error
        elif run.status in (Status.FAILED, Status.ESCALATED):
            raise RecoveryFailed(run) from (controller.cause if controller else None)
        self.pass_signal_on()
        return execution.result if execution else run.output

    def pass_signal_on(self) -> None:
        """As a node of another graph, a pause or a command for that graph is raised."""
        execution = self._controller.execution if self._controller else None
        if execution is not None and execution.signal is not None:
            raise execution.signal


def _fence_off(execution: Execution) -> None:
    """Save the steps that have finished, and stop those that are still running."""
    if execution.saver is not None:
        with suppress(Stop):
            execution.saver.save_stragglers()
    execution.recorder.close()
