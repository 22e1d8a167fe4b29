"""`recovery report`"""

from __future__ import annotations

import os
import re
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from recovery.cli import options
from recovery.cli.output import console, safe
from recovery.errors import UsageError

_LOG_SUFFIXES = (".json", ".jsonl", ".ndjson")


def report(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="RUN|FILE", help="A run's id or its start, or a log that `diagnose` reads."
        ),
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The page, or - for stdout. Default: RUN.html."
        ),
    ] = None,
    db: options.Db = None,
    failure: Annotated[
        str | None, typer.Option("--failure", metavar="TEXT", help="For a log: what went wrong.")
    ] = None,
    trace: Annotated[
        str | None,
        typer.Option("--trace", metavar="ID", help="For a log: which of its traces, or '#N'."),
    ] = None,
    method: Annotated[
        str | None, typer.Option("--method", metavar="METHOD", help="For a log: as for `diagnose`.")
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="MODEL", help="For a log: as for `diagnose`.")
    ] = None,
    api_base: options.ApiBase = None,
) -> None:
    """Write one self-contained HTML page about a run, or about a log."""
    from recovery.report import render
    from recovery.report.page import render_log

    source = Path(subject).expanduser()
    if _is_log(subject):
        from recovery import logs
        from recovery.logs.diagnosis import failure_of, judge_for
        from recovery.values import Failure

        target = _target(output, source.stem, source)
        log = logs.read_log(source, trace=trace)
        symptom = Failure(kind="log", message=failure) if failure else failure_of(log)
        judge = judge_for(model, api_base)
        diagnosis = logs.diagnose(log, failure=symptom, method=method, model=judge)
        page = render_log(log, symptom, diagnosis, name=source.name)
    else:
        from recovery.store import open_journal

        if failure or trace or method or model or api_base:
            raise UsageError(
                f"There is no log at {subject}, and a stored run has its diagnosis already. "
                "Leave out --failure, --trace, --method, --model and --api-base."
            )
        with closing(open_journal(db, create=False)) as journal:
            run = journal.load(journal.find(subject))
        target, page = _target(output, run.id, None), render(run)
    _write(page, target)


def _is_log(subject: str) -> bool:
    looks_like_path = "/" in subject or os.sep in subject or subject.endswith(_LOG_SUFFIXES)
    return looks_like_path or os.path.isfile(subject)  # noqa: PTH113 (a long name must not raise)


def _target(output: str | None, name: str, log: Path | None) -> Path | None:
    if output == "-":
        return None
    target = Path(output or re.sub(r"[^\w.@-]", "_", name) + ".html").expanduser()
    try:
        if target.is_file():
            with target.open("rb") as existing:
                is_database = existing.read(16).startswith(b"SQLite format")
            if is_database or (log is not None and log.exists() and target.samefile(log)):
                what = "a database" if is_database else "the log itself"
                raise UsageError(f"{target} is {what}. Give --output another file.")
    except OSError as error:
        raise _unwritable(target, error) from None
    return target


def _write(page: str, target: Path | None) -> None:
    if target is None:
        sys.stdout.buffer.write(page.encode())
        return
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(page.encode())
    except OSError as error:
        raise _unwritable(target, error) from None
    console.print(safe(f"Wrote {target}"), soft_wrap=True)


def _unwritable(target: Path, error: OSError) -> UsageError:
    return UsageError(f"{target} cannot be written: {error.strerror}. Give --output another file.")
