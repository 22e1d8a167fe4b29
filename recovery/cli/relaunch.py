"""Loads the workflow of a stored run, as `recovery run` stored it or as the options name it."""

from __future__ import annotations

from contextlib import chdir
from pathlib import Path
from typing import Any

from recovery.cli.launch import Launch, Launcher
from recovery.cli.output import stdout_to_stderr
from recovery.errors import UsageError


def call_again(
    method: str, run_id: str, launch: Launch, *, db: str, quiet: bool, **options: Any
) -> Any:
    """Call a method of the run's supervisor, in the folder where the run began."""
    if launch.target is None:
        raise UsageError(
            f"Run {run_id} was started from Python, so its graph is not known. Name its "
            f"Supervisor: recovery {method} {run_id} FILE.py:SUPERVISOR"
        )
    return call_launched(method, launch, run_id, of=f"run {run_id}", db=db, quiet=quiet, **options)


def call_launched(
    method: str, launch: Launch, *subject: Any, of: str, db: str | None, quiet: bool, **options: Any
) -> Any:
    """`of` names the run whose launch it is."""
    if launch.withheld:
        names = " and ".join(f"--{option.replace('_', '-')}" for option in launch.withheld)
        raise UsageError(f"Secrets are not stored, and {of} had one. Give {names} again.")
    # The workflow's relative paths must mean what they meant.
    folder = launch.folder if launch.folder and Path(launch.folder).is_dir() else "."
    with stdout_to_stderr(), chdir(folder):
        return Launcher(launch, db=db, quiet=quiet).call(method, *subject, **options)
