"""`recovery prune`"""

from __future__ import annotations

from contextlib import closing
from typing import Annotated

import typer

from recovery.cli import options
from recovery.cli.arguments import read_duration, read_statuses
from recovery.cli.delete import print_deleted
from recovery.errors import UsageError


def prune(
    older_than: Annotated[
        str | None,
        typer.Option(
            "--older-than",
            metavar="AGE",
            help="Runs that ended this long ago, in s, m, h, d or w: 30d.",
        ),
    ] = None,
    status: Annotated[
        list[str] | None,
        typer.Option(
            "--status",
            metavar="STATUS",
            help="succeeded, recovered, failed, or running for runs whose owner has died. "
            "May be repeated.",
        ),
    ] = None,
    keep: Annotated[
        int | None,
        typer.Option(
            "--keep",
            min=0,
            metavar="N",
            help="Spare the newest N finished runs, of --status if given.",
        ),
    ] = None,
    dry_run: options.DryRun = False,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Delete finished or cancelled runs and free their disk space.

    A run goes if it meets every condition given. Paused, escalated and live runs always stay.
    """
    from recovery.store import open_journal
    from recovery.values import Status

    if older_than is None and not status and keep is None:
        raise UsageError(
            "Say which runs to delete, with --older-than, --status or --keep. "
            "--keep 0 deletes every finished run."
        )
    age = None if older_than is None else read_duration("--older-than", older_than)
    statuses = read_statuses(status)
    if waiting := [each for each in statuses if each in (Status.PAUSED, Status.ESCALATED)]:
        raise UsageError(
            f"A run that is {waiting[0]} can be resumed, so it is never pruned. Finish it with "
            "`recovery resume`, or give --status succeeded, recovered, failed or running."
        )
    with closing(open_journal(db, create=False)) as journal:
        ids = journal.prune(older_than=age, statuses=statuses, keep=keep, dry_run=dry_run)
    print_deleted(ids, dry_run=dry_run, as_json=as_json)
