"""A process's one connection to a SQLite file, which is never carried across a fork."""

from __future__ import annotations

import math
import os
import sqlite3
import threading
import weakref
from contextlib import suppress
from pathlib import Path

from recovery_checkpoints.storage import guard
from recovery_checkpoints.storage.guard import DATABASE, INDEX, LOG, Guard, Identity

MEMORY = ":memory:"
TEMPORARY = ""
"""SQLite's name for a database on disk that nobody else sees, and that goes when it is closed."""

_SETTINGS = """
PRAGMA journal_size_limit = 8388608;
-- Without this, INSERT OR REPLACE would not release the chunks of the row that it replaces.
PRAGMA recursive_triggers = ON;
PRAGMA secure_delete = ON;
-- On macOS a plain fsync leaves the data in the drive's cache.
PRAGMA fullfsync = ON;
"""


class SharedConnection:
    """Connects when it is needed, and again when its files change. Hold `lock` to use it.

    Nothing here waits for another process: it raises `Busy`, or SQLite's own error.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self.is_private = path in (MEMORY, TEMPORARY)
        self.lock = threading.RLock()
        self.users: weakref.WeakSet[object] = weakref.WeakSet()
        self.connections = 0
        """How often it has connected."""
        self.losses = 0
        """How often the file was found deleted or replaced."""
        self.is_read_only = False
        self.is_entered = False
        """Whether the holder of `lock` is inside a transaction."""
        self.locked_since = self.locked_until = -math.inf
        """When transactions first and last found that another process had the file locked."""
        self._connection: sqlite3.Connection | None = None
        self._guard = Guard(path)
        self._identity: Identity | None = None
        self._synchronous = ""
        self._has_log = False

    def __del__(self) -> None:
        self.disconnect()

    def check(self) -> None:
        """Disconnect from files that are no longer at their paths, and count a lost database."""
        if self._connection is None:
            if self._identity and self._identity != guard.identity_of(self.path):
                self._lose()
        elif changed := self._guard.changed():
            whole = changed == [INDEX] or self._copy_log_back(self._connection)
            # Closed while the guard still holds, so that SQLite removes nobody else's log.
            self._connection.close()
            self._connection = None
            if DATABASE in changed:
                self._guard.remove_log()
            self._guard.close()
            if DATABASE in changed or not whole:
                self._lose()

    def connected(self, *, create: bool) -> sqlite3.Connection:
        if self._connection is None:
            try:
                self._connection = self._connect(create=create)
                self._connection.executescript(_SETTINGS)
                self._guard_log(self._connection)
            except BaseException:
                self.disconnect()
                raise
            self._synchronous = ""
            self.connections += 1
        return self._connection

    def use_log(self, connection: sqlite3.Connection) -> None:
        """Put a file that is known to be ours in WAL mode."""
        if self._has_log or self.is_private or self.is_read_only:
            return
        try:
            connection.execute("PRAGMA auto_vacuum = INCREMENTAL").fetchall()
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            self._guard_log(connection)
        except BaseException:
            self.disconnect()
            raise

    def claim(self, connection: sqlite3.Connection, *, write: bool, synchronous: str) -> None:
        """Take the guard's lock for one transaction, until `finish`."""
        self._guard.begin(write=write)
        if synchronous != self._synchronous:
            connection.execute(f"PRAGMA synchronous = {synchronous}")
            self._synchronous = synchronous

    def finish(self, *, write: bool) -> None:
        """Roll back whatever was not committed, and let the other processes in."""
        try:
            if self._connection is not None and self._connection.in_transaction:
                with suppress(sqlite3.Error):
                    self._connection.rollback()
        finally:
            self._guard.end(write=write)

    def disconnect(self) -> None:
        with suppress(OSError):
            self.check()
        connection, self._connection = self._connection, None
        try:
            self._guard.release()
            if connection is not None:
                connection.close()
        finally:
            self._guard.close()

    def _connect(self, *, create: bool) -> sqlite3.Connection:
        address = self.path
        if not self.is_private:
            path = Path(self.path)
            if create:
                _create_private(path)
            self.is_read_only = not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))
            mode = "rw"
            if self.is_read_only:
                # With no log there is no writer, and SQLite must be kept from trying to make one.
                mode = "ro" if Path(self.path + LOG).exists() else "ro&immutable=1"
            address = f"{path.as_uri()}?mode={mode}"
        return sqlite3.connect(
            address, uri=True, timeout=0, isolation_level=None, check_same_thread=False
        )

    def _guard_log(self, connection: sqlite3.Connection) -> None:
        if self.is_private:
            return
        if Path(f"{self.path}-journal").exists():
            # A process died before the file had a log. Our own lock would block the rollback.
            connection.execute("PRAGMA schema_version").fetchall()
        # Held before the first read opens the log, so that the log cannot go in between.
        self._guard.hold(DATABASE)
        self._identity = guard.identity_of(self.path)
        connection.execute("PRAGMA schema_version").fetchall()
        self._has_log = connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]
        if self._has_log:
            self._guard.hold(LOG)
            self._guard.hold(INDEX)
        else:
            self._guard.release()

    def _copy_log_back(self, connection: sqlite3.Connection) -> bool:
        """Save a log that has lost its name, or its database's, while we still have it open."""
        try:
            self._guard.begin(write=True)
            [(busy, frames, copied)] = connection.execute("PRAGMA wal_checkpoint").fetchall()
        except (sqlite3.Error, OSError):
            return False
        finally:
            self._guard.end(write=True)
        return bool(not busy and frames == copied)

    def _lose(self) -> None:
        self.losses += 1
        self._identity = None


def _create_private(path: Path) -> None:
    """SQLite gives the log and its index the permissions of the file."""
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir(mode=0o700, exist_ok=True)
    guard.remove_orphaned_log(path)
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except FileExistsError:
        if path.is_file() and not path.stat().st_size:
            with suppress(PermissionError):  # Its owner made it for us, and chose who may read it.
                path.chmod(0o600)


_by_path: weakref.WeakValueDictionary[str, SharedConnection] = weakref.WeakValueDictionary()
_registry_lock = threading.RLock()
_held_for_fork: list[SharedConnection] = []


def connection_to(path: str) -> SharedConnection:
    if path in (MEMORY, TEMPORARY):
        return SharedConnection(path)
    with _registry_lock:
        return _by_path.get(path) or _by_path.setdefault(path, SharedConnection(path))


def _before_fork() -> None:
    """A child inherits SQLite's belief that it holds locks, but not the locks: so disconnect."""
    _registry_lock.acquire()
    for shared in list(_by_path.values()):
        shared.lock.acquire()
        _held_for_fork.append(shared)
        shared.disconnect()


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().lock.release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
    os.register_at_fork(after_in_child=guard.close_inherited)
