"""The store as one try of the activity sees it: the run is its own from start to end."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, cast

from recovery.errors import OwnershipLost, RunBusy
from recovery.store.journal import Blob, Entry, Journal, Lock, RunWriter
from recovery.values import Attempt, Run, Status, Step


class HandedOver(OwnershipLost):
    """The worker is leaving, so the run stops at once, unfinished and fit to resume."""


class Claim:
    """Holds the run's lock, so that what the activity reads stays true until it acts on it."""

    def __init__(
        self,
        journal: Journal,
        run_id: str,
        launch: dict[str, Any],
        leaving: threading.Event,
        is_queued: Callable[[str], bool],
    ) -> None:
        self._journal = journal
        self._is_queued = is_queued
        self._name = f"run/{run_id}"
        self._launch = launch
        self._leaving = leaving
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
        return _Writer(self._journal.create(run, progress, inputs), self._leaving).as_writer()

    def writer(self, run_id: str) -> RunWriter:
        return _Writer(self._journal.writer(run_id), self._leaving).as_writer()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._journal, name)


class _Lent:
    """The run's lock as the supervisor gets it. Only the claim releases it."""

    def release(self) -> None:
        pass


class _Writer:
    """Once the worker is leaving, stops the run after a step, while no call is under way."""

    def __init__(self, writer: RunWriter, leaving: threading.Event) -> None:
        self._writer = writer
        self._leaving = leaving
        self._under_way: set[int] = set()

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
            calling = entry.state == "unknown" and "error" not in entry.detail
            if entry.is_effect and (calling or entry.detail.get("undoing")):
                self._under_way.add(entry.id)
            else:
                self._under_way.discard(entry.id)
        if self._leaving.is_set() and not self._under_way and any(s.status == "ok" for s in steps):
            raise HandedOver("The worker has left the run.")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._writer, name)
