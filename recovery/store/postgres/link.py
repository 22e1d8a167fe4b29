"""One connection, to a primary if the URL leads to one, directly or through a pooler."""

from __future__ import annotations

import os
import selectors
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import psycopg

IS_READ_ONLY = "pg_is_in_recovery() OR current_setting('default_transaction_read_only')::bool"

# The server notices a machine that vanished, and keeps a connection that is idle.
_OWN_SESSION = """
SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
SELECT set_config(name, '0', false) FROM pg_settings WHERE name = 'idle_session_timeout'
"""
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Unreplicated(psycopg.OperationalError):
    """A transaction is committed on the primary, but a failover could still lose it."""


class Link(psycopg.Connection[Any]):
    """A connection that leaves nothing in a session which a pooler may lend to others."""

    through_pooler = False
    _read_only = False

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        """Settles for a standby only if there is no primary, since readers may be given one.

        The first try does not ask libpq for a primary: it would judge by what a pooler reports,
        which can date from before a promotion.
        """
        link = super().connect(conninfo, **options)._set_up()
        chosen = options.get("target_session_attrs") or os.environ.get("PGTARGETSESSIONATTRS")
        if link._read_only and not chosen:
            with suppress(psycopg.OperationalError):
                options["target_session_attrs"] = "read-write"
                primary = super().connect(conninfo, **options)._set_up()
                link.close()
                return primary
        return link

    def _set_up(self) -> Self:
        try:
            [(pid, self._read_only)] = self.execute(f"SELECT pg_backend_pid(), {IS_READ_ONLY}")
            # A pooler makes up the process id that it gives its client.
            self.through_pooler = pid != self.info.backend_pid
            if not self.through_pooler:
                self.execute(_OWN_SESSION)
        except BaseException:
            self.close()
            raise
        return self

    def is_alive(self) -> bool:
        """A server says nothing on an idle connection but that it ends it.

        To ask it would cost a round trip, and hang behind a proxy that keeps its own end open.
        """
        if self.closed:
            return False
        with _Selector() as selector:
            selector.register(self.fileno(), selectors.EVENT_READ)
            return not selector.select(0)

    @contextmanager
    def replicating(self) -> Iterator[None]:
        """Raise `Unreplicated` if a commit's wait for the synchronous standby is cancelled.

        The server reports success then, with a warning that has no code of its own.
        """
        sources: list[str | None] = []

        def note(notice: psycopg.errors.Diagnostic) -> None:
            sources.append(notice.source_function)

        self.add_notice_handler(note)
        try:
            yield
        finally:
            self.remove_notice_handler(note)
        if "SyncRepWaitForLSN" in sources:
            raise Unreplicated("the wait for it was cancelled")
