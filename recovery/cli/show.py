"""`recovery show`"""

from __future__ import annotations

from contextlib import closing
from typing import Annotated

import typer

from recovery.cli import options
from recovery.cli.output import console
from recovery.errors import UsageError


def show(
    run_id: options.RunId,
    attempt: Annotated[
        int | None,
        typer.Option(
            "--attempt", metavar="N", help="One attempt in full, with a list of its steps."
        ),
    ] = None,
    step: Annotated[
        int | None,
        typer.Option(
            "--step",
            metavar="N",
            help="One step in full: input, prompts, replies, tool calls and output. "
            "Of the last attempt, unless --attempt is given.",
        ),
    ] = None,
    deltas: Annotated[
        bool,
        typer.Option("--deltas", help="With --json: only what changed in each state and prompt."),
    ] = False,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Show what failed in a run, who was blamed and what was done.

    JSON repeats a conversation's history at every step, unless you ask for --deltas.
    """
    from recovery.cli.detail import attempt_detail, step_detail
    from recovery.cli.run_json import print_streamed
    from recovery.store import open_journal

    if deltas and not as_json:
        raise UsageError("--deltas is a form of the JSON output. Add --json.")
    with closing(open_journal(db, create=False)) as journal:
        run = journal.load(journal.find(run_id), deferred=as_json)
        has_target = journal.load_launch(run.id) is not None
    if attempt is None and step is None:
        if as_json:
            print_streamed(run, deltas=deltas)
        else:
            from recovery.cli.render import print_run

            print_run(run, db=db, has_target=has_target)
        return

    number = len(run.attempts) if attempt is None else attempt
    if not 1 <= number <= len(run.attempts):
        raise UsageError(f"Run {run.id} has no attempt {number}. Give 1 to {len(run.attempts)}.")
    chosen = run.attempts[number - 1]
    steps = chosen.trace.steps
    if step is not None and not 0 <= step < len(steps):
        remedy = f"Give 0 to {len(steps) - 1}." if steps else "It has no steps."
        raise UsageError(f"Attempt {number} of run {run.id} has no step {step}. {remedy}")
    if as_json:
        print_streamed(chosen if step is None else steps[step], deltas=deltas)
    else:
        console.print(attempt_detail(run, chosen) if step is None else step_detail(steps[step]))
