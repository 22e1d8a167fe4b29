"""`recovery train`: fits the sequence model or the rewind depth to failures with known causes."""

from __future__ import annotations

import os
from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from recovery.cli.output import console, error_console, safe
from recovery.errors import UsageError

if TYPE_CHECKING:
    from recovery.attribution.examples import Example


class Fitted(StrEnum):
    """What `recovery train` can fit."""

    SEQUENCE = "sequence"
    COVERAGE = "coverage"


def train(
    what: Annotated[
        Fitted,
        typer.Argument(help="sequence (the model) or coverage (the rewind depth)."),
    ],
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="Where to write the result.")],
    logs: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", help="Labelled logs, as `recovery eval` reads them."),
    ] = None,
    db: Annotated[
        str | None,
        typer.Option(
            "--db",
            metavar="PATH",
            help="Learn from this store's recovered runs. Without logs, the default store's.",
        ),
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only the runs of this workflow.")
    ] = None,
    embedder: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="An ONNX sentence embedder: a hub name or a folder."),
    ] = None,
    seed: Annotated[
        int, typer.Option(min=0, metavar="N", help="Seeds the sequence model's training.")
    ] = 0,
) -> None:
    """Fit attribution to labelled logs, or to your own confirmed repairs.

    The sequence model needs failures on four different inputs or more. Restarts and providers'
    errors confirm no step, and are left out.
    """
    from recovery.attribution.research.sequence import check_installed
    from recovery.evaluation.cases import examples_of, load_cases

    if out.is_dir() or not os.access(out.absolute().parent, os.W_OK):
        raise UsageError(f"--out {out} cannot be written. Name a file in a folder that exists.")
    if what is Fitted.SEQUENCE:
        check_installed()
    examples = [example for path in logs or () for example in examples_of(load_cases(path))]
    if db or name or not logs:
        examples += _confirmed_repairs(db, name)
    if not examples:
        raise UsageError(
            "There is nothing to learn from: no labelled failure, and no recovered run whose "
            "repair blamed a step. Name labelled logs, or another store with --db."
        )
    error_console.print(f"Fitting to {len(examples)} failures ...")
    if what is Fitted.SEQUENCE:
        from recovery.attribution.research.sequence import training
        from recovery.attribution.research.sequence.embedder import DEFAULT_EMBEDDER

        content = training.train(examples, embedder or DEFAULT_EMBEDDER, seed).dump()
        variable = "RECOVERY_SEQUENCE_WEIGHTS"
    else:
        from recovery.attribution.research.coverage import calibrate, dump_calibration

        content, variable = dump_calibration(calibrate(examples)), "RECOVERY_CALIBRATION"
    _write(out, content)
    console.print(safe(f"Wrote {out}. To use it, set {variable}={out.absolute()}"), soft_wrap=True)


def _confirmed_repairs(db: str | None, name: str | None) -> list[Example]:
    from recovery.attribution.examples import confirmed_repair
    from recovery.store import open_journal
    from recovery.values import Status

    with closing(open_journal(db, create=False)) as journal:
        runs = (journal.load(run.id) for run in journal.runs(name=name, status=Status.RECOVERED))
        return [example for run in runs if (example := confirmed_repair(run))]


def _write(out: Path, content: bytes) -> None:
    """Replace the file in one move, since a running supervisor may be reading it."""
    partial = out.with_name(f".{out.name}.{os.getpid()}")
    try:
        partial.write_bytes(content)
        partial.replace(out)
    except OSError as error:
        raise UsageError(f"{out} cannot be written: {error.strerror}. Name another file.") from None
