"""Runs the supervised arm on another release of the supervisor, in a process of its own."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks.real.arms import OURS, Result
from benchmarks.real.measure import Row
from recovery.errors import UsageError

PREVIOUS = "previous search"


def previous_rows(release: Path, arguments: Sequence[str]) -> list[Row]:
    """`release` is a folder into which that release was installed."""
    if not (release / "recovery").is_dir():
        raise UsageError(f"{release} holds no release. Install one there with `pip --target`.")
    folders = (release.resolve(), Path(__file__).parents[2])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, folders))}
    with tempfile.TemporaryDirectory() as out:
        # With -P the working folder's own `recovery` does not come first.
        command = [sys.executable, "-P", "-m", "benchmarks.real", *arguments]
        command += ["--arms", OURS, "--out", out]
        if subprocess.run(command, env=environment, stdout=subprocess.DEVNULL).returncode:
            raise UsageError(f"The benchmark stopped on the release in {release}; see above.")
        rows = json.loads(Path(out, "results.json").read_text(encoding="utf-8"))
    return [Row(**row | {"arm": PREVIOUS, "result": Result(**row["result"])}) for row in rows]
