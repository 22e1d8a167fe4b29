"""`recovery suggest`"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Group, RenderableType
from rich.segment import Segment
from rich.text import Text

from recovery.cli import options, selection
from recovery.cli.arguments import read_object
from recovery.cli.output import console, error_console, print_json, safe
from recovery.errors import UsageError

if TYPE_CHECKING:
    from recovery.cli.render import Fact
    from recovery.store.journal import Journal
    from recovery.store.selection import Selection
    from recovery.suggestions import Progress, Results, Suggestion, Suggestions


def suggest(
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[FILE.py:SUPERVISOR]", help="Needed unless `recovery run` started the runs."
        ),
    ] = None,
    tokens: Annotated[
        int | None,
        typer.Option("--tokens", metavar="N", help="The budget for it all. Default: 200000."),
    ] = None,
    samples: Annotated[
        int | None,
        typer.Option(
            "--samples",
            metavar="N",
            help="Test each draft on N runs that failed and N that passed. Default: 8.",
        ),
    ] = None,
    name: selection.Name = None,
    label: selection.Label = None,
    since: selection.Since = None,
    policy: options.Policy = None,
    verify: options.Verify = None,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    config: options.Config = None,
    context: options.Context = None,
    use_async: options.Async = None,
    db: options.Db = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Draft standing guidance against recurring mistakes, and test it on the stored runs.

    It calls your models and the tools that read, and no tool that acts. It prints the policy's
    lines for what beats a plain redraw, and changes nothing.
    """
    from recovery.cli.launch import Launch
    from recovery.cli.relaunch import call_launched
    from recovery.store import open_journal
    from recovery.store.location import locate

    chosen = selection.read_selection(name=name, label=label, since=since)
    launch = Launch(
        target=target,
        policy=policy,
        verify=verify,
        model=model,
        api_base=api_base,
        name=name,
        config=read_object("--config", config),
        context=read_object("--context", context),
        use_async=use_async,
    ).anchored()
    if db or target is None:
        db = str(locate(db))
        with closing(open_journal(db, create=False)) as journal:
            if target is None:
                launch = launch.over(_latest_launch(journal, chosen))
    with _progress_bar(quiet=quiet) as on_progress:
        limits = {"tokens": tokens, "samples": samples, "on_progress": on_progress}
        given = {"labels": chosen["labels"], "since": chosen["since"], **limits}
        asked = {option: value for option, value in given.items() if value is not None}
        found = call_launched("suggest", launch, of="the latest run", db=db, quiet=True, **asked)
    if as_json:
        print_json(suggestions_json(found))
    else:
        console.print(suggestions_view(found), crop=False)


def _latest_launch(journal: Journal, chosen: Selection) -> dict[str, object]:
    runs = journal.runs(limit=selection.TABLE_ROWS, **chosen)
    if len(names := sorted({run.name for run in runs})) > 1:
        raise UsageError(f"The store has several workflows: {', '.join(names)}. Give --name.")
    if launch := next(filter(None, (journal.load_launch(run.id) for run in runs)), None):
        return launch
    raise UsageError(
        "No run here was started by `recovery run`, so the workflow is not known. Name it: "
        "recovery suggest FILE.py:SUPERVISOR"
    )


@contextmanager
def _progress_bar(*, quiet: bool) -> Iterator[Callable[[Progress], None]]:
    from rich import progress

    columns = (progress.BarColumn(), progress.MofNCompleteColumn())
    spending = progress.TextColumn("{task.description}", markup=False)
    with progress.Progress(
        *columns, spending, console=error_console, disable=quiet, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", visible=False)

        def show(now: Progress) -> None:
            spent = f"{now.usage.tokens:,} of {now.budget:,} tokens"
            text = f"trials, {spent}: {safe(now.node, limit=30)}"
            bar.update(
                task, description=text, completed=now.trials, total=now.planned, visible=True
            )

        yield show


def suggestions_json(found: Suggestions) -> dict[str, object]:
    parts = ("rejected", "notes", "usage", "policy_lines")
    return {"suggestions": list(found), **{name: getattr(found, name) for name in parts}}


def suggestions_view(found: Suggestions) -> Group:
    from recovery.cli.render import facts, usage_text

    parts: list[RenderableType] = []
    for each in (*found, *found.rejected):
        verdict = ("not offered", "yellow") if each.reason else ("offered", "green")
        parts += [Text.assemble(safe(f"{each.node}  ", "bold"), verdict), facts(_facts(each)), ""]
    parts += [safe(note) for note in found.notes]
    if found.usage.model_calls:
        parts.append(Text(f"Spent in all: {usage_text(found.usage)}"))
    if not found:
        return Group(*parts, Text("There is nothing to suggest."))
    return Group(*parts, Text("\nTo apply it, add to your policy:\n"), _Lines(found.policy_lines))


class _Lines:
    """Text to be pasted, which the terminal may wrap but we must not."""

    def __init__(self, text: str) -> None:
        self._text = safe(text).plain

    def __rich_console__(self, *_: object) -> Iterator[Segment]:
        for line in self._text.split("\n"):
            yield Segment(f"{line}\n")


def _facts(each: Suggestion) -> Iterator[Fact]:
    from recovery.cli.render import counted

    source = "the judge" if each.drafted_from == "judge" else "the failures' messages"
    yield "guidance", safe(each.guidance, "cyan")
    yield "drafted from", Text(f"{source}; {each.share:.0%} of recent runs made the mistake")
    yield from _results("with it", each, each)
    yield from _results("control", each.control, each)
    for reason, count in Counter(each.untested.values()).most_common(3):
        yield "no verdict", safe(f"{counted(count, 'run')}: {reason}", "yellow", 300)
    if each.partly_tested:
        stopped = counted(len(each.partly_tested), "fixed run")
        yield "in part", Text(f"{stopped} passed the step that had failed, and stopped later")
    estimate = f"{100 * each.gain:+.0f} points of first-attempt pass rate (p = {each.p_value:.2g})"
    yield ("why not", safe(each.reason, "yellow")) if each.reason else ("estimate", Text(estimate))


def _results(label: str, results: Results, of: Suggestion) -> Iterator[Fact]:
    fixed = f"fixed {results.fixed} of {len(of.failed_runs)}"
    broke = f"broke {results.broke} of {len(of.passed_runs)}"
    yield label, Text(f"{fixed}, {broke}, for {results.usage.tokens:,} tokens")
    yield from _ids("fixed", results.fixed_runs)
    yield from _ids("broke", results.broke_runs)


def _ids(verb: str, ids: Sequence[str]) -> Iterator[Fact]:
    if ids:
        yield "", safe(f"{verb}: {' '.join(ids)}", "dim")
