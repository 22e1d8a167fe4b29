"""The checkpointer's hold on its file, and what it says of that file's faults."""

from __future__ import annotations

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from recovery_checkpoints import _schema
from recovery_checkpoints._errors import CheckpointStoreError
from recovery_checkpoints.storage import collector
from recovery_checkpoints.storage.connection import MEMORY
from recovery_checkpoints.storage.errors import Unusable, corrupt
from recovery_checkpoints.storage.file import Closed, Replaced, SqliteFile, error_code

_FAULTS = (sqlite3.Error, OSError, Unusable)
_FULL = "the disk is full. Free some space and try again."
_READ_ONLY = "it is read-only. Make the file and its folder writable, or use another path."
_PROBLEMS = {
    sqlite3.SQLITE_FULL: _FULL,
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_PERM: _READ_ONLY,
    sqlite3.SQLITE_IOERR: "the disk failed a read or write. Check that it is not full or faulty.",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened. Check that it is a file in a writable folder.",
    sqlite3.SQLITE_NOTADB: "it is not a SQLite database, or it is corrupt. Use another path.",
    sqlite3.SQLITE_BUSY: "another connection kept it locked. End that one, or raise `timeout`.",
    errno.errorcode[errno.ENOSPC]: _FULL,
    errno.errorcode[errno.EROFS]: _READ_ONLY,
    errno.errorcode[errno.EACCES]: _READ_ONLY,
}


class Database:
    """Transactions whose every fault is a `CheckpointStoreError`."""

    def __init__(self, path: str | os.PathLike[str], *, synchronous: str, timeout: float) -> None:
        name = os.fspath(path)
        # Absolute, so that reconnecting after a change of directory finds the same file.
        self.path = name if name == MEMORY else str(Path(name).expanduser().resolve())
        self._rollbacks = 0
        with self._faults():
            self._file = SqliteFile(self.path, _schema, wait=timeout, synchronous=synchronous)
        try:
            with self.transaction():
                pass
        except BaseException:
            self.close()
            raise

    @property
    def epoch(self) -> int:
        """Changes whenever chunk ids seen earlier may have come to mean something else."""
        return self._rollbacks + self._file.connections

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with self._file.transaction(write=write) as connection:
                try:
                    yield connection
                    connection.commit()
                except BaseException:
                    # Counted before the lock is given up, so that no thread trusts its caches.
                    self._rollbacks += 1
                    raise
        except _FAULTS as error:
            raise self._fault(error) from error

    def collect(self) -> None:
        """Delete the chunks that nothing refers to, and give their space back."""
        collector.collect(lambda: self.transaction(write=True))
        with self._faults():
            self._file.shrink()

    def close(self) -> None:
        with self._faults():
            self._file.close()

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except _FAULTS as error:
            raise self._fault(error) from error

    def _fault(self, error: Exception) -> CheckpointStoreError:
        return CheckpointStoreError(
            f"Cannot use the checkpoint store {self.path}: {_explain(error)}"
        )


def _explain(error: Exception) -> str:
    if isinstance(error, Unusable):
        return str(error)
    if isinstance(error, Closed):
        return "this saver is closed. Create a new RecoverySaver."
    if isinstance(error, Replaced):
        return "it was deleted or replaced while in use. Create a new RecoverySaver."
    code: int | str | None = error_code(error)
    if code == sqlite3.SQLITE_CORRUPT:
        return str(corrupt(str(error)))
    if not code and isinstance(error, OSError):
        code = errno.errorcode.get(error.errno or 0)
    return f"{_PROBLEMS[code]} ({error})" if code in _PROBLEMS else str(error)
