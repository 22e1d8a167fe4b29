"""The journal in a SQLite file."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from recovery.errors import StoreError
from recovery.store.database import Database, OpenFile, faults
from recovery.store.journal import Lock
from recovery.store.pieces import RunKey
from recovery.store.sql import SqlJournal, checkpoint_faults
from recovery.store.writer import SqlWriter
from recovery_checkpoints.storage.collector import THREAD_TABLES, collect
from recovery_checkpoints.storage.errors import Unusable

if TYPE_CHECKING:
    from recovery_checkpoints import RecoverySaver


class SqliteJournal(SqlJournal):
    """Runs and their checkpoints in one file, with a folder of lock files beside it."""

    _database: Database

    def __init__(self, path: Path, *, create: bool, wait: float) -> None:
        self.path = self.location = path
        self._place = str(path)
        self._wait = wait
        self._database = Database(path, create=create, wait=wait)
        self._locks = Path(f"{path}-locks")
        self._savers: dict[OpenFile, RecoverySaver] = {}
        self._opening_saver = threading.Lock()

    def try_lock(self, name: str) -> Lock | None:
        from recovery.store import locks

        self._database.current()  # The folder may have been deleted with the store.
        with faults(self.path):
            return locks.try_lock(self._locks, name)

    def _checkpointer(self) -> RecoverySaver:
        from recovery_checkpoints import RecoverySaver

        file = self._database.current()
        if saver := self._savers.get(file):
            return saver
        with checkpoint_faults():
            # Opened outside the lock, so that threads do not add up their waits for the file.
            saver = RecoverySaver(self.path, timeout=self._wait)
            with self._opening_saver:
                if self._savers.setdefault(file, saver) is not saver:
                    saver.close()
                return self._savers[file]

    def close(self) -> None:
        try:
            for saver in list(self._savers.values()):
                with checkpoint_faults():
                    saver.close()
        finally:
            self._database.close()

    def _writer(self, run: RunKey) -> SqlWriter:
        return SqlWriter(self._database.current(), run, self._cipher, self.try_lock)

    def _checkpoint_tables(self) -> Sequence[str]:
        with self._database.read() as connection:
            query = "SELECT 1 FROM sqlite_master WHERE name = 'checkpoint_chunks'"
            return THREAD_TABLES if connection.execute(query).fetchone() else ()

    def _tidy(self) -> bool:
        from recovery.store import locks

        file = self._database.current()
        if self._checkpoint_tables():
            try:
                collect(file.write)
            except Unusable as error:
                raise StoreError(f"{self.path} cannot be cleaned up: {error}") from error
        file.shrink()
        with faults(self.path):
            locks.sweep(self._locks)
        return file.wipe()
