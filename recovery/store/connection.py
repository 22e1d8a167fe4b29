"""What the journal's SQL needs of a database. That SQL must suit SQLite and PostgreSQL alike."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

Statement = tuple[str, tuple[Any, ...]]
"""SQL and its cells."""


class Connection(Protocol):
    """As `sqlite3.Connection`, with `?` for each cell."""

    def execute(self, sql: str, cells: Sequence[Any] = ..., /) -> Any: ...

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]], /) -> Any: ...


class Transactions(Protocol):
    """A database, as the journal reads and writes it."""

    def read(self) -> AbstractContextManager[Connection]:
        """A consistent view."""

    def write(self, *, durable: bool = False) -> AbstractContextManager[Connection]:
        """All or nothing. Changes may be sent only at the end, so do not read them back inside."""
