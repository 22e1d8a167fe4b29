"""The journal in a SQLite file."""

from __future__ import annotations

import threading
from pathlib import Path
from typing import TYPE_CHECKING

from recovery.store.database import Database
from recovery.store.journal import Lock
from recovery.store.sql import SqlJournal, checkpoint_faults

if TYPE_CHECKING:
    from recovery_checkpoints import RecoverySaver


class SqliteJournal(SqlJournal):
    _database: Database

    def __init__(self, path: Path, *, create: bool) -> None:
        self.path = path
        self._place = str(path)
        self._database = Database(path, create=create)
        self._locks = Path(f"{path}-locks")
        self._saver: RecoverySaver | None = None
        self._opening_saver = threading.Lock()

    def try_lock(self, name: str) -> Lock | None:
        from recovery.store import locks

        with self._database.faults():
            return locks.try_lock(self._locks, name)

    def checkpointer(self) -> RecoverySaver:
        from recovery_checkpoints import RecoverySaver

        with self._opening_saver, checkpoint_faults():
            if self._saver is None:
                self._saver = RecoverySaver(self.path)
            return self._saver

    def close(self) -> None:
        try:
            if self._saver is not None:
                with checkpoint_faults():
                    self._saver.close()
        finally:
            self._database.close()

    def _delete_checkpoints(self, threads: list[str]) -> None:
        with self._database.read() as connection:
            query = "SELECT 1 FROM sqlite_master WHERE name GLOB 'checkpoint_*'"
            has_checkpoints = connection.execute(query).fetchone()
        if has_checkpoints:
            self.checkpointer().delete_threads(threads)

    def _tidy(self) -> None:
        from recovery.store import locks

        self._database.shrink()
        with self._database.faults():
            locks.sweep(self._locks)
