"""Tells a run that went on without its database from one that crashed at its last stored step.

Resuming the first would repeat the acts that were never stored. The database cannot say so, since
it is what failed, so an empty file beside it does.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from recovery.errors import StoreError
from recovery.store.journal import Entry, Journal, RunWriter
from recovery.values import Attempt, Run, Step
from recovery.values.plain import digest


def marker_of(journal: Journal, run: Run) -> Path | None:
    location = getattr(journal, "location", None)
    if not isinstance(location, Path):
        return None
    return Path(f"{location}-locks", f"{digest([run.id, run.started_at.timestamp()])}.unrecorded")


class MarkingWriter:
    """Writes a run, and keeps its marker for as long as the stored ledger may lack an act."""

    def __init__(self, writer: RunWriter, marker: Path, stored: Iterable[Entry]) -> None:
        self._writer = writer
        self._marker = marker
        self._stored = {entry.id for entry in stored}
        self._has_marked = False

    def save(self, run: Run, progress: dict[str, Any], attempts: Sequence[Attempt] = ()) -> None:
        self._write(lambda: self._writer.save(run, progress, attempts))

    def record(
        self,
        attempt: Attempt,
        steps: Sequence[Step] = (),
        entries: Sequence[Entry] = (),
        *,
        durable: bool = False,
    ) -> None:
        self._write(lambda: self._writer.record(attempt, steps, entries, durable=durable))
        self._stored.update(entry.id for entry in entries)

    def confirm(self) -> None:
        self._write(self._writer.confirm)

    def close(self, standing: Iterable[Entry]) -> None:
        """The owner is leaving with these acts made."""
        if self._has_marked and all(entry.id in self._stored for entry in standing):
            with suppress(OSError):
                self._marker.unlink()

    def _write(self, write: Callable[[], None]) -> None:
        try:
            write()
        except StoreError:
            with suppress(OSError):
                self._marker.touch(0o600, exist_ok=False)
                self._has_marked = True
            raise
