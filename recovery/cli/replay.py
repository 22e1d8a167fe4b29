"""`recovery replay`"""

from __future__ import annotations

from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from recovery.cli import options, selection
from recovery.cli.arguments import read_object
from recovery.cli.output import console, error_console, print_error, print_json, safe
from recovery.errors import UnknownRun, UsageError

if TYPE_CHECKING:
    from recovery.store.journal import Journal
    from recovery.values import ReplayResult

_MOST_SHOWN = 10
_STYLES = {"-": "red", "+": "green"}


def replay(
    named: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN]... [FILE.py:SUPERVISOR]",
            help="Runs' ids, and their workflow unless `recovery run` started them.",
        ),
    ] = None,
    name: selection.Name = None,
    thread: selection.Thread = None,
    label: selection.Label = None,
    since: selection.Since = None,
    status: Annotated[
        list[str] | None,
        typer.Option("--status", metavar="STATUS", help="Only runs with one of these statuses."),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option("--limit", "-n", min=1, metavar="N", help="Only the newest N runs."),
    ] = None,
    attempt: Annotated[
        int | None,
        typer.Option("--attempt", metavar="N", help="Default: the one that the run ended with."),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option("--ignore", metavar="KEY", help="A key not to compare. May be repeated."),
    ] = None,
    export: Annotated[
        Path | None,
        typer.Option(
            "--export",
            metavar="PATH",
            help="Write a masked fixture for recovery.testing. For several runs, give a folder.",
        ),
    ] = None,
    policy: options.Policy = None,
    config: options.Config = None,
    context: options.Context = None,
    use_async: options.Async = None,
    db: options.Db = None,
    as_json: options.Json = False,
) -> None:
    """Run today's code against stored runs, with no model call and no tool call.

    The exit status is 1 if any run diverges, and else 2 if any cannot be replayed. The workflow is
    loaded as by `resume`.
    """
    from recovery.cli.launch import Launch
    from recovery.cli.relaunch import call_again
    from recovery.store import open_journal
    from recovery.store.location import locate
    from recovery.supervisor.replaying import OtherWorkflow

    chosen = selection.read_selection(
        name=name, thread=thread, label=label, since=since, status=status
    )
    path = str(locate(db))
    with closing(open_journal(path, create=False)) as journal:
        prefixes, target = _runs_and_target(journal, named or [])
        if bool(prefixes) == bool(limit or any(chosen.values())):
            raise UsageError(
                "Say which runs to replay: either give their ids, or choose them with --name, "
                "--thread, --label, --since, --status or --limit."
            )
        ids = [*map(journal.find, prefixes)] or [r.id for r in journal.runs(limit=limit, **chosen)]
        if not ids:
            raise UsageError("No run meets those conditions. `recovery runs` lists the runs.")
        launches = {run_id: journal.load_launch(run_id) or {} for run_id in ids}
    given = Launch(
        target=target,
        policy=policy,
        config=read_object("--config", config),
        context=read_object("--context", context),
        use_async=use_async,
    ).anchored()
    asked: dict[str, Any] = {"attempt": attempt, "ignore": ignore or ()}
    results, refused, others = [], {}, 0
    for run_id, stored in launches.items():
        try:
            result = call_again("replay", run_id, given.over(stored), db=path, quiet=True, **asked)
            results.append(result)
            if not as_json:
                _print(result, alone=len(launches) == 1)
            if export is not None:
                _export(result, export, alone=len(launches) == 1)
        except UsageError as error:
            if isinstance(error, OtherWorkflow) and not prefixes:
                others += 1
                continue
            refused[run_id] = str(error)
            print_error(str(error))
    if others == len(launches):
        raise UsageError("None of those runs is of that workflow. `recovery runs` lists the runs.")
    diverged = sum(bool(result.divergences) for result in results)
    if as_json:
        print_json([*results, *({"run_id": id, "refused": why} for id, why in refused.items())])
    elif len(launches) > 1:
        same = len(results) - diverged
        left_out = f" Left out: {others} of other workflows." * bool(others)
        console.print(f"\n{same} the same, {diverged} diverged, {len(refused)} refused.{left_out}")
    raise typer.Exit(1 if diverged else 2 if refused else 0)


def _runs_and_target(journal: Journal, named: list[str]) -> tuple[list[str], str | None]:
    """A run's id may hold a colon too."""
    if not named or ":" not in named[-1]:
        return named, None
    with suppress(UnknownRun):
        journal.find(named[-1])
        return named, None
    return named[:-1], named[-1]


def _print(result: ReplayResult, *, alone: bool) -> None:
    from rich.text import Text

    from recovery.cli.render import counted, facts, output_facts

    count = len(result.divergences)
    verdict = (f"diverges in {counted(count, 'place')}", "red") if count else ("the same", "green")
    is_partial = not (count or result.finished or result.error)
    extent = ", as far as the record goes" * is_partial
    console.print(Text.assemble(safe(f"Run {result.run_id}  ", "bold"), verdict, extent))
    for divergence in result.divergences[:_MOST_SHOWN]:
        title, *lines = str(divergence).splitlines()
        console.print(safe(f"  {title}", "bold"), soft_wrap=True)
        for line in lines:
            console.print(safe(f"    {line}", _STYLES.get(line[:1], "dim")), soft_wrap=True)
    if count > _MOST_SHOWN:
        console.print(f"  and {count - _MOST_SHOWN:,} more, which --json has")
    for warning in result.warnings:
        console.print(safe(f"  {warning}", "yellow"), soft_wrap=True)
    if alone and result.error:
        console.print(facts([("raised", safe(f"{result.error.type}: {result.error.message}"))]))
    elif alone and result.output is not None:
        console.print(facts(output_facts(result.output)))


def _export(result: ReplayResult, path: Path, *, alone: bool) -> None:
    from recovery.supervisor.fixtures import export

    file = path if alone and not path.is_dir() else path / f"{result.run_id}.json"
    export(result, file)
    error_console.print(safe(f"Wrote {file}. Read it before you share it."), soft_wrap=True)
