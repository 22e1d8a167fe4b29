"""The journal's transactions. Those of a run's owner are fenced by its locks."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import psycopg

from recovery.errors import OwnershipLost, RecoveryError, StoreError
from recovery.store.postgres.link import Link
from recovery.store.postgres.locks import HeldLock
from recovery.store.postgres.schema import ALREADY_WRITTEN, TAKEN_OVER
from recovery.store.postgres.server import Server, Statements

_FRESH_SECONDS = 1.0
_CONFIRMATIONS = 5
_SNAPSHOT = "REPEATABLE READ READ ONLY"


class Fence:
    """Writes for one run. With no lock on it, as when runs are imported, nothing is checked."""

    def __init__(self, server: Server, run_id: str = "", locks: Sequence[HeldLock] = ()) -> None:
        self._server = server
        self._run_id = run_id
        self._locks = locks
        """The run's lock, and then its thread's."""

    def commit(self, statements: Statements, *, repeatable: bool = False) -> None:
        """Statements that are not `repeatable` are numbered, and must come one list at a time."""
        if not self._locks:
            with self._server.faults():
                self._server.repeating(lambda link: self._server.send(link, statements), once=True)
            return
        own, *others = self._current()
        number = None if repeatable else next(own.writes)
        fenced = [_check(own, number), *map(_check, others), *statements]
        with self._server.faults():
            self._server.repeating(lambda link: self._send(link, fenced))

    def confirm(self) -> None:
        """Asks again after a slow answer: the process may have been frozen while it waited."""
        if not self._locks:
            return
        locks = self._current()
        pairs = ", ".join(["(%s, %s)"] * len(locks))
        query = f"SELECT 1 FROM locks WHERE (name, token) IN ({pairs})"
        cells = [cell for lock in locks for cell in (lock.key, lock.token)]
        for _ in range(_CONFIRMATIONS):
            # The monotonic clock stands still while a machine is suspended.
            asked = time.monotonic(), time.time()
            with self._server.faults():
                held = self._server.query(query, cells).rowcount
            if held < len(locks):
                raise self._taken_over()
            if max(time.monotonic() - asked[0], time.time() - asked[1]) < _FRESH_SECONDS:
                return
        raise StoreError(
            f"{self._server.address.shown} answers too slowly to confirm who owns run "
            f"{self._run_id}. Resume the run when the load has eased."
        )

    def _current(self) -> list[HeldLock]:
        own, *others = self._locks
        return [own, *(lock for lock in others if not lock.released)]

    def _send(self, link: Link, statements: Statements) -> None:
        try:
            with link.replicating():
                self._server.send(link, statements)
        except psycopg.Error as error:
            if error.sqlstate == TAKEN_OVER:
                raise self._taken_over() from None
            if error.sqlstate != ALREADY_WRITTEN:
                raise
            # An earlier try is stored, but its wait for the standby may have been cut short.
            # Locking a row writes to the log, so this commit waits for all that came before it.
            self._send(link, [_check(self._locks[0])])

    def _taken_over(self) -> OwnershipLost:
        return OwnershipLost(
            f"Another owner has taken over run {self._run_id} or its thread, so this one has "
            f"stopped. See how it went on with `recovery show {self._run_id}`."
        )


class Transactions:
    """Reads from a snapshot, and writes that are sent whole through a fence."""

    def __init__(self, server: Server, fence: Fence | None = None) -> None:
        self._server = server
        self._fence = fence or Fence(server)

    @contextmanager
    def read(self) -> Iterator[_Reading]:
        try:
            with self._server.faults(), self._server.transaction(_SNAPSHOT) as link:
                yield _Reading(link)
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            if isinstance(error, RecoveryError):
                raise
            raise StoreError(
                f"{self._server.address.shown} is damaged (a row cannot be decoded). "
                "Restore a backup."
            ) from error

    @contextmanager
    def write(self, *, durable: bool = False) -> Iterator[_Writing]:
        """Every commit is durable: an owner outlives a crash of the server, and builds on it."""
        writing = _Writing(self._server)
        yield writing
        if writing.statements:
            self._fence.commit(writing.statements)


class _Reading:
    """A connection that takes the journal's `?` placeholders."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def execute(self, sql: str, cells: Sequence[Any] = (), /) -> Any:
        return self._link.execute(in_dialect(sql), cells)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        for cells in rows:
            self.execute(sql, cells)


class _Writing:
    """Answers queries at once, and keeps changes to be sent together."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self.statements: Statements = []

    def execute(self, sql: str, cells: Sequence[Any] = (), /) -> Any:
        if not sql.startswith("SELECT"):
            self.statements.append((in_dialect(sql), cells))
            return None
        with self._server.faults():
            return self._server.query(in_dialect(sql), cells)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> None:
        for cells in rows:
            self.execute(sql, cells)


def _check(lock: HeldLock, write_number: int | None = None) -> tuple[str, Any]:
    return "SELECT fence(%s, %s, %s)", (lock.key, lock.token, write_number)


@lru_cache(maxsize=256)
def in_dialect(sql: str) -> str:
    return sql.replace("%", "%%").replace("?", "%s")
