"""`recovery demo`: watch failing workflows being diagnosed and repaired."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from rich.text import Text

from recovery.cli import options
from recovery.cli.output import console, error_console, exit_status, print_json, safe
from recovery.cli.progress import print_event
from recovery.cli.suggest import suggestions_json
from recovery.errors import UsageError

if TYPE_CHECKING:
    from demos.lasting_fix import LastingFix
    from recovery.values import Event, Run

_SCRIPTED = (
    "The agents are scripted: no model is called. In each demo one of them makes a mistake, and"
    " mends it only if guidance about that mistake reaches its prompt. The tools, the diagnosis"
    " and the repair are real, and the supervisor is not told where the mistake is. Use --model"
    " for real agents."
)


def demo(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="[NAME]",
            help="planning, coordination, tool_call, verification, effects or suggest. "
            "Default: the first five.",
            show_default=False,
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            help="A LiteLLM model for the agents and the judge. Default: scripted agents.",
        ),
    ] = None,
    api_base: options.ApiBase = None,
    db: options.Db = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Watch workflows fail and be repaired. Needs no key.

    Their tools work on a temporary folder, so the runs can be shown afterwards but not resumed.
    """
    if api_base and model is None:
        raise UsageError("--api-base says where a model is served. Name that model with --model.")

    # Type checkers know the package by its folder's name, and Python by its installed one.
    if TYPE_CHECKING:
        from demos import catalog, chat, lasting_fix, story
    else:
        from recovery.demos import catalog, chat, lasting_fix, story
    from recovery.attribution import Judge

    is_arc = name is not None and name.strip().lower() == catalog.SUGGEST
    chosen = catalog.DEMOS if name is None or is_arc else (catalog.find_demo(name),)
    judge = None if model is None else Judge(model, api_base=api_base, timeout=600)
    llm = None if judge is None else chat.LiteLLMChat(model=judge.model, api_base=api_base)
    real = f"The agents and the judge are {model}. It may err anywhere, or not at all."
    (error_console if as_json else console).print(safe(real if llm else _SCRIPTED))
    if is_arc:
        listener = print_event if llm and not quiet else None
        _tell(lasting_fix.LastingFix(llm, judge, db, listener), as_json=as_json)

    runs: list[Run] = []
    for each in chosen:
        if not as_json:
            console.print(story.opening(each))
        with _progress(quiet=quiet, lasting=llm is not None) as on_event:
            runs.append(catalog.run_demo(each, llm=llm, judge=judge, db=db, on_event=on_event))
        if not as_json:
            console.print(story.course(runs[-1], tokens=llm is not None))
        if model and _model_never_answered(runs[-1]):
            break
    if as_json:
        print_json(runs if name is None else runs[0])
    else:
        console.print(story.summary(list(zip(chosen, runs, strict=False))))
        if name is None:
            console.print(Text("\nTo see a repair become a fix that lasts:"))
            console.print(safe(f"  recovery demo {catalog.SUGGEST}", "cyan"))
        console.print(Text("\nFor the whole story of a run, with its guidance:"))
        where = f" --db {shlex.quote(db)}" if db and "://" not in db else ""
        console.print(safe(f"  recovery show {runs[-1].id}{where}", "cyan"), soft_wrap=True)
    raise typer.Exit(max(map(exit_status, runs)))


def _tell(arc: LastingFix, *, as_json: bool) -> NoReturn:
    for part in arc:
        if not as_json:
            console.print(part, crop=False)
    if as_json:
        print_json({"before": arc.before, **suggestions_json(arc.suggestions), "after": arc.after})
    raise typer.Exit(max(map(exit_status, [*arc.before, *arc.after])))


def _model_never_answered(run: Run) -> bool:
    """After a wrong name, key or address, the other demos would only fail in the same way."""
    steps = [step for attempt in run.attempts for step in attempt.trace.steps]
    return all(call.error for step in steps for call in step.model_calls)


@contextmanager
def _progress(*, quiet: bool, lasting: bool) -> Iterator[Callable[[Event], None] | None]:
    """A line for each step while a model is at work; for quick scripts, one that disappears."""
    if quiet or lasting:
        yield None if quiet else print_event
        return
    with error_console.status("") as status:
        yield lambda event: status.update(safe(event.message, limit=70))
