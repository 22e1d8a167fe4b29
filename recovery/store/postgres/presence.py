"""The advisory lock by which other processes know that this one is alive."""

from __future__ import annotations

import os
import secrets
import threading
from collections.abc import Callable
from contextlib import closing, suppress

import psycopg

from recovery.store.postgres.link import IS_READ_ONLY, Link
from recovery.store.postgres.server import Server

# A pooler keeps a client on one session only for a transaction. This one holds no snapshot and
# no row, so it does not hold up vacuum.
_FOR_TRANSACTION = """
SELECT set_config(name, '0', true) FROM pg_settings
WHERE name IN ('idle_in_transaction_session_timeout', 'transaction_timeout');
SELECT pg_advisory_xact_lock(%s)
"""

_inherited: list[Link] = []


class Presence:
    """A connection that holds the advisory lock `key` on the primary."""

    def __init__(self, server: Server) -> None:
        self.key = secrets.randbits(63)
        self._server = server
        self._link: Link | None = None
        self._lock = threading.Lock()
        self._closed = False

    def establish(self) -> None:
        """After a restart this revives the locks that nobody has taken in the meantime."""
        with self._lock:
            if self._closed or (self._link is not None and self._link.is_alive()):
                return
            self._leave()
            link = self._server.connect()
            try:
                if link.through_pooler:
                    self._server.begin(link).execute(_FOR_TRANSACTION, [self.key])
                else:
                    self._server.send(link, [("SELECT pg_advisory_lock(%s)", [self.key])])
            except BaseException:
                link.close()
                raise
            self._link = link

    def follow_primary(self) -> None:
        """A primary that is demoted may keep its connections, and the new one lacks the lock."""
        with self._lock, suppress(psycopg.Error):
            link = self._link
            if link and link.is_alive() and link.execute(f"SELECT {IS_READ_ONLY}").fetchall()[0][0]:
                self._leave()
        self.establish()

    def rest(self, is_needed: Callable[[], bool]) -> None:
        """Give a pooler its session back while no lock depends on it."""
        with self._lock:
            if self._link is not None and self._link.through_pooler and not is_needed():
                self._leave()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._leave()

    def leave_to_parent(self) -> None:
        """In a forked child, whose copy of the socket would keep a dead parent's locks alive."""
        if self._link is not None and not self._link.closed:
            with open(os.devnull) as nothing:  # noqa: PTH123
                os.dup2(nothing.fileno(), self._link.fileno(), inheritable=False)
            _inherited.append(self._link)

    def _leave(self) -> None:
        link, self._link = self._link, None
        if link is None:
            return
        # Closing alone frees the lock a moment later, after the next caller was refused.
        unlock = "ROLLBACK" if link.through_pooler else "SELECT pg_advisory_unlock_all()"
        with closing(link), suppress(psycopg.Error):
            if link.is_alive():
                link.execute(unlock)
