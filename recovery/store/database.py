"""One connection to the SQLite file: opening it safely, transactions, and its faults."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from recovery.errors import RecoveryError, StoreError
from recovery.store.schema import MIGRATION_SET, MIGRATIONS

APPLICATION_ID = 0x52435652
"""Marks the file as ours. The checkpointer, which shares the file, uses the same number."""

BUSY_SECONDS = 120
_VACUUM_PAGES = 2000

_DAMAGED = "is damaged. Restore a backup, try `sqlite3 FILE .recover`, or use another path"
_FOREIGN = "is not a store of agent-recovery, and was left as it is. Use another path"
_READ_ONLY = "is read-only. Make the file and its folder writable, or use another path"
_FAULTS = {
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full. Free some space, or run `recovery prune`",
    sqlite3.SQLITE_IOERR: "could not be read or written. Check that its disk is not full or faulty",
    sqlite3.SQLITE_READONLY: _READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check the path and its permissions",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: "is damaged or is not a SQLite file, and was left as it is. "
    "Use another path",
    sqlite3.SQLITE_BUSY: "is locked by another process. End that process's transaction",
    sqlite3.SQLITE_TOOBIG: "cannot hold a value of over 1 GB. Keep such data out of the state",
}

# Closing any descriptor of a file drops all of this process's SQLite locks on it, so no thread
# may connect while another is creating the file.
_creating = threading.Lock()
_inherited: list[sqlite3.Connection] = []


class Database:
    def __init__(self, path: Path, *, create: bool) -> None:
        self.path = path
        self._create = create
        self._open()

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        """A consistent view. A row that cannot be decoded is reported as damage."""
        try:
            with self._transaction("BEGIN") as connection:
                yield connection
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            if isinstance(error, RecoveryError):
                raise
            raise StoreError(f"{self.path} {_DAMAGED} (a row cannot be decoded).") from error

    def write(self, *, durable: bool = False) -> AbstractContextManager[sqlite3.Connection]:
        return self._transaction("BEGIN IMMEDIATE", durable=durable)

    def shrink(self) -> None:
        """Give free pages back to the file system, in pieces so that writers get their turn."""
        with self._lock, self.faults():
            (free,) = self._connection.execute("PRAGMA freelist_count").fetchone()
        for _ in range(0, free, _VACUUM_PAGES):
            with self._lock, self.faults():
                # `execute` would stop after the first page.
                self._connection.executescript(f"PRAGMA incremental_vacuum({_VACUUM_PAGES})")
        with self._lock, self.faults():
            # This holds up writers while it waits for readers, so it does not wait long.
            self._connection.execute("PRAGMA busy_timeout = 1000")
            try:
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            finally:
                self._connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")

    def close(self) -> None:
        if self._pid == os.getpid():
            with self._lock, self.faults():
                self._connection.close()

    @contextmanager
    def faults(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise _explain(self.path, error) from error

    def _transaction(
        self, begin: str, *, durable: bool = False
    ) -> AbstractContextManager[sqlite3.Connection]:
        if self._pid != os.getpid():
            # A forked child may neither use nor close its parent's connection.
            _inherited.append(self._connection)
            self._open()
        return _transact(self.path, self._connection, self._lock, begin, durable)

    def _open(self) -> None:
        self._lock = threading.RLock()
        with self.faults():
            with _creating:
                if self._create:
                    _create_file(self.path)
                connection = _connect(self.path, create=self._create)
            try:
                self._connection = self._prepare(connection)
            except BaseException:
                connection.close()
                raise
        self._pid = os.getpid()

    def _prepare(self, connection: sqlite3.Connection) -> sqlite3.Connection:
        applied = _applied_migrations(self.path, connection)
        if not applied and not self._create:
            # Only checkpoints are here, or another process is still setting the file up.
            connection.close()
            connection = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
            _migrate(self.path, connection)
        elif applied != set(MIGRATIONS):
            _set_file_modes(connection)
            _migrate(self.path, connection)
        connection.execute("PRAGMA synchronous = NORMAL")
        return connection


@contextmanager
def _transact(
    path: Path, connection: sqlite3.Connection, lock: threading.RLock, begin: str, durable: bool
) -> Iterator[sqlite3.Connection]:
    with lock:
        try:
            try:
                if durable:
                    connection.execute("PRAGMA synchronous = FULL")
                connection.execute(begin)
                yield connection
                connection.execute("COMMIT")
            finally:
                if connection.in_transaction:
                    connection.rollback()
                if durable:
                    connection.execute("PRAGMA synchronous = NORMAL")
        except sqlite3.Error as error:
            raise _explain(path, error) from error


def _explain(path: Path, error: sqlite3.Error | OSError) -> StoreError:
    if isinstance(error, OSError):
        remedy = "cannot be used. Check the path, its permissions and the free space"
    else:
        remedy = _FAULTS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "cannot be used")
    return StoreError(f"{path} {remedy} ({error}).")


def _create_file(path: Path) -> None:
    """SQLite gives the write-ahead log the permissions of the file."""
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))


def _connect(path: Path, *, create: bool) -> sqlite3.Connection:
    if not path.exists():
        raise StoreError(f"There is no store at {path}. Name one with --db or RECOVERY_DB.")
    if not path.is_file():
        raise StoreError(f"{path} is not a file. Name the store's file, such as {path}/runs.db.")
    mode = "rw"
    if not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)):
        if create:
            raise StoreError(f"{path} {_READ_ONLY}.")
        # With no log there is no writer, and SQLite must be kept from trying to make one.
        mode = "ro" if Path(f"{path}-wal").exists() else "ro&immutable=1"
    return sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        uri=True,
        timeout=BUSY_SECONDS,
        isolation_level=None,
        check_same_thread=False,
    )


def _applied_migrations(path: Path, connection: sqlite3.Connection) -> set[str]:
    """Refuses, before anything is written, a file that is another program's or too new."""
    owner, tables, has_migrations = connection.execute(
        "SELECT (SELECT application_id FROM pragma_application_id), count(*),"
        " sum(name = '_sqlite_migrations') FROM sqlite_master"
    ).fetchone()
    if owner != APPLICATION_ID and (owner or tables):
        raise StoreError(f"{path} {_FOREIGN}.")
    if not has_migrations:
        return set()
    query = "SELECT name FROM _sqlite_migrations WHERE migration_set = ?"
    applied = {name for (name,) in connection.execute(query, [MIGRATION_SET])}
    if unknown := applied - set(MIGRATIONS):
        raise StoreError(
            f"{path} was written by a newer version of agent-recovery (migration {max(unknown)}), "
            "and was left as it is. Upgrade the package, or use another path."
        )
    return applied


def _set_file_modes(connection: sqlite3.Connection) -> None:
    from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random

    # SQLite does not wait for other processes when it changes the journal mode.
    for attempt in Retrying(
        retry=retry_if_exception(
            lambda error: getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY
        ),
        wait=wait_random(0.005, 0.05),
        stop=stop_after_delay(BUSY_SECONDS),
        reraise=True,
    ):
        with attempt:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL").fetchall()
            connection.execute("PRAGMA journal_mode = WAL").fetchall()


def _migrate(path: Path, connection: sqlite3.Connection) -> None:
    # Imported here, since it imports numpy and pandas where they are installed.
    import sqlite_utils

    migrations = sqlite_utils.Migrations(MIGRATION_SET)
    for name, migration in MIGRATIONS.items():
        migrations(name=name)(migration)
    # One transaction around all of them: of several processes, one migrates and the rest wait.
    with _transact(path, connection, threading.RLock(), "BEGIN IMMEDIATE", durable=False):
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        migrations.apply(sqlite_utils.Database(connection, execute_plugins=False))
