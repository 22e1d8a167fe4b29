"""One call of a supervisor: finds or makes its run, owns it, and gives the caller the result."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from recovery.engines.protocol import Call, Source, Workflow
from recovery.errors import OwnershipLost, RecoveryFailed, StoreError, UsageError
from recovery.intercept.scope import Stop
from recovery.runtime.bridge import Bridge
from recovery.runtime.progress import progress_of, stopped_by_outage
from recovery.runtime.sealed import refuse_inner_run
from recovery.store.journal import EncryptedRun, Journal, check_run_id, own_run
from recovery.store.labels import Labels, read_labels
from recovery.supervisor.controller import Controller
from recovery.supervisor.decisions import read_decision
from recovery.supervisor.drivers import CANCELLATIONS, Loop, Wait
from recovery.supervisor.going_on import go_on
from recovery.supervisor.labelling import labels_of
from recovery.supervisor.loop import supervise
from recovery.supervisor.opening import Opener
from recovery.supervisor.ownership import own_thread
from recovery.supervisor.passing_over import pass_over
from recovery.supervisor.settings import Settings
from recovery.supervisor.stored import StoredRun
from recovery.supervisor.unrecorded import marker_of
from recovery.supervisor.unstored import Scratch, Unstored
from recovery.values import Run, RunSummary, Status


class Job:
    """One call of a supervisor's method, from finding its run to handing over the result."""

    def __init__(
        self,
        source: Source,
        settings: Settings,
        journal: Callable[[], Journal],
        call: Call,
        bridge: Bridge,
        labels: Labels | None = None,
    ) -> None:
        self._source = source
        self._settings = settings
        self._open_journal = journal
        self._call = call
        self._bridge = bridge
        self._given_labels = labels
        self._observing = settings.policy.mode == "observe"
        self.owned = ExitStack()
        self._controller: Controller | None = None
        self.run: Run

    # The two ways in

    def start(self, run_id: str | None) -> Loop:
        """Run the call's input, which may continue the thread's unfinished run."""
        check_run_id(run_id)
        refuse_inner_run()
        with self.owned:
            try:
                controller = yield from self._find_or_create(run_id)
            except StoreError as error:
                if self._settings.must_store or isinstance(error, OwnershipLost):
                    raise
                self._use(self.owned.enter_context(closing(Unstored(error))).as_journal())
                controller = self._opener.create(run_id, self._call.input, self.labels)
                controller.session.stop_storing(error)
            if controller is not None:
                yield from self.supervise(controller)

    def _find_or_create(self, run_id: str | None) -> Generator[Wait, None, Controller | None]:
        labels = self.labels  # Refused before anything is written.
        self._prepare()
        yield from self._own_thread()
        turns = self._turns
        if turns.was_deleted():
            turns.erase()
        if unfinished := turns.to_continue():
            own_run(self._journal, unfinished.id, self.owned)
            return self._go_on(self._journal.load(unfinished.id), turns.decision())
        failed = turns.failed_turn_to_repeat()
        warning = self._pass_over(last) if (last := turns.to_pass_over()) else None
        given = self._call.input
        if repeated := failed and self._journal.load(failed):
            given, labels = self._opener.inputs_of(repeated), labels | repeated.labels
        controller = self._opener.create(run_id, given, labels)
        if warning:
            controller.session.warn(warning)
        return controller

    def resume(self, run_id: str, decision: Any) -> Loop:
        refuse_inner_run()
        with self.owned:
            self._journal = self._open_journal()
            run_lock = self.owned.enter_context(ExitStack())
            own_run(self._journal, run_id, run_lock)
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
            if self._turns.was_deleted(run.id):
                run_lock.close()
                self._turns.erase()
                raise UsageError(
                    f"The thread {run.thread_id!r} was deleted from its checkpointer, so run "
                    f"{run.id} has been deleted too. Start a new run."
                )
            if controller := self._go_on(run, decision):
                yield from self.supervise(controller)

    def load(self, run_id: str) -> Run:
        """A stored run. The graph is built only if the run needs its checkpointer's cipher."""
        self._journal = self._open_journal()
        try:
            return self._journal.load(run_id)
        except EncryptedRun as error:
            config: Any = dict(self._call.config or {})
            configurable = {"thread_id": error.thread_id, **config.get("configurable", {})}
        call = replace(self._call, config=config | {"configurable": configurable})
        self._journal = self._journal.encrypted_like(
            self._source.workflow(call, self._bridge).serde
        )
        return self._journal.load(run_id)

    def open_stored(self, run_id: str) -> StoredRun:
        """A run to go back into. This call moves to its thread, and takes no lock."""
        run = self.load(run_id)
        self._call = self._call_on_thread_of(run)
        self._prepare()
        progress, entries = progress_of(self._journal, run.id), self._journal.load_entries(run.id)
        return StoredRun(run, progress, entries, self._opener)

    def open_unstored(self, thread_id: str | None) -> Opener:
        """This call on that thread, for a run that opens no database."""
        config = dict(self._call.config or {})
        if thread_id is not None:
            config["configurable"] = {**config.get("configurable", {}), "thread_id": thread_id}
        workflow = self._source.workflow(replace(self._call, config=config), self._bridge)
        name = self._settings.name or workflow.name
        return Opener(self._settings, workflow, Scratch(None).as_journal(), name, self.owned)

    # Ownership

    def _prepare(self) -> None:
        self._name = self._settings.name or self._workflow.name
        self._use(self._open_journal().encrypted_like(self._workflow.serde))
        self._turns.follow_deletions()

    def _use(self, journal: Journal) -> None:
        self._journal = journal
        self._turns = self._workflow.turns(journal, self._name, observing=self._observing)
        self._opener = Opener(self._settings, self._workflow, journal, self._name, self.owned)

    @cached_property
    def _workflow(self) -> Workflow:
        return self._source.workflow(self._call, self._bridge)

    @cached_property
    def labels(self) -> dict[str, str]:
        return labels_of(self._workflow, self._given_labels)

    def _own_thread(self) -> Generator[Wait, None, None]:
        workflow = self._workflow
        if self._turns.has_thread and not (workflow.nested or self._observing):
            yield from own_thread(self._journal, self._name, str(workflow.thread_id), self.owned)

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

    # Earlier runs

    def _pass_over(self, last: RunSummary) -> str | None:
        with ExitStack() as owned:
            own_run(self._journal, last.id, owned)
            controller, turns = self._opener.reopen(self._journal.load(last.id)), self._turns
            progress = controller.session.progress
            owned.callback(controller.session.close)
            controller.unfinished.thread_moved = turns.has_moved(progress) or turns.was_edited(
                progress
            )
            return pass_over(controller, new_input=turns.is_new_input)

    def _go_on(self, run: Run, decision: Any) -> Controller | None:
        """Reopen an unfinished run. None if there is nothing that this call can do for it."""
        self.run = run
        marker = marker_of(self._journal, run)
        unrecorded = marker if marker and marker.exists() and not self._observing else None
        if not _gives_up(run, decision):
            self._check_can_go_on(run, unrecorded=unrecorded is not None)
        run.labels = read_labels(self.labels | run.labels, f"Run {run.id}, with these labels,")
        controller = self._opener.reopen(run)
        ready = go_on(controller, decision, self._settings, self._workflow, self._turns)
        if unrecorded:
            unrecorded.unlink(missing_ok=True)
        return controller if ready else None

    def _check_can_go_on(self, run: Run, *, unrecorded: bool) -> None:
        if unrecorded:
            raise UsageError(
                f"Run {run.id} went on after its database had failed, so it may have acted in "
                "steps that are not stored, and resuming it would repeat them. Look at what it "
                'did, and end it with the decision "give_up".'
            )
        if self._turns.is_elsewhere(progress_of(self._journal, run.id)):
            raise UsageError(
                f"The thread {run.thread_id!r} of run {run.id} is empty in this checkpointer. "
                "Resume the run with the one that it began on. If the thread was deleted, end "
                'the run with the decision "give_up".'
            )

    def supervise(self, controller: Controller) -> Loop:
        self._controller, self.run = controller, controller.session.run
        try:
            yield from supervise(controller)
            controller.unfinished.keep_while_escalated()
        except BaseException as error:
            if controller.execution is not None:
                controller.execution.fence_off()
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


def _gives_up(run: Run, decision: Any) -> bool:
    waiting = run.model_copy(update={"status": Status.RUNNING})
    return decision is not None and read_decision(waiting, decision).choice == "give_up"
