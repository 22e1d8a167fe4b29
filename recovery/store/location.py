"""Where a store is: a file's path, or a URL."""

from __future__ import annotations

import os
import re
from pathlib import Path

from recovery.errors import UsageError
from recovery.store.postgres import address

DEFAULT_DB = ".recovery/runs.db"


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
