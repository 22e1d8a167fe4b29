"""`recovery delete`"""

from __future__ import annotations

from contextlib import closing
from typing import Annotated

import typer

from recovery.cli import options, selection
from recovery.cli.arguments import read_labels
from recovery.cli.output import console, print_error, print_json, print_warning, safe

_MOST_LISTED = 20


def delete(
    run_ids: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN]...", help="Runs' whole ids.")
    ] = None,
    thread: selection.Thread = None,
    label: selection.Label = None,
    dry_run: options.DryRun = False,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Delete runs by id, thread or label, whatever their status, and leave no byte of them.

    A run goes if it meets every condition given. One that a live process owns stays, and the exit
    status is then 2. Nothing is undone, and the graph's own checkpointer is not touched.
    """
    from recovery.store import open_journal

    labels = read_labels(label)
    with closing(open_journal(db, create=False)) as journal:
        found = journal.delete(run_ids or None, thread_id=thread, labels=labels, dry_run=dry_run)
    print_deleted(found.deleted, dry_run=dry_run, as_json=as_json)
    # No error, since a deletion that was killed is repeated with the same ids.
    if unknown := sorted({*(run_ids or ())} - {*found.deleted, *found.busy}):
        print_warning(f"Not found: {', '.join(unknown)}. An id must be whole.")
    if found.busy:
        print_error(
            f"A live process is working on {', '.join(found.busy)}. Let it end, or stop it, and "
            "repeat this command."
        )
        raise typer.Exit(2)


def print_deleted(ids: list[str], *, dry_run: bool, as_json: bool) -> None:
    from recovery.cli.render import counted

    if as_json:
        print_json(ids)
        return
    console.print(f"{'Would delete' if dry_run else 'Deleted'} {counted(len(ids), 'run')}.")
    for run_id in ids[:_MOST_LISTED]:
        console.print(safe(f"  {run_id}"), soft_wrap=True)
    if ids[_MOST_LISTED:]:
        console.print(f"  and {len(ids) - _MOST_LISTED:,} more")
