"""Makes a new run, or reopens a stored one, with all that its controller needs."""

from __future__ import annotations

import uuid
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from recovery.engines.langgraph.engine import LangGraphEngine
from recovery.engines.langgraph.thread import memory_id
from recovery.engines.langgraph.workflow import Workflow, continues
from recovery.errors import UsageError
from recovery.learning import HistoryReader
from recovery.runtime import crash_points
from recovery.runtime.backoff import Backoff
from recovery.runtime.effects import Effects
from recovery.runtime.ledger import Ledger
from recovery.runtime.progress import Progress
from recovery.runtime.recorder import Services
from recovery.runtime.session import Session
from recovery.store.journal import Entry, Journal, RunWriter, own_run
from recovery.supervisor.controller import Controller
from recovery.supervisor.safeguards import safeguards_of
from recovery.supervisor.settings import Settings
from recovery.supervisor.turns import progress_of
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
        continuing = continues(given) or workflow.resuming
        if getattr(given, "resume", None) is not None and workflow.thread is None:
            raise UsageError(
                "Command(resume=…) found no paused run. Pass the thread_id that the run began "
                "with, or call resume(run_id, answer=…)."
            )
        run_id = run_id or uuid.uuid4().hex[:12]
        own_run(self.journal, run_id, self.owned)
        attempt = Attempt(trace=Trace(inputs=plain(workflow.storable(given))))
        run = Run(id=run_id, name=self.name, thread_id=workflow.thread_id, attempts=[attempt])
        run.labels = labels
        head = workflow.thread.head(workflow.ns) if workflow.thread else None
        progress = Progress(
            safeguards=safeguards_of(self.settings),
            has_thread=workflow.thread is not None,
            nested=workflow.nested,
            base=head,
            thread_head=head,
            memory_id=memory_id(workflow.saver),
            checkpointer=workflow.thread.place if workflow.thread else None,
            adopted=continuing and head is not None,
        )
        # If the checkpointer cannot be opened, that must show before the run is stored.
        self.journal.checkpointer()
        inputs = None
        # An input that cannot be serialised is reported at its first checkpoint.
        with suppress(Exception):
            inputs = self._serializer.dumps_typed(workflow.storable(given))
        writer = self.journal.create(run, progress.model_dump(), inputs)
        crash_points.reached("run_created")
        controller = self._control(run, progress, writer, given, [])
        controller.input = given
        controller.session.emit("run_started", f"started {self.name}")
        if workflow.saver is not None and workflow.thread is None:
            controller.session.warn(
                "The config has no thread_id, so nothing is saved to the graph's own checkpointer."
            )
        return controller

    def reopen(self, run: Run) -> Controller:
        """The caller owns the run."""
        journal = self.journal
        progress, entries = progress_of(journal, run.id), journal.load_entries(run.id)
        return self._control(run, progress, journal.writer(run.id), self.inputs_of(run), entries)

    def inputs_of(self, run: Run) -> Any:
        blob = self.journal.load_progress(run.id)[1]
        return self._serializer.loads_typed(blob) if blob else run.attempts[0].trace.inputs

    @property
    def _serializer(self) -> Any:
        return self.workflow.permit(self.workflow.saver or self.journal.checkpointer()).serde

    def _control(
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
        engine = LangGraphEngine(workflow, services, self.journal.checkpointer())
        history = HistoryReader(self.journal, run.name)
        return Controller(settings, workflow, services, engine, history)
