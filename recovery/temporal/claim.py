"""The store as one try of the activity sees it: the run is its own from start to end."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, cast

from recovery.errors import OwnershipLost, RunBusy
from recovery.store.journal import Blob, Entry, Journal, Lock, RunWriter
from recovery.values import Attempt, Run, Status, Step

_FRESH_SECONDS = 0.25


class HandedOver(OwnershipLost):
    """The worker leaves the run, which stops at once, unfinished and fit to resume."""

    def __init__(self, where: str) -> None:
        super().__init__(f"The worker has left the run {where}.")
        self.where = where


class Stopper:
    """Says when a run must stop: its worker is leaving, or Temporal no longer wants it."""

    def __init__(self, leaving: threading.Event, is_wanted: Callable[[], bool | None]) -> None:
        self._leaving = leaving
        self._is_wanted = is_wanted
        self._asked_at = time.monotonic()

    def before_start(self) -> None:
        """A run that was cancelled in the queue can reach a worker before its cancellation does."""
        if self._ask() is False:
            raise HandedOver("before it began")

    def before_act(self) -> None:
        """An act needs Temporal's word: a worker that is cut off would miss a cancellation."""
        if not self._ask():
            raise HandedOver("before an act")

    def after_step(self) -> None:
        """Quick steps share one question."""
        is_due = time.monotonic() - self._asked_at > _FRESH_SECONDS
        if self._leaving.is_set() or (is_due and self._ask() is False):
            raise HandedOver("after a step")

    def _ask(self) -> bool | None:
        answer = self._is_wanted()
        self._asked_at = time.monotonic()
        return answer


class Claim:
    """Holds the run's lock, so that what the activity reads stays true until it acts on it."""

    def __init__(
        self,
        journal: Journal,
        run_id: str,
        launch: dict[str, Any],
        stopper: Stopper,
        is_queued: Callable[[str], bool],
    ) -> None:
        self._journal = journal
        self._is_queued = is_queued
        self._name = f"run/{run_id}"
        self._launch = launch
        self._stopper = stopper
        lock = self._journal.try_lock(self._name)
        if lock is None:
            raise RunBusy(f"Run {run_id} has a live owner that cannot be replaced.")
        self._lock = lock

    def journal(self) -> Journal:
        return cast(Journal, self)

    def encrypted_like(self, serde: Any) -> Journal:
        self._journal = self._journal.encrypted_like(serde)
        return self.journal()

    def close(self) -> None:
        self._lock.release()

    def try_lock(self, name: str) -> Lock:
        """A run that must wait for its thread does so in the queue, where it takes no slot."""
        if name == self._name:
            return _Lent()
        if name.startswith("run/") and self._is_queued(other := name.removeprefix("run/")):
            raise RunBusy(f"Run {other} is ahead of it on its thread.")
        if lock := self._journal.try_lock(name):
            return lock
        raise RunBusy("Another run is working on its thread.")

    def create(self, run: Run, progress: dict[str, Any], inputs: Blob | None) -> RunWriter:
        if progress["has_thread"]:
            # A worker's death frees the thread's lock, but its run must be finished first.
            for last in self._journal.runs(name=run.name, thread_id=run.thread_id, limit=1):
                if last.status == Status.RUNNING and self._is_queued(last.id):
                    raise RunBusy(f"Run {last.id} is ahead of it on its thread.")
        self._journal.save_launch(run.id, self._launch)
        return _Writer(self._journal.create(run, progress, inputs), self._stopper).as_writer()

    def writer(self, run_id: str) -> RunWriter:
        return _Writer(self._journal.writer(run_id), self._stopper).as_writer()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._journal, name)


class _Lent:
    """The run's lock as the supervisor gets it. Only the claim releases it."""

    def release(self) -> None:
        pass


class _Writer:
    """Stops the run before an act, or after a step while no call is under way."""

    def __init__(self, writer: RunWriter, stopper: Stopper) -> None:
        self._writer = writer
        self._stopper = stopper
        self._calls: set[int] = set()
        self._undos: set[int] = set()

    def as_writer(self) -> RunWriter:
        return cast(RunWriter, self)

    def record(
        self,
        attempt: Attempt,
        steps: Sequence[Step] = (),
        entries: Sequence[Entry] = (),
        *,
        durable: bool = False,
    ) -> None:
        self._writer.record(attempt, steps, entries, durable=durable)
        for entry in entries:
            self._calls.discard(entry.id)
            self._undos.discard(entry.id)
            if entry.is_effect and entry.detail.get("undoing"):
                self._undos.add(entry.id)
            elif entry.is_effect and entry.state == "unknown" and "error" not in entry.detail:
                self._calls.add(entry.id)
        if not (self._calls or self._undos) and any(step.status == "ok" for step in steps):
            self._stopper.after_step()

    def confirm(self) -> None:
        """An undo is let through: stopped here, it would pass for one that was cut off."""
        if self._calls:
            self._stopper.before_act()
        self._writer.confirm()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._writer, name)
