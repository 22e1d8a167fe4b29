"""One SQLite connection, shared between threads and never carried across a fork."""

from __future__ import annotations

import errno
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from recovery_checkpoints import _schema
from recovery_checkpoints._errors import CheckpointStoreError, Unusable, corrupt

_MEMORY = ":memory:"
_WAL_BYTES_KEPT = 8 << 20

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
    def __init__(self, path: str | os.PathLike[str], *, synchronous: str, timeout: float) -> None:
        self._connection: sqlite3.Connection | None = None
        name = os.fspath(path)
        # Absolute, so that reconnecting after a change of directory finds the same file.
        self.path = name if name == _MEMORY else str(Path(name).expanduser().resolve())
        self.epoch = 0
        """Changes whenever chunk ids seen earlier may have come to mean something else."""
        self._synchronous = synchronous
        self._timeout = timeout
        self._lock = threading.Lock()
        self._closed = False
        with _registry_lock:
            _databases.add(self)
        with self.transaction():
            pass

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        with self._connected() as connection:
            try:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
                connection.commit()
            except BaseException:
                self.epoch += 1
                with suppress(sqlite3.Error):
                    connection.rollback()
                raise

    def release_space(self) -> None:
        """Hand free pages back to the file system, a few megabytes for each hold of the lock."""
        released = False
        while self._release_some_pages():
            released = True
        if released:
            with self._connected() as connection:
                # Truncating the log stalls writers while it waits for readers, so wait briefly.
                connection.execute("PRAGMA busy_timeout = 200")
                try:
                    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
                finally:
                    connection.execute(f"PRAGMA busy_timeout = {int(self._timeout * 1000)}")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._disconnect()

    def __del__(self) -> None:
        self._disconnect()

    def _release_some_pages(self) -> bool:
        with self._connected() as connection:
            [before] = connection.execute("PRAGMA freelist_count").fetchone()
            if before:
                # executescript runs the pragma to its end; execute would free a single page.
                connection.executescript("PRAGMA incremental_vacuum(4096)")
            [after] = connection.execute("PRAGMA freelist_count").fetchone()
            return bool(after < before)

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                if self._connection is None:
                    self._connection = self._connect()
                yield self._connection
            except (sqlite3.Error, OSError, Unusable) as error:
                raise CheckpointStoreError(
                    f"Cannot use the checkpoint store {self.path}: {_explain(error)}"
                ) from error

    def _connect(self) -> sqlite3.Connection:
        if self._closed:
            raise Unusable("this saver is closed. Create a new RecoverySaver.")
        if self.path != _MEMORY:
            _create_private(Path(self.path))
        connection = sqlite3.connect(
            self.path, timeout=self._timeout, isolation_level=None, check_same_thread=False
        )
        try:
            self._prepare(connection)
        except BaseException:
            connection.close()
            raise
        self.epoch += 1
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                _set_up(connection)
                break
            except sqlite3.OperationalError as error:
                # SQLite skips its busy timeout when connections race to change the journal mode.
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                connection.rollback()
                time.sleep(0.01)
        connection.execute(f"PRAGMA synchronous = {self._synchronous}")
        connection.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT}")
        # Without this, INSERT OR REPLACE would not release the chunks of the row it replaces.
        connection.execute("PRAGMA recursive_triggers = ON")

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()


def _create_private(path: Path) -> None:
    # Closing any descriptor drops this process's locks on a file, so never open an existing one.
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with suppress(FileExistsError):
            path.touch(mode=0o600, exist_ok=False)


def _set_up(connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN")
    version = _schema.stored_format(connection)
    [pages] = connection.execute("PRAGMA page_count").fetchone()
    connection.commit()
    if not pages:
        connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
    if version < len(_schema.MIGRATIONS):
        connection.execute("BEGIN IMMEDIATE")
        _schema.migrate(connection)
        connection.commit()
    try:
        connection.execute("PRAGMA journal_mode = WAL").fetchall()
    except sqlite3.OperationalError as error:
        if _code(error) != sqlite3.SQLITE_READONLY:  # A read-only copy can still be read.
            raise


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _explain(error: Exception) -> str:
    if isinstance(error, Unusable):
        return str(error)
    if _code(error) == sqlite3.SQLITE_CORRUPT:
        return str(corrupt(str(error)))
    code = errno.errorcode.get(error.errno or 0) if isinstance(error, OSError) else _code(error)
    return f"{_PROBLEMS[code]} ({error})" if code in _PROBLEMS else str(error)


_databases: weakref.WeakSet[Database] = weakref.WeakSet()
_registry_lock = threading.Lock()
_held_for_fork: list[Database] = []


def _before_fork() -> None:
    """A child inherits SQLite's belief that it holds locks, but not the locks: so disconnect."""
    _registry_lock.acquire()
    for database in list(_databases):
        database._lock.acquire()
        _held_for_fork.append(database)
        if database.path != _MEMORY:
            database._disconnect()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop()._lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
