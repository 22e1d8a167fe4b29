"""Connections to the server: the pool, its faults, and writes that travel as one message."""

from __future__ import annotations

import logging
import os
import selectors
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from recovery.errors import StoreError
from recovery.store.postgres.address import Address, malformed

T = TypeVar("T")
Link = psycopg.Connection[Any]

POOL_SIZE = 8
OUTAGE_SECONDS = 30.0
"""How long a read or a write waits for a server that has gone away."""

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
# The server notices a machine that vanished, and a frozen reader does not hold up vacuum for ever.
_SESSION = """
SET search_path = "{schema}";
SET default_transaction_isolation = 'read committed';
SET idle_in_transaction_session_timeout = '5min';
SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
SELECT set_config(name, 'on', false) FROM pg_settings
WHERE name = 'synchronous_commit' AND setting = 'off';
SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'
"""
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
    """A pool of connections to one store, which waits out an outage and survives a fork."""

    def __init__(self, address: Address) -> None:
        self.address = address
        try:
            given = conninfo_to_dict(address.conninfo)
        except (psycopg.Error, ValueError):
            raise malformed() from None  # The original quotes the URL.
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "utf8"}
        self._options.update(autocommit=True, cursor_factory=psycopg.ClientCursor)
        self._open_pool()

    def connect(self) -> Link:
        """A connection outside the pool."""
        with self.faults():
            link = psycopg.connect(**self._options)
            _configure(link, self.address.schema)
        return link

    @contextmanager
    def link(self, patience: float | None = None) -> Iterator[Link]:
        """A connection from the pool. Errors inside are psycopg's own."""
        if self._pid != os.getpid():
            _inherited.append(self._pool)
            self._open_pool()
        link = self._borrow(OUTAGE_SECONDS if patience is None else patience)
        try:
            yield link
        finally:
            self._pool.putconn(link)

    def repeating(self, work: Callable[[Link], T]) -> T:
        """Do work that is safe to do twice, again if its connection breaks."""
        deadline = time.monotonic() + OUTAGE_SECONDS
        while True:
            with self.link() as link:
                try:
                    return work(link)
                except psycopg.Error:
                    if not link.closed or time.monotonic() > deadline:
                        raise
            time.sleep(_RETRY_SECONDS)

    @contextmanager
    def faults(self) -> Iterator[None]:
        try:
            yield
        except PoolClosed:
            raise StoreError(f"{self.address.shown} was closed. Open it again.") from None
        except psycopg.Error as error:
            remedy = _REMEDIES.get(error.sqlstate or "", "cannot be used")
            if isinstance(error, psycopg.OperationalError) and not error.sqlstate:
                remedy = _UNREACHABLE
            detail = error.diag.message_primary or str(error).partition("\n")[0]
            # Not chained: psycopg's error holds the connection, and with it the password.
            raise StoreError(f"{self.address.shown} {remedy} ({detail}).") from None

    def close(self) -> None:
        self._close_pool()

    def _open_pool(self) -> None:
        schema = self.address.schema
        self._pool: ConnectionPool[Link] = ConnectionPool(
            kwargs=self._options,
            configure=lambda link: _configure(link, schema),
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
            if is_alive(link):
                return link
            link.close()
            self._pool.putconn(link)


def is_alive(link: Link) -> bool:
    """Costs no round trip: a server says nothing on an idle connection but that it ends it."""
    if link.closed:
        return False
    with _Selector() as selector:
        selector.register(link.fileno(), selectors.EVENT_READ)
        if not selector.select(0):
            return True
    try:
        link.execute("")
    except psycopg.Error:
        return False
    return True


_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def send(link: Link, statements: list[tuple[str, Any]]) -> None:
    """Send a whole transaction as one message, which the server begins only once it has it all.

    So a client that freezes, at whatever moment, holds no row against the run's next owner.
    """
    with psycopg.ClientCursor(link) as cursor:
        cursor.execute(";".join(cursor.mogrify(*each).rstrip("; \n") for each in statements))


def _configure(link: Link, schema: str) -> None:
    link.execute(_SESSION.format(schema=schema))


def _close(pool: ConnectionPool[Link], pid: int) -> None:
    # The garbage collector may call this in one of the threads that the pool waits for.
    if pid == os.getpid():
        with suppress(RuntimeError):
            pool.close()
