"""The options by which commands choose runs, and the store that they choose from."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from recovery.cli.arguments import read_duration, read_labels, read_statuses
from recovery.errors import UsageError

if TYPE_CHECKING:
    from recovery.store.journal import Journal
    from recovery.store.selection import Selection

T = TypeVar("T")

TABLE_ROWS = 50

Name = Annotated[
    str | None, typer.Option("--name", metavar="NAME", help="Only this workflow's runs.")
]
Thread = Annotated[
    str | None, typer.Option("--thread", metavar="ID", help="Only this thread's runs.")
]
Label = Annotated[
    list[str] | None,
    typer.Option("--label", metavar="KEY=VALUE", help="Only runs with every label given."),
]
Since = Annotated[
    str | None,
    typer.Option(
        "--since", metavar="WHEN", help="Only runs begun since an age (12h, 7d) or an ISO date."
    ),
]
Limit = Annotated[
    int | None,
    typer.Option(
        "--limit",
        "-n",
        min=0,
        metavar="N",
        help=f"At most N runs. Default: {TABLE_ROWS}, or all with --json.",
    ),
]


def read_selection(
    *,
    name: str | None,
    label: list[str] | None,
    since: str | None,
    thread: str | None = None,
    status: list[str] | None = None,
) -> Selection:
    return {
        "name": name,
        "thread_id": thread,
        "status": read_statuses(status),
        "labels": read_labels(label),
        "since": None if since is None else _read_time(since),
    }


def read_store(db: str | None, read: Callable[[Journal], list[T]]) -> list[T]:
    """A store that nobody named and nobody has made yet is no mistake, and holds nothing."""
    from recovery.store import open_journal
    from recovery.store.location import DEFAULT_DB

    if not (db or os.environ.get("RECOVERY_DB") or Path(DEFAULT_DB).exists()):
        return []
    with closing(open_journal(db, create=False)) as journal:
        return read(journal)


def _read_time(given: str) -> datetime:
    """A time without a zone is local, like those that the commands print."""
    try:
        if given.strip()[-1:] in tuple("smhdw"):
            return datetime.now(UTC) - read_duration("--since", given)
        return datetime.fromisoformat(given.strip()).astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"--since is {given!r}. Give an age in s, m, h, d or w, such as 12h, or a time, such "
            "as 2026-03-01 or 2026-03-01T09:00Z."
        ) from None
