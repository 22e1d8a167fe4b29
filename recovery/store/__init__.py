"""Where runs, their traces and their effects are kept."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from recovery.errors import require_extra
from recovery.store.location import locate

if TYPE_CHECKING:
    from recovery.store.journal import Journal

__all__ = ["open_journal"]


def open_journal(
    db: str | os.PathLike[str] | None = None, *, create: bool = True, wait: float = 120.0
) -> Journal:
    """Open the store at `db`, else at `RECOVERY_DB`, else at `.recovery/runs.db`.

    With `create=False` a missing store is a `StoreError`, and a read-only one can be read.
    `wait` is how many seconds each read or write waits for another process's lock on a SQLite file.
    """
    where = locate(db)
    if isinstance(where, str):
        require_extra("postgres", "A postgresql:// store", ["psycopg", "psycopg_pool"])
        from recovery.store.postgres.journal import PostgresJournal

        return PostgresJournal(where, create=create)
    from recovery.store.sqlite import SqliteJournal

    return SqliteJournal(where, create=create, wait=wait)
