"""A run, its reruns, and theirs. They have one ledger, which the newest of them holds.

A rerun takes its trace from its parent but its ledger from the newest, so it knows what its
siblings have done. The others are then over for good. Each notes that the ledger has moved on,
so that deleting the newest does not make the rest forget an act.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack
from dataclasses import dataclass

from recovery.errors import RunBusy, UsageError
from recovery.runtime.progress import Progress, progress_of
from recovery.store.journal import Entry, Journal
from recovery.supervisor.drivers import Wait
from recovery.supervisor.stored import StoredRun
from recovery.supervisor.unrecorded import marker_of
from recovery.values import Run, RunSummary, Status
from recovery.values.plain import digest

_WAIT_SECONDS = 600.0
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Member:
    """One run of a family."""

    run: RunSummary
    progress: Progress


class Family:
    """The family of a stored run, as it stood when it was read."""

    def __init__(self, stored: StoredRun) -> None:
        self._stored = stored
        self._journal: Journal = stored.journal
        run = stored.run
        # An id can be used again once its run is deleted.
        self.name = stored.progress.family or digest([run.id, run.started_at.timestamp()])
        self.members = self._read()
        """The newest first."""
        self._marked: list[str] = []

    def _read(self) -> list[Member]:
        journal = self._journal
        runs = journal.runs(family=self.name)
        if all(run.id != self._stored.run.id for run in runs):
            runs.append(self._stored.run)
        members = (Member(run, progress_of(journal, run.id)) for run in runs)
        return [each for each in members if not each.progress.is_half_made]

    def own(self, until: ExitStack, *, thread: str | None) -> Generator[Wait, None, None]:
        """Take all the runs' locks and the thread's, or none: others take them in either order."""
        for _ in range(int(_WAIT_SECONDS / _POLL_SECONDS)):
            ids = [each.run.id for each in self.members]
            with ExitStack() as held:
                names = [*filter(None, [thread]), *(f"run/{id}" for id in ids)]
                owns_all = all(self._take(name, held) for name in names)
                self.members = self._read() if owns_all else self.members
                if owns_all and ids == [each.run.id for each in self.members]:
                    until.enter_context(held.pop_all())
                    return
            yield Wait(_POLL_SECONDS, real=True)
        raise RunBusy(
            f"Run {self._stored.run.id}, a rerun of it, or its thread has been busy for "
            f"{_WAIT_SECONDS:g} seconds. Try again once that work has ended."
        )

    def _take(self, name: str, until: ExitStack) -> bool:
        if lock := self._journal.try_lock(name):
            until.callback(lock.release)
        return lock is not None

    def ledger(self) -> list[Entry]:
        """Raises `UsageError` if it may lack an act."""
        newest, asked = self.members[0], self._stored.run.id
        if gone := newest.progress.ledger_moved_to:
            raise UsageError(
                f"Run {asked} cannot be rerun: its rerun {gone} has been deleted, and with it the "
                "record of what it did, so another could act twice. Start a new run."
            )
        marker = marker_of(self._journal, newest.run)
        if marker is not None and marker.exists():
            raise UsageError(
                f"Run {asked} cannot be rerun: run {newest.run.id} went on after its database had "
                "failed, so it may have acted in steps that are not stored. Start a new run."
            )
        return self._journal.load_entries(newest.run.id)

    def later_turns(self) -> list[str]:
        """The other runs that have come to the thread since the family's oldest, oldest first."""
        run, ids = self._stored.run, {each.run.id for each in self.members}
        if run.thread_id is None:
            return []
        on_thread = [each.id for each in self._journal.runs(name=run.name, thread_id=run.thread_id)]
        oldest = max((at for at, id in enumerate(on_thread) if id in ids), default=0)
        later = [id for id in reversed(on_thread[:oldest]) if id not in ids]
        return [id for id in later if not progress_of(self._journal, id).is_off_thread]

    def hand_over(self, rerun: Run) -> None:
        """The caller owns every member."""
        for member in self.members:
            is_concerned = member is self.members[0] or member.run.id == rerun.parent
            if member.progress.ledger_moved_to and not is_concerned:
                continue
            run = self._journal.load(member.run.id, deferred=True)
            if is_concerned:
                run.record_decision("rerun", note=rerun.id)
            if run.status.resumable:
                run.status, run.escalation = Status.FAILED, None
                run.reason = f"the rerun {rerun.id} took its place"
            if not member.progress.ledger_moved_to:
                self._marked.append(run.id)
            self._amend(run, member.progress.ledger_moved_to or rerun.id)

    def take_back(self) -> None:
        """The rerun has ended and changed nothing, so it can be deleted at no loss."""
        for run_id in self._marked:
            self._amend(self._journal.load(run_id, deferred=True), None)

    def _amend(self, run: Run, moved_to: str | None) -> None:
        progress, _ = self._journal.load_progress(run.id)
        progress |= {"family": self.name, "ledger_moved_to": moved_to, "cancelled": False}
        self._journal.writer(run.id).save(run, progress)
