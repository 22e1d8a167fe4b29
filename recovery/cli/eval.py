"""`recovery eval`: score an attribution method on labelled logs."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Annotated

import typer

from recovery.cli import options
from recovery.cli.diagnose import Coverage, Method, Window
from recovery.cli.output import console, error_console, print_json, print_warning, safe

if TYPE_CHECKING:
    from recovery.evaluation.report import Evaluation, Subset
    from recovery.evaluation.scores import Rate

_MISSING = {
    "abstained": "abstained on",
    "no_answer": "gave no usable answer for",
    "judge_down": "could not reach the judge for",
}


def evaluate(
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A folder or file of Who&When or AgentRx data.")
    ],
    method: Method = None,
    model: options.Model = None,
    api_base: options.ApiBase = None,
    window: Window = None,
    coverage: Coverage = None,
    limit: Annotated[
        int | None,
        typer.Option("--limit", metavar="N", help="Score N logs, from each subset in turn."),
    ] = None,
    folds: Annotated[
        int, typer.Option("--folds", metavar="N", help="Folds for whatever is fitted.")
    ] = 5,
    no_refit: Annotated[
        bool, typer.Option("--no-refit", help="Score the shipped fit, on logs that it never saw.")
    ] = False,
    cache: Annotated[
        str | None,
        typer.Option(
            "--cache",
            metavar="FOLDER",
            help="Where finished results are saved. Default: $XDG_CACHE_HOME/agent-recovery/eval, "
            "or that under ~/.cache.",
        ),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Reuse no saved result.")] = False,
    quiet: options.Quiet = False,
    json: options.Json = False,
) -> None:
    """Score an attribution method on labelled logs, beside trivial rules.

    If it is interrupted, the same command goes on where it stopped. A log for which the judge was
    unreachable counts as wrong, is not saved and gives exit status 1. Three in a row stop the
    command, with 2.
    """
    from recovery import evaluation
    from recovery.logs.diagnosis import judge_for

    result = evaluation.evaluate(
        path,
        method=method or "auto",
        model=judge_for(model, api_base, window),
        coverage=coverage,
        limit=limit,
        folds=None if no_refit else folds,
        cache=cache,
        resume=not fresh,
        on_progress=None if quiet else _Progress(),
    )
    if json:
        print_json(result)
    else:
        _print_evaluation(result)
    for warning in result.warnings:
        print_warning(warning)
    if result.overall and "judge_down" in result.overall.missing:
        raise typer.Exit(1)


class _Progress:
    """One line that is redrawn on a terminal; elsewhere a line every few seconds."""

    def __init__(self) -> None:
        self._started = self._shown = time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        now, redrawn = time.monotonic(), error_console.is_terminal
        if 0 < done < total and now - self._shown < (0.1 if redrawn else 5):
            return
        self._shown = now
        # The cursor waits at the line's start, so that an error message overwrites it.
        end = "\r" if redrawn and done < total else "\n"
        typer.echo(
            f"scored {done}/{total} logs in {now - self._started:.0f} s{end}", err=True, nl=False
        )


def _print_evaluation(result: Evaluation) -> None:
    heading = [f"Method {result.method}" + (f" with {result.model}" if result.model else "")]
    if result.refitted:
        fitted = " and ".join(result.refitted)
        heading.append(f"{fitted} refitted in {result.folds} folds, grouped by question")
    if result.resumed:
        heading.append(f"{result.resumed} results resumed")
    console.print(safe("; ".join(heading), "bold"))
    together = [result.overall] if result.overall and len(result.subsets) > 1 else []
    for subset in [*result.subsets, *together]:
        _print_subset(subset, result.method)
    if result.subsets:
        console.print(
            "\nPercent, with 95% Wilson intervals. rewind: at or before the true step.\n"
            "kept: the share of a log before the rewind point.",
            style="dim",
        )
    for found in result.detection:
        line = f"\nOn {found.subset} the detectors stop {_count(found.passing_stopped, 'passing')}"
        caught = (
            f" and catch {_count(found.failed_caught, 'failed')}" if found.failed_caught else ""
        )
        console.print(safe(f"{line}{caught}."))


def _print_subset(subset: Subset, method: str) -> None:
    from recovery.cli.render import counted

    cost = f"{subset.tokens_per_trace:,.0f} tokens and {subset.ms_per_trace:,.1f} ms a trace"
    console.print(safe(f"\n{subset.name}: {counted(subset.cases, 'log')}, {cost}", "bold"))
    rows = [["", "exact step", "top 3", "agent", "category", "rewind", "kept"]]
    for name, scores in [(method, subset.method), *subset.trivial.items()]:
        rates = scores.exact_step, scores.top_3, scores.agent, scores.category, scores.rewind
        rows.append([name, *map(_percent, rates), f"{scores.kept * 100:.0f}"])
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    # Padded by hand, because a table would cut figures short in a narrow terminal.
    for name, *cells in zip(*columns, strict=True):
        figures = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        line = "  ".join([name.ljust(widths[0]), *figures])
        console.print(safe(line, "" if name == method else "dim"), soft_wrap=True)
    for cause, count in subset.missing.items():
        console.print(safe(f"{method} {_MISSING[cause]} {count}, counted as wrong."))


def _percent(rate: Rate | None) -> str:
    return f"{rate.share * 100:.1f} ({rate.low * 100:.0f}-{rate.high * 100:.0f})" if rate else ""


def _count(rate: Rate, kind: str) -> str:
    interval = f"{rate.share:.1%}; {rate.low * 100:.0f}-{rate.high * 100:.0f}"
    return f"{rate.hits:.0f} of {rate.of} {kind} runs ({interval})"
