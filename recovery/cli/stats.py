"""`recovery stats`"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from rich.table import Table

from recovery.cli import options, selection
from recovery.cli.output import console, error_console, print_json, safe

if TYPE_CHECKING:
    from recovery.learning.stats import WorkflowStats

_ROWS = 15


def stats(
    name: selection.Name = None,
    label: selection.Label = None,
    since: selection.Since = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Show which agents fail, how, and which repairs work at what cost.

    An agent is BLAMED if it was ranked first or repaired, and CONFIRMED if a repair of it alone
    recovered the run. A try WORKED if it did so with no person, and its cost includes its
    diagnosis. A wait for a provider is no try.
    """
    from recovery.learning.stats import summarize
    from recovery.store.encryption import HOW_TO_READ, UNREADABLE

    chosen = selection.read_selection(name=name, label=label, since=since)
    outlines = selection.read_store(db, lambda journal: journal.outlines(**chosen))
    found = summarize(outlines)
    if unread := sum(run.reason == UNREADABLE for run in outlines):
        note = f"Failures and repairs leave out the encrypted runs ({unread}). {HOW_TO_READ}"
        error_console.print(safe(note), soft_wrap=True)
    if as_json:
        print_json(found)
    elif not found:
        console.print("No runs match." if any(chosen.values()) else "No runs yet.")
    else:
        for number, workflow in enumerate(found):
            if number:
                console.print()
            _print_workflow(workflow)


def _print_workflow(workflow: WorkflowStats) -> None:
    from recovery.cli.render import counted, usage_text

    console.print(safe(workflow.name, "bold", 200))
    console.print(f"{counted(workflow.runs, 'run')}: {_counts(workflow.statuses)}")
    if workflow.assisted:
        console.print(f"Recovered with a person's decision: {workflow.assisted:,}")
    console.print(f"Spent in all: {usage_text(workflow.usage)}")
    if not workflow.failures:
        return
    console.print(f"Spent on repairs: {usage_text(workflow.repair_usage)}")
    if (tokens := workflow.tokens_per_recovery) is not None:
        cost = f", ${usd:.4f}" if (usd := workflow.cost_usd_per_recovery) else ""
        each = f"{tokens:,.0f} tokens{cost}"
        console.print(f"For each run that a repair recovered ({workflow.repaired:,}): {each}")
    console.print(safe(f"First failures: {_counts(workflow.failures)}"))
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
        {"REPAIR": "left", "OF": "left"}
        | dict.fromkeys(["TRIED", "WORKED", "ESCALATED", *costs], "right"),
        [
            (
                row.action,
                row.agent or "several steps",
                row.tried,
                row.worked,
                row.escalated,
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
