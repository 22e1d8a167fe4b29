"""Transactions on a SQLite file that threads, processes and forks share."""

from __future__ import annotations

import math
import random
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Protocol

from recovery_checkpoints.storage import remnants
from recovery_checkpoints.storage.connection import connection_to
from recovery_checkpoints.storage.guard import LOG, Busy

APPLICATION_ID = 0x52435652
"""Marks a file as ours, whether it holds checkpoints, runs or both."""

_PAGES_PER_VACUUM = 2000
_SECONDS_FOR_READERS = 2.0
_SECONDS_PER_WIPE = 0.4
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05
_SAME_LOCK_SECONDS = 1.0
# Not the module's generator, whose sequence a workflow may have seeded.
_random = random.SystemRandom()

queued_at: ContextVar[float] = ContextVar("queued_at", default=math.inf)
"""When the caller began to wait for its thread, by `time.monotonic`.

The time that it spent queued behind waits for a locked file counts as its own wait.
"""


class Replaced(OSError):
    """The file that was opened is no longer at its path, so nothing written to it would last."""


class Closed(OSError):
    """The file was used after `close`."""


class Schema(Protocol):
    """The tables that one user of the file keeps in it."""

    def is_outdated(self, connection: sqlite3.Connection, /) -> bool:
        """Whether `migrate` is needed. Raises for a file that must be left alone."""

    def migrate(self, connection: sqlite3.Connection, /) -> None:
        """Runs inside a write transaction, perhaps just after another process did the same."""


class SqliteFile:
    """One user's hold on a file. Its faults are `sqlite3.Error` and `OSError`.

    `wait` is how many seconds a transaction waits for other processes. It never waits while it
    has the connection, so the threads of this process queue only behind work.
    """

    def __init__(
        self,
        path: str,
        schema: Schema,
        *,
        wait: float,
        create: bool = True,
        synchronous: str = "NORMAL",
    ) -> None:
        self._schema = schema
        self._wait = wait
        self._create = create
        self._synchronous = synchronous
        self._closed = False
        self._prepared = 0
        self._shared = shared = connection_to(path)
        with shared.lock:
            shared.check()
            shared.users.add(self)
            self._losses = shared.losses

    @property
    def connections(self) -> int:
        """Changes whenever the connection that transactions are given does."""
        return self._shared.connections

    @property
    def is_read_only(self) -> bool:
        return self._shared.is_read_only

    def was_replaced(self) -> bool:
        with self._shared.lock:
            self._shared.check()
            return self._losses != self._shared.losses

    @contextmanager
    def transaction(
        self, *, write: bool = False, durable: bool = False
    ) -> Iterator[sqlite3.Connection]:
        """A `durable` write is on the disk, in the file that is at the path, when this ends."""
        start = _begin_write if write else _begin_read
        connection = self._enter(start, write, "FULL" if durable else self._synchronous, self._wait)
        try:
            yield connection
            connection.commit()
        finally:
            self._leave(write)
        if durable and self.was_replaced():
            raise Replaced

    def fill_from(self, source: sqlite3.Connection) -> None:
        """Make a new, private file a read-only copy of another, in the current format."""
        with self._shared.lock:
            source.backup(self._shared.connected(create=True))
            self._connection().execute("PRAGMA query_only = ON")

    def shrink(self) -> None:
        """Give free pages back to the file system, and empty the log, which holds deleted data."""
        with self.transaction() as connection:
            [free] = connection.execute("PRAGMA freelist_count").fetchone()
        for _ in range(0, free, _PAGES_PER_VACUUM):
            self._enter(_vacuum_some, True, self._synchronous, self._wait)
            self._leave(True)
        # If a reader outlasts this, the log is overwritten by later writes or removed at the end.
        with suppress(Busy):
            self._enter(_empty_log, True, self._synchronous, min(self._wait, _SECONDS_FOR_READERS))
            self._leave(True)

    def wipe(self) -> None:
        """Leave no byte of deleted rows in the file or its log. Raises `Busy` if a reader stays."""
        next_page: int | None = remnants.FIRST_PAGE

        def wipe_some(connection: sqlite3.Connection) -> None:
            nonlocal next_page
            next_page = _wipe_some(connection, Path(self._shared.path), next_page or 0)

        while True:
            self._enter(wipe_some, True, self._synchronous, min(self._wait, _SECONDS_FOR_READERS))
            self._leave(True)
            if next_page is None:
                return
            time.sleep(_LONGEST_PAUSE)  # Other processes poll for the lock: give them a turn.

    def close(self) -> None:
        shared = self._shared
        with shared.lock:
            self._closed = True
            shared.users.discard(self)
            if not shared.users:
                shared.disconnect()

    def _enter(
        self,
        start: Callable[[sqlite3.Connection], None],
        write: bool,
        synchronous: str,
        wait: float,
    ) -> sqlite3.Connection:
        """Returns with the connection locked, for `_leave` to unlock."""
        deadline, pause = None, _FIRST_PAUSE
        while True:
            self._shared.lock.acquire()
            if self._shared.is_entered:
                # The garbage collector can close an abandoned stream in the midst of any code.
                self._shared.lock.release()
                raise OSError("this thread is already inside a transaction")
            try:
                self._shared.is_entered = True
                connection = self._connection()
                self._shared.claim(connection, write=write, synchronous=synchronous)
                start(connection)
                if write:
                    self._shared.locked_until = -math.inf
                return connection
            except BaseException as error:
                self._leave(write)
                if not is_busy(error):
                    raise
                began = self._note_locked()
                deadline = deadline or began + wait
                if time.monotonic() >= deadline:
                    raise
            time.sleep(pause * _random.random())
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _note_locked(self) -> float:
        """Returns since when the caller has been held up by this lock."""
        shared, now = self._shared, time.monotonic()
        if now - shared.locked_until > _SAME_LOCK_SECONDS:
            shared.locked_since = now
        shared.locked_until = now
        return min(now, max(shared.locked_since, queued_at.get()))

    def _leave(self, write: bool) -> None:
        try:
            self._shared.finish(write=write)
        finally:
            self._shared.is_entered = False
            self._shared.lock.release()

    def _connection(self) -> sqlite3.Connection:
        shared = self._shared
        shared.check()
        if self._losses != shared.losses:
            raise Replaced
        if self._closed:
            raise Closed
        connection = shared.connected(create=self._create)
        if self._prepared != shared.connections:
            self._prepare(connection)
            self._prepared = shared.connections
        return connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        with self._once(connection, write=False):
            outdated = self._schema.is_outdated(connection)
        if outdated or self._create:
            self._shared.use_log(connection)
        if outdated and not self.is_read_only:
            with self._once(connection, write=True):
                self._schema.migrate(connection)
                connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")

    @contextmanager
    def _once(self, connection: sqlite3.Connection, *, write: bool) -> Iterator[None]:
        """A transaction inside `_enter`, which does the waiting."""
        try:
            self._shared.claim(connection, write=write, synchronous=self._synchronous)
            (_begin_write if write else _begin_read)(connection)
            yield
            connection.commit()
        finally:
            self._shared.finish(write=write)


