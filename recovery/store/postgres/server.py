"""Connections to the server: the pool, its faults, and writes that travel as one message."""

from __future__ import annotations

import logging
import os
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import ReadOnlySqlTransaction
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from recovery.errors import StoreError
from recovery.store.postgres.address import Address, malformed
from recovery.store.postgres.link import IS_READ_ONLY, Link, Unreplicated

T = TypeVar("T")
Statements = list[tuple[str, Any]]

POOL_SIZE = 8
OUTAGE_SECONDS = 30.0
"""How long a read or a write waits for a server that has gone away or become read-only."""

_RETRY_SECONDS = 0.1
_TURN_SECONDS = 2.0
_DEFAULTS = {
    "connect_timeout": "10",
    "fallback_application_name": "agent-recovery",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "30000",
}
# Each transaction brings its own settings: behind a pooler, a session's would reach other programs.
# The timeout keeps a frozen reader from holding up vacuum for ever.
_SETTINGS = f"""
SELECT {IS_READ_ONLY},
    set_config('search_path', '"{{schema}}"', true),
    set_config('client_min_messages', 'warning', true),
    set_config('idle_in_transaction_session_timeout', '5min', true),
    CASE WHEN current_setting('synchronous_commit') IN ('off', 'local')
        THEN set_config('synchronous_commit', 'on', true) END"""
_REMEDIES = {
    "25006": "is read-only. Connect to the primary",
    "42501": "refuses this user. Grant it the store's schema, or CREATE on the database",
    "53100": "cannot grow: the disk is full. Free some space, or run `recovery prune`",
}
_UNREACHABLE = "cannot be reached. Check that the server runs, and the URL and its password"

logging.getLogger("psycopg.pool").addHandler(logging.NullHandler())

# A forked child may neither use nor close its parent's connections.
_inherited: list[object] = []


