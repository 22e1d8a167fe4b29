"""Where runs, their traces and their effects are kept."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from recovery.errors import UsageError, require_extra
from recovery.store.postgres import address

if TYPE_CHECKING:
    from recovery.store.journal import Journal

__all__ = ["DEFAULT_DB", "locate", "open_journal", "shown"]

DEFAULT_DB = ".recovery/runs.db"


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


def shown(db: str) -> str:
    """`db` as it may be printed: a URL loses its password."""
    return address.parse(db).shown if address.is_url(db) else db


def locate(db: str | os.PathLike[str] | None = None) -> Path | str:
    """The absolute path, or the URL, of the store that `open_journal(db)` opens."""
    if db is not None and not isinstance(db, str | os.PathLike):
        raise UsageError(f"db is a {type(db).__name__}. Give a SQLite file's path or a URL.")
    where = os.fspath(db or os.environ.get("RECOVERY_DB") or DEFAULT_DB)
    if address.is_url(where):
        return where
    if re.match(r"\s*(host|hostaddr|port|dbname|user|password)\s*=.*\s\w+\s*=", where):
        raise address.malformed()
    # Only the scheme is quoted: the rest of a URL may hold a password.
    if url := re.match(r"([A-Za-z][\w+.-]+):/", where):
        raise UsageError(
            f"db is a {url[1]}:// URL, which cannot be used. Give a postgresql:// URL as a "
            f"string, or a file's path, such as {DEFAULT_DB}."
        )
    if where == ":memory:" or "\0" in where:
        raise UsageError(
            f"db is {where!r}, but runs are kept in a file so that they can be resumed. "
            "Give a file's path; one in a temporary folder will do."
        )
    return Path(os.path.realpath(os.path.expanduser(where)))  # noqa: PTH111 (never raises)
