"""The list of commands.

Each command's module is imported to print `--help`, so it imports anything slow (LangGraph,
LiteLLM, the store) inside its function. It reports bad input by raising `UsageError`.
"""

from __future__ import annotations

import io
import logging
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from recovery.cli import (
    delete,
    demo,
    diagnose,
    eval,
    inbox,
    policy,
    prune,
    replay,
    report,
    rerun,
    resume,
    run,
    runs,
    show,
    stats,
    submit,
    suggest,
    train,
    worker,
)
from recovery.cli.output import print_error
from recovery.errors import RecoveryError, RecoveryFailed

# The commands print a run's warnings and its end themselves.
_SILENCE = logging.NullHandler()


class _Commands(TyperGroup):
    """The group of commands. It prints this package's errors without a traceback."""

    def invoke(self, ctx: Any) -> Any:
        # A terminal or a pipe that is not UTF-8 cannot take every character of a run.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        logging.getLogger("recovery").addHandler(_SILENCE)
        try:
            return super().invoke(ctx)
        except RecoveryError as error:
            print_error(str(error))
            raise typer.Exit(1 if isinstance(error, RecoveryFailed) else 2) from None
        finally:
            logging.getLogger("recovery").removeHandler(_SILENCE)


_CONVENTIONS = """
Exit status: 0 for a run that succeeded, was recovered or is paused, and for any other command that
worked; 1 for a run that failed or was escalated, a replay that diverges, or an inbox that is not
empty; 2 for bad input, an unusable store or a run that another process owns; 130 for Ctrl-C, after
which the run can be resumed.

JSON is text, `@file` (UTF-8 or UTF-16) or `@-` for stdin, of at most 64 MB and 100 levels.

Progress, errors and whatever a workflow prints go to stderr. Output has secrets masked and control
characters spelled out. `--json` prints Python's `model_dump(mode="json")`, on one line in a pipe.
Commands that only read never create a store. `python -m recovery` is the same program.
"""

app = typer.Typer(
    cls=_Commands,
    epilog=_CONVENTIONS,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"recovery {version('agent-recovery')}")
        raise typer.Exit


@app.callback()
def _recovery(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Run LangGraph workflows, find the step that made one fail, and repair it from there."""


# One line for each command: app.command("name")(module.function)
app.command("demo")(demo.demo)
app.command("run")(run.run)
app.command("inbox")(inbox.inbox)
app.command("runs")(runs.runs)
app.command("show")(show.show)
app.command("report")(report.report)
app.command("resume")(resume.resume)
app.command("rerun")(rerun.rerun)
app.command("replay")(replay.replay)
app.command("dismiss")(inbox.dismiss)
app.command("stats")(stats.stats)
app.command("suggest")(suggest.suggest)
app.command("prune")(prune.prune)
app.command("delete")(delete.delete)
app.command("worker")(worker.worker)
app.command("submit")(submit.submit)
app.command("diagnose")(diagnose.diagnose)
app.command("eval")(eval.evaluate)
app.command("train")(train.train)
app.add_typer(policy.app, name="policy")
