"""`recovery stats`"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table

from recovery.cli import options
from recovery.cli.output import console, error_console, print_json, safe

if TYPE_CHECKING:
    from recovery.learning.stats import WorkflowStats

_ROWS = 15


def stats(
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Only this workflow's runs.")
    ] = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Show which agents fail, how, and which repairs work at what cost.

    An agent is BLAMED if it was ranked first or repaired, and CONFIRMED if a repair of it alone
    recovered the run. A try's cost includes its diagnosis.
    """
    from recovery.learning.stats import summarize
    from recovery.store import open_journal
    from recovery.store.encryption import HOW_TO_READ, UNREADABLE
    from recovery.store.location import DEFAULT_DB

    found: list[WorkflowStats] = []
    # A store that nobody named and nobody has made yet is no mistake.
    if db or os.environ.get("RECOVERY_DB") or Path(DEFAULT_DB).exists():
        with closing(open_journal(db, create=False)) as journal:
            outlines = journal.outlines(name=name)
        found = summarize(outlines)
        if unread := sum(run.reason == UNREADABLE for run in outlines):
            note = f"Failures and repairs leave out the encrypted runs ({unread}). {HOW_TO_READ}"
            error_console.print(safe(note), soft_wrap=True)
    if as_json:
        print_json(found)
    elif not found:
        console.print("No runs match. `recovery runs` lists the names." if name else "No runs yet.")
    else:
        for number, workflow in enumerate(found):
            if number:
                console.print()
            _print_workflow(workflow)


def _print_workflow(workflow: WorkflowStats) -> None:
    from recovery.cli.render import counted, usage_text

    console.print(safe(workflow.name, "bold", 200))
    console.print(f"{counted(workflow.runs, 'run')}: {_counts(workflow.statuses)}")
    if not workflow.failures:
        return
    console.print(safe(f"First failures: {_counts(workflow.failures)}"))
    console.print(f"Spent on repairs: {usage_text(workflow.repair_usage)}")
    _print_table(
        {"AGENT": "left", "HOW": "left", "BLAMED": "right", "CONFIRMED": "right", "RUN": "left"},
        [
            (a.agent, " ".join([a.category, a.kind]), a.blamed, a.confirmed, a.example)
            for a in workflow.agents
        ],
    )
    priced = any(row.usage.cost_usd for row in workflow.repairs)
    costs = ["TOKENS A TRY", *["USD A TRY"] * priced]
    _print_table(
        {"REPAIR": "left", "OF": "left"} | dict.fromkeys(["TRIED", "WORKED", *costs], "right"),
        [
            (
                row.action,
                row.agent or "several steps",
                row.tried,
                row.worked,
                f"{row.usage.tokens / row.tried:,.0f}",
                *[f"{row.usage.cost_usd / row.tried:.4f}"] * priced,
            )
            for row in workflow.repairs
        ],
    )


def _counts(counts: Mapping[Any, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


def _print_table(columns: Mapping[str, Any], rows: list[Iterable[object]]) -> None:
    if not rows:
        return
    table = Table(box=None, pad_edge=False)
    for heading, justify in columns.items():
        table.add_column(heading, justify=justify, overflow="fold")
    for row in rows[:_ROWS]:
        table.add_row(*(safe(cell, limit=128) for cell in row))
    console.print()
    console.print(table)
    if len(rows) > _ROWS:
        console.print(f"And {len(rows) - _ROWS} more; --json has them all.", style="dim")
