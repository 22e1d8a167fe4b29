"""Tells a run that went on without its database from one that crashed at its last stored step.

Resuming the first would repeat the acts that were never stored. The database cannot say so, since
it is what failed, so a marker does: an empty file beside a SQLite store, or what a server's journal
keeps until the server is back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from recovery.errors import OwnershipLost, StoreError
from recovery.store.journal import Entry, Journal, RunWriter
from recovery.values import Attempt, Run, RunSummary, Step
from recovery.values.plain import digest


class Marker(Protocol):
    """A file, or what stands for one."""

    def touch(self, mode: int, exist_ok: bool) -> None: ...

    def exists(self) -> bool: ...

    def unlink(self, missing_ok: bool = ...) -> None: ...


def marker_of(journal: Journal, run: RunSummary) -> Marker | None:
    name = digest([run.id, run.started_at.timestamp()])
    location = getattr(journal, "location", None)
    if isinstance(location, Path):
        return Path(f"{location}-locks", f"{name}.unrecorded")
    marker: Callable[[str], Marker] | None = getattr(journal, "marker", None)
    return marker(name) if marker else None


class MarkingWriter:
    """Writes a run, and keeps its marker for as long as the stored ledger may lack an act."""

    def __init__(self, writer: RunWriter, marker: Marker, stored: Iterable[Entry]) -> None:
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
        except OwnershipLost:
            raise  # This owner stops, and the run is the new one's to mark.
        except StoreError:
            with suppress(OSError):
                self._marker.touch(0o600, exist_ok=False)
                self._has_marked = True
            raise
