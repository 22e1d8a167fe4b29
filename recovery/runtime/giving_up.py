"""Gives up a stored run without its graph, which only an undo would need."""

from __future__ import annotations

import logging
from datetime import UTC, datetime

from recovery.errors import UsageError
from recovery.masking import mask
from recovery.runtime.progress import GIVEN_UP, Progress, can_go_on
from recovery.store.journal import Entry, Journal
from recovery.values import Escalation, Run, Status

log = logging.getLogger("recovery")


def reason_given_up(escalation: Escalation | None) -> str:
    return f"{GIVEN_UP}. {escalation.question}" if escalation else GIVEN_UP


def give_up(journal: Journal, run_id: str, *, by: str | None) -> Run | None:
    """End the run as failed. None, with nothing changed, if that takes the run's supervisor.

    Its thread is brought up to date by its next turn, as after a crash.
    """
    if _needs_supervisor(journal, run_id):
        return None
    with journal.amending(run_id) as (run, progress):
        if not can_go_on(run):
            raise UsageError(f"Run {run.id} is {run.status} and waits for no decision.")
        # Its last owner may have acted since the first look.
        if _needs_supervisor(journal, run_id):
            return None
        has_failed = run.status == Status.FAILED
        reason = (not has_failed and progress.get("failing")) or reason_given_up(run.escalation)
        progress.update(failing=reason, cancelled=False)
        run.record_decision("give_up", by=by)
        run.status, run.reason, run.escalation = Status.FAILED, reason, None
        run.updated_at = datetime.now(UTC)
    log.warning("run %s: failed: %s", run_id, mask(reason))
    return journal.load(run_id)


def _needs_supervisor(journal: Journal, run_id: str) -> bool:
    progress = Progress.model_validate(journal.load_progress(run_id)[0])
    is_writing = progress.committing or bool(progress.committed_writes)
    return is_writing or any(map(_can_be_undone, journal.load_entries(run_id)))


def _can_be_undone(entry: Entry) -> bool:
    return entry.stands and (entry.kind == "memory" or entry.effect == "reversible")