def error_code(error: BaseException) -> int:
    """SQLite's primary result code, or 0."""
    if isinstance(error, Busy):
        return sqlite3.SQLITE_BUSY
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_busy(error: BaseException) -> bool:
    return error_code(error) == sqlite3.SQLITE_BUSY


def _begin_write(connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN IMMEDIATE")


def _begin_read(connection: sqlite3.Connection) -> None:
    connection.execute("BEGIN")
    # The first read takes the snapshot, and is the only one that can find the file locked.
    connection.execute("PRAGMA schema_version").fetchall()


def _vacuum_some(connection: sqlite3.Connection) -> None:
    # `executescript` runs the pragma to its end; `execute` would free a single page.
    connection.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_VACUUM})")


def _wipe_some(connection: sqlite3.Connection, path: Path, first_page: int) -> int | None:
    """Holds the write lock for less time than a run waits. Returns where to go on, if anywhere."""
    if connection.execute("PRAGMA auto_vacuum").fetchall() == [(0,)]:
        # Another tool has rebuilt the file, and left out the maps that tell its pages apart.
        connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    _empty_log(connection)
    log, deadline = Path(f"{path}{LOG}"), time.monotonic() + _SECONDS_PER_WIPE
    with path.open("r+b", buffering=0) as file:
        _begin_write(connection)
        if log.exists() and log.stat().st_size:
            raise Busy  # Another program wrote just now, so the file is not the whole database.
        next_page = remnants.Pages(file).wipe(first_page, deadline)
        # A cached page would bring its remnants back. Any commit empties the others' caches.
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.commit()
    connection.execute("PRAGMA shrink_memory")
    return next_page


def _empty_log(connection: sqlite3.Connection) -> None:
    [(busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    if busy:
        raise Busy
