"""Locks on a SQLite file that survive what the rest of the process does to that file.

SQLite uses POSIX record locks, and a process loses all of those on a file when it closes any
descriptor of it. A node that searches its working folder does just that. Another process then
takes the database for unused, and removes the write-ahead log under us. So each lock that matters
is doubled by one that belongs to a descriptor of ours:

- While connected: read locks on the bytes by which SQLite tells that the database and its `-shm`
  file are in use. They keep the log from being removed, and its index from being reset.
- While reading: a read lock on the byte that a checkpoint needs, so that no page changes under us.
- While writing: `flock` on the `-wal` file, which SQLite never locks. It also covers the checkpoint
  that a commit may run. That rules out SQLite's WAL-reset bug (before 3.51.3), in which one
  connection's write overlaps another's checkpoint.

The first two are open-file-description locks, which need Linux. Elsewhere the first kind is taken
again before each transaction, and a log that was removed in between is noticed. Windows needs
none of them: its locks belong to a handle, and it does not delete a file that SQLite has open.
"""

from __future__ import annotations

import errno
import os
import struct
import sys
from contextlib import suppress
from pathlib import Path

DATABASE, LOG, INDEX = "", "-wal", "-shm"

# Offsets and lengths are part of SQLite's file format.
_IN_USE = {DATABASE: (0x40000002, 510), INDEX: (128, 1)}
_CHECKPOINTING = (121, 1)

Identity = tuple[int, int]
"""A file's device and inode."""


class Busy(OSError):
    """Another process holds the lock."""

    def __init__(self) -> None:
        super().__init__(errno.EAGAIN, "database is locked")


def identity_of(file: str | int) -> Identity | None:
    try:
        found = os.stat(file)  # noqa: PTH116 (also takes a descriptor)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino


class Guard:
    """Our descriptors of one database's files, and the locks on them. Not thread-safe."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptors: dict[str, int] = {}
        self._identities: dict[str, Identity | None] = {}
        self._lasting = sys.platform == "linux"

    def hold(self, part: str) -> None:
        """Mark one of the files as in use, until `release`."""
        if sys.platform == "win32":
            return
        if part not in self._descriptors:
            self._descriptors[part] = _open(self._path + part)
            self._identities[part] = identity_of(self._descriptors[part])
        if part in _IN_USE:
            self._lock(part, _IN_USE[part])

    def changed(self) -> list[str]:
        """The files that are no longer the ones at their paths."""
        known = self._identities.items()
        return [part for part, was in known if identity_of(self._path + part) != was]

    def begin(self, *, write: bool) -> None:
        if sys.platform == "win32" or INDEX not in self._descriptors:
            return
        if not self._lasting:
            for part, span in _IN_USE.items():
                self._lock(part, span)
        if write:
            _take_turn(self._descriptors[LOG])
        elif self._lasting:
            self._lock(INDEX, _CHECKPOINTING)

    def end(self, *, write: bool) -> None:
        if sys.platform == "win32" or INDEX not in self._descriptors:
            return
        if write:
            fcntl.flock(self._descriptors[LOG], fcntl.LOCK_UN)
        else:
            self._unlock(INDEX, _CHECKPOINTING)

    def release(self) -> None:
        """Our own locks would keep SQLite from changing the journal mode or removing the log."""
        for part in self._descriptors.keys() & _IN_USE.keys():
            self._unlock(part, _IN_USE[part])

    def remove_log(self) -> None:
        """The log of a database that was replaced would corrupt the one now at its path."""
        for part in {LOG, INDEX}.intersection(self._identities).difference(self.changed()):
            Path(self._path + part).unlink(missing_ok=True)

    def close(self) -> None:
        """Call it after the connection has closed."""
        self.release()
        for part, descriptor in self._descriptors.items():
            _spare[descriptor] = self._path, part
        self._descriptors, self._identities = {}, {}
        for descriptor, (path, part) in _spare.copy().items():
            in_use = identity_of(path + INDEX) and _is_at(descriptor, path + part)
            if not in_use and _claim(descriptor):
                os.close(descriptor)

    def _lock(self, part: str, span: tuple[int, int]) -> None:
        if sys.platform == "win32":
            return
        try:
            if sys.platform == "linux" and self._lasting:
                fcntl.fcntl(self._descriptors[part], fcntl.F_OFD_SETLK, _range(fcntl.F_RDLCK, span))
            else:
                start, length = span
                fcntl.lockf(self._descriptors[part], fcntl.LOCK_SH | fcntl.LOCK_NB, length, start)
        except (BlockingIOError, PermissionError):
            raise Busy from None
        except OSError as error:
            if error.errno != errno.EINVAL or not self._lasting:
                raise
            self._lasting = False  # Some sandboxes imitate Linux without these locks.
            self._lock(part, span)

    def _unlock(self, part: str, span: tuple[int, int]) -> None:
        if sys.platform == "linux" and self._lasting:
            fcntl.fcntl(self._descriptors[part], fcntl.F_OFD_SETLK, _range(fcntl.F_UNLCK, span))


def remove_orphaned_log(path: Path) -> None:
    """Remove the log and index of a database that is gone, which its last user may still hold."""

    def is_orphaned() -> bool:
        # In this order, since SQLite makes a log only for a database that has content.
        has_log = any(identity_of(f"{path}{part}") for part in (LOG, INDEX))
        return has_log and not (path.exists() and path.stat().st_size)

    if sys.platform == "win32" or not is_orphaned():
        return
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        _take_turn(folder)
        if is_orphaned():
            for part in (LOG, INDEX):
                Path(f"{path}{part}").unlink(missing_ok=True)
    finally:
        os.close(folder)


# Descriptors of databases that others still use. One of those others may be a connection that the
# user opened in this process, and closing a descriptor would drop its locks.
_spare: dict[int, tuple[str, str]] = {}


def close_inherited() -> None:
    """In a forked child, whose copy of a descriptor would keep a dead parent's locks alive."""
    while _spare:
        os.close(_spare.popitem()[0])


def _open(path: str) -> int:
    for descriptor, place in _spare.copy().items():
        if "".join(place) == path and _is_at(descriptor, path) and _claim(descriptor):
            return descriptor
    return os.open(path, os.O_RDONLY)


def _claim(descriptor: int) -> bool:
    """Of several threads that want a spare descriptor, one gets it."""
    return _spare.pop(descriptor, None) is not None


def _is_at(descriptor: int, path: str) -> bool:
    with suppress(OSError):  # Another thread may have closed it.
        return identity_of(descriptor) == identity_of(path)
    return False


def _range(kind: int, span: tuple[int, int]) -> bytes:
    """Linux's `struct flock`."""
    return struct.pack("hhqqi0q", kind, os.SEEK_SET, *span, 0)


if sys.platform != "win32":
    import fcntl

    def _take_turn(descriptor: int) -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Busy from None
