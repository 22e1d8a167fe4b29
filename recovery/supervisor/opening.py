"""Makes a new run, or reopens a stored one, with all that its controller needs."""

from __future__ import annotations

import uuid
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from recovery.engines.protocol import Workflow
from recovery.learning import HistoryReader
from recovery.runtime import crash_points
from recovery.runtime.backoff import Backoff
from recovery.runtime.effects import Effects
from recovery.runtime.ledger import Ledger
from recovery.runtime.progress import Progress, can_go_on, progress_of
from recovery.runtime.recorder import Services
from recovery.runtime.session import Session
from recovery.store.journal import Entry, Journal, RunWriter, own_run
from recovery.supervisor.controller import Controller
from recovery.supervisor.safeguards import safeguards_of
from recovery.supervisor.settings import Settings
from recovery.supervisor.unrecorded import MarkingWriter, marker_of
from recovery.values import Attempt, Run, Trace
from recovery.values.plain import plain


@dataclass(frozen=True)
class Opener:
    """Opens the runs of one call. They stay open until `owned` is closed."""

    settings: Settings
    workflow: Workflow
    journal: Journal
    name: str
    owned: ExitStack

    def create(self, run_id: str | None, given: Any, labels: dict[str, str]) -> Controller:
        workflow = self.workflow
        run_id = run_id or uuid.uuid4().hex[:12]
        own_run(self.journal, run_id, self.owned)
        trace = Trace(inputs=plain(workflow.traced_input(given)), source=workflow.kind)
        attempt = Attempt(trace=trace)
        run = Run(id=run_id, name=self.name, thread_id=workflow.thread_id, attempts=[attempt])
        run.labels = labels
        progress = workflow.first_progress(given, self.journal)
        progress.safeguards = safeguards_of(self.settings)
        progress.given = workflow.given()
        inputs = None
        # An input that cannot be serialised is reported at its first checkpoint.
        with suppress(Exception):
            inputs = workflow.stored_input(given, self.journal)
        writer = self.journal.create(run, progress.model_dump(), inputs)
        crash_points.reached("run_created")
        controller = self.control(run, progress, writer, given, [])
        controller.input = given
        controller.session.emit("run_started", f"started {self.name}")
        for warning in workflow.first_warnings():
            controller.session.warn(warning)
        return controller

    def reopen(self, run: Run) -> Controller:
        """The caller owns the run."""
        journal = self.journal
        progress, entries = progress_of(journal, run.id), journal.load_entries(run.id)
        return self.control(run, progress, journal.writer(run.id), self.inputs_of(run), entries)

    def inputs_of(self, run: Run) -> Any:
        blob = self.journal.load_progress(run.id)[1]
        return self._serializer.loads_typed(blob) if blob else run.attempts[0].trace.inputs

    @property
    def _serializer(self) -> Any:
        return self.workflow.serializer(self.journal)

    def control(
        self, run: Run, progress: Progress, writer: RunWriter, inputs: Any, entries: list[Entry]
    ) -> Controller:
        settings, workflow = self.settings, self.workflow
        if (marker := marker_of(self.journal, run)) and not settings.must_store:
            writer = marking = MarkingWriter(writer, marker, entries)
            self.owned.callback(lambda: marking.close(ledger.standing()))
        session = Session(run, progress, writer, settings.policy, settings.hooks)
        session.backoff = Backoff() if settings.backs_off else None
        session.must_store = settings.must_store
        session.storable = workflow.storable
        self.owned.callback(session.close)
        ledger = Ledger(session, entries, self._serializer)
        config = workflow.call.config or {}
        extras = {"inputs": inputs, "config": config, "context": workflow.context}
        extras["session"] = session  # A rubric adds what its judge spends to the run's usage.
        extras["ledger"] = ledger
        effects = Effects(session, ledger, workflow.bridge)
        services = Services(session, ledger, effects, workflow.bridge, extras)
        engine = workflow.engine(services, self.journal)
        self.owned.callback(lambda: engine.close(may_go_on=can_go_on(run)))
        history = HistoryReader(self.journal, run.name)
        return Controller(settings, workflow, services, engine, history)
