"""Named locks that die with their process, and that fence the writes of whoever lost one.

A lock is a row with a random token. Its holder is alive while one connection of that process
keeps an advisory lock, so a process needs one such connection however many runs it owns.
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

from recovery.store.postgres.link import Link
from recovery.store.postgres.markers import Markers
from recovery.store.postgres.presence import Presence
from recovery.store.postgres.server import Server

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
        self._presence = Presence(self._server)
        self.markers = Markers(self._server)
        """They are delivered before any lock is given up, so its next holder sees them."""
        self._lock = threading.Lock()
        self._held: set[HeldLock] = set()
        self._to_delete: set[HeldLock] = set()
        self._watching = False
        self._closed = False

    def take(self, name: str, precedence: Precedence | None) -> HeldLock | None:
        lock = HeldLock(self, name)
        cells = (lock.key, lock.token, self._presence.key, *(precedence or (None, None)))

        def take(link: Link) -> bool:
            self._presence.establish()
            self._catch_up(link)
            return self._server.send(link, [(_TAKE, cells)]).rowcount == 1

        self._server.needs_primary = True
        # It counts as held from now, so that the presence does not rest before the row is there.
        self._watch(self._held, lock)
        taken = False
        try:
            with self._server.faults():
                taken = self._server.repeating(take)
        except BaseException:
            self._watch(self._to_delete, lock)  # The row may have been written.
            raise
        finally:
            if not taken:
                self._held.discard(lock)
        return lock if taken else None

    def release(self, lock: HeldLock) -> None:
        with self._lock:
            if lock not in self._held:
                return
            self._held.remove(lock)
            lock.released = True
        try:
            with self._server.link(patience=0) as link:
                self.markers.deliver(link)
                self._delete(link, lock)
        except psycopg.Error:
            self._watch(self._to_delete, lock)

    def sweep(self) -> None:
        """Remove the rows that dead processes left."""
        with self._server.faults():
            self._server.query("DELETE FROM locks WHERE pg_try_advisory_xact_lock_shared(holder)")

    def close(self) -> None:
        self._closed = True
        self._presence.close()

    def leave_to_parent(self) -> None:
        """In a forked child."""
        self._presence.leave_to_parent()
        self._reset()

    def _delete(self, link: Link, lock: HeldLock) -> None:
        delete = "DELETE FROM locks WHERE name = %s AND token = %s"
        self._server.send(link, [(delete, (lock.key, lock.token))])

    def _catch_up(self, link: Link) -> None:
        """Store the markers that were set, and the locks that were released, during an outage."""
        released = self._to_delete.copy()
        self.markers.deliver(link)
        for lock in released:
            self._delete(link, lock)
            self._to_delete.discard(lock)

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
                    break
            with suppress(psycopg.Error):
                self._presence.follow_primary()
                if self._to_delete or self.markers.pending:
                    with self._server.link(patience=0) as link:
                        self._catch_up(link)
        self._presence.rest(is_needed=lambda: self._watching)


_all: weakref.WeakSet[Locks] = weakref.WeakSet()


def _after_fork() -> None:
    for locks in _all:
        locks.leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
