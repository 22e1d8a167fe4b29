"""Makes a run whose first attempt is a copy of a stored attempt.

The copy shares nothing with the run that it came from, so either can be deleted.
"""

from __future__ import annotations

import uuid
from collections.abc import Sequence

from recovery.engines.past import Held
from recovery.runtime.progress import Inheritance, Progress
from recovery.store.journal import Entry, own_run
from recovery.supervisor.controller import Controller
from recovery.supervisor.opening import Opener
from recovery.supervisor.safeguards import safeguards_of
from recovery.supervisor.stored import StoredRun
from recovery.values import Attempt, Run


def first_attempt(source: Attempt) -> Attempt:
    """As if all its steps had run in one go. What they cost stays on the parent's account."""
    steps = [
        step.model_copy(update={"attempt": 1, "kept": False, "site": dict(step.site)})
        for step in source.trace.steps
    ]
    trace = source.trace.model_copy(update={"steps": steps, "checks": source.trace.checks[:]})
    return Attempt(trace=trace, failure=source.failure)


def as_of_first_attempt(
    entries: Sequence[Entry], stored: StoredRun, source: Attempt
) -> list[Entry]:
    """Copies of a ledger that extends the stored run's, to go with `first_attempt(source)`."""
    tasks = {(step.site.get("task"), step.attempt) for step in source.trace.steps}
    own = {e.id for e in stored.entries if (e.detail.get("task"), e.attempt) in tasks}
    copies = []
    for entry in entries:
        # A person's leave to make one more call was for the run that asked.
        detail = {name: value for name, value in entry.detail.items() if name != "allowed"}
        if entry.id not in own:
            detail.pop("task", None)
        if "asked" in detail:
            detail["asked"] = [1, *detail["asked"][1:]]
        copies.append(entry.model_copy(update={"attempt": 1, "detail": detail}))
    return copies


def first_progress(stored: StoredRun, opener: Opener, inheritance: Inheritance) -> Progress:
    old, workflow = stored.progress, opener.workflow
    turns = workflow.turns(opener.journal, opener.name, observing=False)
    return Progress(
        safeguards=safeguards_of(opener.settings),
        inheritance=inheritance,
        shape=old.shape,
        given=workflow.given(),
        has_thread=old.has_thread and turns.has_thread,
        base=old.base,
        thread_head=workflow.past().thread_head(),
        memory_id=turns.memory_id,
        checkpointer=old.checkpointer,
        adopted=old.adopted,
        turn_limit=old.turn_limit,
        edited_at=old.edited_at,
    )


def fork(
    stored: StoredRun,
    source: Attempt,
    opener: Opener,
    *,
    attempt: Attempt,
    progress: Progress,
    entries: list[Entry],
    labels: dict[str, str] | None = None,
) -> Controller:
    """Store and open the new run, whose first attempt is `attempt`, in the opener's journal."""
    parent, journal = stored.run, opener.journal
    run = Run(
        id=uuid.uuid4().hex[:12],
        name=parent.name,
        thread_id=parent.thread_id,
        parent=parent.id,
        labels=labels or {},
        attempts=[attempt],
    )
    own_run(journal, run.id, opener.owned)
    writer = journal.create(run, progress.model_dump(), stored.journal.load_progress(parent.id)[1])
    writer.record(attempt, attempt.trace.steps, entries, durable=True)
    controller = opener.control(run, progress, writer, stored.opener.inputs_of(parent), entries)
    opener.workflow.past().copy_checkpoints(stored.held(source), Held(controller.session, journal))
    return controller
