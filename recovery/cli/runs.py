"""`recovery runs`"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer
from rich.cells import cell_len
from rich.text import Text

from recovery.cli import options, selection
from recovery.cli.output import STATUS_STYLES, console, labels_text, print_json, printable
from recovery.cli.selection import TABLE_ROWS

if TYPE_CHECKING:
    from recovery.values import RunSummary

_HEADINGS = ("RUN", "STATUS", "WORKFLOW", "REPAIRS", "TOKENS", "STARTED")


def runs(
    status: Annotated[
        list[str] | None,
        typer.Option("--status", metavar="STATUS", help="Only runs with any status given."),
    ] = None,
    name: selection.Name = None,
    thread: selection.Thread = None,
    label: selection.Label = None,
    since: selection.Since = None,
    limit: selection.Limit = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """List runs, the newest first."""
    chosen = selection.read_selection(
        name=name, thread=thread, status=status, label=label, since=since
    )
    cut_short = limit is None and not as_json
    most = TABLE_ROWS + 1 if cut_short else limit
    found = selection.read_store(db, lambda journal: journal.runs(limit=most, **chosen))
    if as_json:
        print_json(found)
    elif not found:
        console.print("No runs match." if any(chosen.values()) else "No runs yet.")
    elif cut_short and len(found) > TABLE_ROWS:
        _print_table(found[:TABLE_ROWS])
        console.print(f"The newest {TABLE_ROWS} are shown. For more, use --limit.", style="dim")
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
            printable(labels_text(run.labels), 120),
        )
        for run in found
    ]
    headings = (*_HEADINGS, "LABELS" if any(run.labels for run in found) else "")
    widths = [max(map(cell_len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, *rows):
        line = Text(style="bold" if row is headings else "")
        for heading, cell, width in zip(headings, row, widths, strict=True):
            gap = " " * (width - cell_len(cell))
            style = STATUS_STYLES.get(cell) if heading == "STATUS" else None
            line.append(gap + cell if heading in ("REPAIRS", "TOKENS") else cell + gap, style)
            line.append("  ")
        line.rstrip()
        console.print(line, soft_wrap=True)
