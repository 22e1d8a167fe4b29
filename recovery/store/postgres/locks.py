"""Named locks that die with their process, and that fence the writes of whoever lost one.

A lock is a row with a random token. Its holder is alive while one connection of that process
keeps a session advisory lock, so a process needs one such connection however many runs it owns.
That only decides who may take a lock. What keeps out a second writer is the token, which each
write checks in its own transaction.
"""

from __future__ import annotations

import hashlib
import itertools
import os
import secrets
import threading
import time
import weakref
from contextlib import suppress
from typing import NamedTuple

import psycopg

from recovery.errors import StoreError
from recovery.store.postgres.server import Link, Server, is_alive

_WATCH_SECONDS = 0.25

_TAKE = """
INSERT INTO locks AS old (name, token, holder, run_id, rank) VALUES (%s, %s, %s, %s, %s)
ON CONFLICT (name) DO UPDATE SET token = excluded.token, holder = excluded.holder,
    run_id = excluded.run_id, rank = excluded.rank, writes = 0
WHERE old.token = excluded.token
    OR (old.run_id = excluded.run_id AND old.rank < excluded.rank)
    OR pg_try_advisory_xact_lock_shared(old.holder)
"""


class Precedence(NamedTuple):
    """Takes a lock from a live holder that has it for the same run, with a lower rank."""

    run_id: str
    rank: int


class HeldLock:
    """A row of `locks` that this process has taken, with the token that its writes must show."""

    def __init__(self, locks: Locks, name: str) -> None:
        self.key = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=16).hexdigest()
        self.token = secrets.randbits(63)
        self.writes = itertools.count(1)
        self.fault: StoreError | None = None
        """Why nothing more may be written under this lock."""
        self.released = False
        self._locks = locks

    def release(self) -> None:
        self._locks.release(self)


class Locks:
    """One journal's locks, and the connection that shows their holder to be alive."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self._holder = secrets.randbits(63)
        self._presence: Link | None = None
        self._presence_lock = threading.Lock()
        self._lock = threading.Lock()
        self._held: set[HeldLock] = set()
        self._to_delete: set[HeldLock] = set()
        self._watching = False
        self._closed = False

    def take(self, name: str, precedence: Precedence | None) -> HeldLock | None:
        lock = HeldLock(self, name)
        cells = (lock.key, lock.token, self._holder, *(precedence or (None, None)))

        def take(link: Link) -> bool:
            self._be_present()
            self._delete_unwanted(link)
            return link.execute(_TAKE, cells).rowcount == 1

        try:
            with self._server.faults():
                taken = self._server.repeating(take)
        except BaseException:
            self._watch(self._to_delete, lock)  # The row may have been written.
            raise
        if not taken:
            return None
        self._watch(self._held, lock)
        return lock

    def release(self, lock: HeldLock) -> None:
        with self._lock:
            if lock not in self._held:
                return
            self._held.remove(lock)
            lock.released = True
        try:
            with self._server.link(patience=0) as link:
                _delete(link, lock)
        except psycopg.Error:
            self._watch(self._to_delete, lock)

    def sweep(self) -> None:
        """Remove the rows that dead processes left."""
        with self._server.faults(), self._server.link() as link:
            link.execute("DELETE FROM locks WHERE pg_try_advisory_xact_lock_shared(holder)")

    def close(self) -> None:
        with self._presence_lock:
            self._closed = True
            if self._presence is not None:
                # Closing alone frees the lock a moment later, after the next caller was refused.
                with suppress(psycopg.Error), self._presence:
                    self._presence.execute("SELECT pg_advisory_unlock_all()")

    def leave_to_parent(self) -> None:
        """In a forked child, whose copy of the socket would keep a dead parent's locks alive."""
        if self._presence is not None and not self._presence.closed:
            with open(os.devnull) as nothing:  # noqa: PTH123
                os.dup2(nothing.fileno(), self._presence.fileno(), inheritable=False)
            _inherited.append(self._presence)
        self._reset()

    def _delete_unwanted(self, link: Link) -> None:
        """Locks that were released during an outage."""
        for lock in self._to_delete.copy():
            _delete(link, lock)
            self._to_delete.discard(lock)

    def _be_present(self) -> None:
        """After a restart this revives the locks that nobody has taken in the meantime."""
        with self._presence_lock:
            if self._closed or (self._presence is not None and is_alive(self._presence)):
                return
            if self._presence is not None:
                self._presence.close()
            link = self._server.connect()
            try:
                link.execute("SELECT pg_advisory_lock(%s)", [self._holder])
            except BaseException:
                link.close()
                raise
            self._presence = link

    def _watch(self, among: set[HeldLock], lock: HeldLock) -> None:
        with self._lock:
            among.add(lock)
            if not self._watching:
                self._watching = True
                threading.Thread(target=self._keep, name="recovery-locks", daemon=True).start()

    def _keep(self) -> None:
        """Mends what an outage broke, for as long as there is a lock to look after."""
        while True:
            time.sleep(_WATCH_SECONDS)
            with self._lock:
                if self._closed or not (self._held or self._to_delete):
                    self._watching = False
                    return
            with suppress(psycopg.Error, StoreError):
                self._be_present()
                if self._to_delete:
                    with self._server.link(patience=0) as link:
                        self._delete_unwanted(link)


def _delete(link: Link, lock: HeldLock) -> None:
    link.execute("DELETE FROM locks WHERE name = %s AND token = %s", (lock.key, lock.token))


_all: weakref.WeakSet[Locks] = weakref.WeakSet()
_inherited: list[Link] = []


def _after_fork() -> None:
    for locks in _all:
        locks.leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