class Server:
    """A pool of connections to one store, which waits out a failover and survives a fork."""

    def __init__(self, address: Address) -> None:
        self.address = address
        try:
            given = conninfo_to_dict(address.conninfo)
        except (psycopg.Error, ValueError):
            raise malformed() from None  # The original quotes the URL.
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "utf8"}
        # A prepared statement would stay behind in a pooler's session.
        self._options.update(
            autocommit=True, cursor_factory=psycopg.ClientCursor, prepare_threshold=None
        )
        self._settings = _SETTINGS.format(schema=address.schema)
        self.needs_primary = False
        """Once set, nothing is read from a standby, whose ledger may be behind."""
        self._is_away = False
        """After a wait in vain nothing waits again, until the primary has answered."""
        self._open_pool()

    def connect(self) -> Link:
        """A connection outside the pool."""
        return Link.connect(**self._options)

    def send(self, link: Link, statements: Statements) -> psycopg.ClientCursor[Any]:
        """Send a whole transaction as one message, and give the first statement's result.

        The server begins only once it has it all. So a client that freezes, at whatever moment,
        holds no row against the run's next owner.
        """
        cursor = psycopg.ClientCursor(link)
        texts = [cursor.mogrify(*each).rstrip("; \n") for each in statements]
        self._start(cursor, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED", *texts)
        cursor.nextset()
        return cursor

    def begin(self, link: Link, isolation: str = "READ COMMITTED") -> Link:
        """Open a transaction, which the caller ends."""
        self._start(psycopg.ClientCursor(link), f"BEGIN ISOLATION LEVEL {isolation}")
        return link

    def query(self, sql: str, cells: Sequence[Any] = ()) -> psycopg.ClientCursor[Any]:
        """One statement that is safe to run twice."""
        return self.repeating(lambda link: self.send(link, [(sql, cells)]))

    def read(self, work: Callable[[Link], T]) -> T:
        """Do work in a transaction of its own, and again if its connection breaks."""

        def transaction(link: Link) -> T:
            with _committing(self.begin(link)):
                return work(link)

        return self.repeating(transaction)

    @contextmanager
    def transaction(self, isolation: str = "READ COMMITTED") -> Iterator[Link]:
        """A transaction of which only the beginning waits out an outage."""
        with self._repeating(lambda link: self.begin(link, isolation)) as link, _committing(link):
            yield link

    @contextmanager
    def link(self, patience: float | None = None) -> Iterator[Link]:
        """A connection from the pool. Errors inside are psycopg's own."""
        if self._pid != os.getpid():
            _inherited.append(self._pool)
            self._open_pool()
        link = self._borrow(self._patience() if patience is None else patience)
        try:
            yield link
        except ReadOnlySqlTransaction:
            link.close()  # The next connection looks for the primary anew.
            raise
        finally:
            self._pool.putconn(link)

    def repeating(self, work: Callable[[Link], T], *, once: bool = False) -> T:
        """Do work again if a standby refused it and, unless `once`, if its outcome is in doubt."""
        with self._repeating(work, once=once) as result:
            return result

    @contextmanager
    def faults(self) -> Iterator[None]:
        try:
            yield
        except PoolClosed:
            raise StoreError(f"{self.address.shown} was closed. Open it again.") from None
        except psycopg.Error as error:
            self._is_away |= isinstance(error, PoolTimeout | ReadOnlySqlTransaction)
            remedy = _REMEDIES.get(error.sqlstate or "", "cannot be used")
            if isinstance(error, Unreplicated):
                remedy = "gets no confirmation from its synchronous standby. Check that it runs"
            elif isinstance(error, psycopg.OperationalError) and not error.sqlstate:
                remedy = _UNREACHABLE
            detail = error.diag.message_primary or str(error).partition("\n")[0]
            # Not chained: psycopg's error holds the connection, and with it the password.
            raise StoreError(f"{self.address.shown} {remedy} ({detail}).") from None

    def close(self) -> None:
        self._close_pool()

    def _patience(self) -> float:
        return 0 if self._is_away else OUTAGE_SECONDS

    def _start(self, cursor: psycopg.ClientCursor[Any], opening: str, *statements: str) -> None:
        cursor.execute(";".join([opening, self._settings, *statements]))
        cursor.nextset()
        [(is_read_only, *_)] = cursor.fetchall()
        if not is_read_only:
            self.needs_primary, self._is_away = True, False
        elif self.needs_primary:
            raise ReadOnlySqlTransaction("it is a standby, or has been made read-only")

    @contextmanager
    def _repeating(self, work: Callable[[Link], T], *, once: bool = False) -> Iterator[T]:
        deadline = None
        while True:
            with self.link() as link:
                try:
                    result = work(link)
                except psycopg.Error as error:
                    in_doubt = link.closed or isinstance(error, Unreplicated)
                    refused = isinstance(error, ReadOnlySqlTransaction)
                    deadline = deadline or time.monotonic() + self._patience()
                    if not (refused or (in_doubt and not once)) or time.monotonic() >= deadline:
                        raise
                    link.close()
                else:
                    yield result
                    return
            time.sleep(_RETRY_SECONDS)

    def _open_pool(self) -> None:
        self._pool: ConnectionPool[Link] = ConnectionPool(
            kwargs=self._options,
            connection_class=Link,
            min_size=0,
            max_size=POOL_SIZE,
            num_workers=2,
            # The pool's own waits double, and would outlast a restart; `_borrow` asks again.
            reconnect_timeout=0.5,
            name="agent-recovery",
            open=True,
        )
        self._pid = os.getpid()
        self._close_pool = weakref.finalize(self, _close, self._pool, self._pid)

    def _borrow(self, patience: float) -> Link:
        deadline = time.monotonic() + patience
        while True:
            try:
                link = self._pool.getconn(_TURN_SECONDS)
            except PoolTimeout:
                if time.monotonic() > deadline:
                    raise
                continue
            if link.is_alive():
                return link
            link.close()
            self._pool.putconn(link)


@contextmanager
def _committing(link: Link) -> Iterator[None]:
    """The server rolls back instead if a statement has failed."""
    try:
        yield
    finally:
        if not link.closed:
            link.commit()


def _close(pool: ConnectionPool[Link], pid: int) -> None:
    # The garbage collector may call this in one of the threads that the pool waits for.
    if pid == os.getpid():
        with suppress(RuntimeError):
            pool.close()
