"""`recovery runs`"""

from __future__ import annotations

import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.cells import cell_len
from rich.text import Text

from recovery.cli import options
from recovery.cli.arguments import read_status
from recovery.cli.output import STATUS_STYLES, console, print_json, printable

if TYPE_CHECKING:
    from recovery.values import RunSummary

_TABLE_ROWS = 50
_HEADINGS = ("RUN", "STATUS", "WORKFLOW", "REPAIRS", "TOKENS", "STARTED")


def runs(
    status: Annotated[
        str | None, typer.Option("--status", metavar="STATUS", help="Only runs with this status.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Only this workflow's runs.")
    ] = None,
    thread: Annotated[
        str | None, typer.Option("--thread", metavar="ID", help="Only this thread's runs.")
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            "-n",
            min=0,
            metavar="N",
            help=f"At most N runs. Default: {_TABLE_ROWS}, or all with --json.",
        ),
    ] = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """List runs, the newest first."""
    from recovery.store import open_journal
    from recovery.store.location import DEFAULT_DB

    wanted = None if status is None else read_status(status)
    cut_short = limit is None and not as_json
    found: list[RunSummary] = []
    # A store that nobody named and nobody has made yet is no mistake.
    if db or os.environ.get("RECOVERY_DB") or Path(DEFAULT_DB).exists():
        with closing(open_journal(db, create=False)) as journal:
            most = _TABLE_ROWS + 1 if cut_short else limit
            found = journal.runs(name=name, thread_id=thread, status=wanted, limit=most)
    if as_json:
        print_json(found)
    elif not found:
        console.print("No runs match." if status or name or thread else "No runs yet.")
    elif cut_short and len(found) > _TABLE_ROWS:
        _print_table(found[:_TABLE_ROWS])
        console.print(f"The newest {_TABLE_ROWS} are shown. For more, use --limit.", style="dim")
    else:
        _print_table(found)


def _print_table(found: list[RunSummary]) -> None:
    """One unwrapped line for each run, so that ids stay whole and `grep` works."""
    rows = [
        (
            printable(run.id, 200),
            str(run.status),
            printable(run.name, 32),
            str(run.repairs),
            f"{run.usage.tokens:,}",
            f"{run.started_at.astimezone():%Y-%m-%d %H:%M}",
        )
        for run in found
    ]
    widths = [max(map(cell_len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
    for row in (_HEADINGS, *rows):
        line = Text(style="bold" if row is _HEADINGS else "")
        for heading, cell, width in zip(_HEADINGS, row, widths, strict=True):
            gap = " " * (width - cell_len(cell))
            style = STATUS_STYLES.get(cell) if heading == "STATUS" else None
            line.append(gap + cell if heading in ("REPAIRS", "TOKENS") else cell + gap, style)
            line.append("  ")
        line.rstrip()
        console.print(line, soft_wrap=True)
