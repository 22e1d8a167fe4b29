"""The journal's hold on the SQLite file: opening it safely, transactions, and its faults."""

from __future__ import annotations

import logging
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from recovery.errors import RecoveryError, StoreError
from recovery.store.schema import MIGRATION_SET, MIGRATIONS
from recovery_checkpoints.storage.connection import TEMPORARY
from recovery_checkpoints.storage.file import (
    APPLICATION_ID,
    Closed,
    Replaced,
    SqliteFile,
    error_code,
    is_busy,
)

DEFAULT_FOLDER = ".recovery"

log = logging.getLogger("recovery")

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


class OpenFile:
    """Transactions on the file that was at the path when it was opened, and on no later one."""

    def __init__(self, path: Path, *, create: bool, wait: float) -> None:
        self._path = path
        with faults(path):
            if not create and not path.exists():
                raise StoreError(f"There is no store at {path}. Name one with --db or RECOVERY_DB.")
            if path.exists() and not path.is_file():
                raise StoreError(
                    f"{path} is not a file. Name the store's file, such as {path}/runs.db."
                )
            self._file = _open(path, create=create, wait=wait)

    @contextmanager
    def read(self) -> Iterator[sqlite3.Connection]:
        """A consistent view. A row that cannot be decoded is reported as damage."""
        try:
            with self._file.transaction() as connection:
                yield connection
        except (sqlite3.Error, OSError) as error:
            raise _explain(self._path, error) from error
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            if isinstance(error, RecoveryError):
                raise
            raise StoreError(f"{self._path} {_DAMAGED} (a row cannot be decoded).") from error

    @contextmanager
    def write(self, *, durable: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with self._file.transaction(write=True, durable=durable) as connection:
                yield connection
        except (sqlite3.Error, OSError) as error:
            raise _explain(self._path, error) from error

    def was_replaced(self) -> bool:
        with faults(self._path):
            return self._file.was_replaced()

    def shrink(self) -> None:
        with faults(self._path):
            self._file.shrink()

    def wipe(self) -> bool:
        """Zero what deleted rows have left behind. False if another process is in the way."""
        with faults(self._path):
            try:
                self._file.wipe()
            except (sqlite3.Error, OSError) as error:
                if not is_busy(error):
                    raise
                return False
        return True

    def close(self) -> None:
        with faults(self._path):
            self._file.close()


class Database:
    """Transactions on whichever file is at the path: a store that was deleted is made anew."""

    def __init__(self, path: Path, *, create: bool, wait: float) -> None:
        self._path = path
        self._create = create
        self._wait = wait
        self._lock = threading.Lock()
        self._closed = False
        self._file = self._open()

    def current(self) -> OpenFile:
        if self._file.was_replaced():
            with self._lock:
                if not self._closed and self._file.was_replaced():
                    self._file.close()
                    self._file = self._open()
                    log.warning("%s was deleted or replaced while in use.", self._path)
        return self._file

    def read(self) -> AbstractContextManager[sqlite3.Connection]:
        return self.current().read()

    def write(self, *, durable: bool = False) -> AbstractContextManager[sqlite3.Connection]:
        return self.current().write(durable=durable)

    def close(self) -> None:
        self._closed = True
        self._file.close()

    def _open(self) -> OpenFile:
        file = OpenFile(self._path, create=self._create, wait=self._wait)
        if self._create:
            _hide_from_git(self._path)
        return file


@contextmanager
def faults(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise _explain(path, error) from error


def _explain(path: Path, error: sqlite3.Error | OSError) -> StoreError:
    if isinstance(error, Replaced):
        return StoreError(
            f"{path} was deleted or replaced while in use, and this run's record went with it. "
            "Stop the processes that use a store before you remove or restore it."
        )
    if isinstance(error, Closed):
        return StoreError(f"{path} was closed. Open it again.")
    remedy = "cannot be used"
    if isinstance(error, OSError):
        remedy += ". Check the path, its permissions and the free space"
    return StoreError(f"{path} {_FAULTS.get(error_code(error), remedy)} ({error}).")


def _hide_from_git(path: Path) -> None:
    """The default store lies in the user's project, and holds prompts unmasked."""
    if path.parent.name == DEFAULT_FOLDER:
        with suppress(OSError), path.with_name(".gitignore").open("x") as ignored:
            ignored.write("# Runs hold prompts and state, unmasked.\n*.db\n*.db-*\n.gitignore\n")


class _Tables:
    """The journal's tables, as `SqliteFile` sets them up."""

    def __init__(self, path: Path, *, create: bool) -> None:
        self._path = path
        self._create = create

    def is_outdated(self, connection: sqlite3.Connection) -> bool:
        applied = _applied_migrations(self._path, connection)
        return applied != set(MIGRATIONS) and (self._create or bool(applied))

    def migrate(self, connection: sqlite3.Connection) -> None:
        # Imported here, since it imports numpy and pandas where they are installed.
        import sqlite_utils

        migrations = sqlite_utils.Migrations(MIGRATION_SET)
        for name, migration in MIGRATIONS.items():
            migrations(name=name)(migration)
        migrations.apply(sqlite_utils.Database(connection, execute_plugins=False))


def _open(path: Path, *, create: bool, wait: float) -> SqliteFile:
    tables = _Tables(path, create=create)
    file = SqliteFile(str(path), tables, wait=wait, create=create)
    try:
        with file.transaction() as connection:
            if create and file.is_read_only:
                raise StoreError(f"{path} {_READ_ONLY}.")
            if _applied_migrations(path, connection) == set(MIGRATIONS):
                return file
            # The file is read-only and of an older format, or it has no journal in it yet.
            stand_in = SqliteFile(TEMPORARY, _Tables(path, create=True), wait=wait)
            if tables.is_outdated(connection):
                stand_in.fill_from(connection)
    except BaseException:
        file.close()
        raise
    file.close()
    return stand_in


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
