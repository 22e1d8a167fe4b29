"""Where runs, their traces and their effects are kept."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from recovery.errors import UsageError

if TYPE_CHECKING:
    from recovery.store.journal import Journal

__all__ = ["DEFAULT_DB", "locate", "open_journal"]

DEFAULT_DB = ".recovery/runs.db"


def open_journal(db: str | os.PathLike[str] | None = None, *, create: bool = True) -> Journal:
    """Open the store at `db`, else at `RECOVERY_DB`, else at `.recovery/runs.db`.

    With `create=False` a missing store is a `StoreError`, and a read-only one can be read.
    """
    from recovery.store.sqlite import SqliteJournal

    return SqliteJournal(locate(db), create=create)


def locate(db: str | os.PathLike[str] | None = None) -> Path:
    """The absolute path of the store that `open_journal(db)` opens."""
    if db is not None and not isinstance(db, str | os.PathLike):
        raise UsageError(f"db is a {type(db).__name__}. Give the path of a SQLite file.")
    where = os.fspath(db or os.environ.get("RECOVERY_DB") or DEFAULT_DB)
    # Only the scheme is quoted: the rest of a URL may hold a password.
    if url := re.match(r"([A-Za-z][\w+.-]+):/", where):
        raise UsageError(
            f"db is a {url[1]}:// URL, and this version keeps runs in SQLite only. "
            f"Give a file's path, such as {DEFAULT_DB}."
        )
    if where == ":memory:" or "\0" in where:
        raise UsageError(
            f"db is {where!r}, but runs are kept in a file so that they can be resumed. "
            "Give a file's path; one in a temporary folder will do."
        )
    return Path(os.path.realpath(os.path.expanduser(where)))  # noqa: PTH111 (never raises)
