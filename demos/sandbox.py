"""Runs what a model wrote in a subprocess, with limits and without the caller's environment.

This contains accidents, such as an endless loop. It is no defence against hostile code, which
still has the user's access to files and the network.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MAX_OUTPUT_BYTES = 64_000

# The standard library only, and no bytecode, which can outlive a file rewritten within a second.
_PYTHON = (sys.executable, "-S", "-B", "-X", "utf8")

# The child limits itself, because preexec_fn can deadlock in a process that has threads.
_LIMIT_THEN_RUN = """
import os, resource, sys
seconds, memory, *command = sys.argv[1:]
limits = {"CPU": int(seconds), "AS": int(memory), "FSIZE": 32 * 2**20, "CORE": 0}
for name, most in limits.items():
    try:
        resource.setrlimit(getattr(resource, "RLIMIT_" + name), (most, most))
    except (ValueError, OSError):  # already lower, or not offered by this system
        pass
os.execv(command[0], command)
"""

_RUN_SQL = """
import json, sqlite3, sys
uri, statements = json.load(sys.stdin)
db = sqlite3.connect(uri, uri=True, isolation_level=None)
db.set_authorizer(lambda action, *_: int(action == sqlite3.SQLITE_ATTACH))
try:
    for statement in statements:
        rows = db.execute(statement).fetchmany(50)
except sqlite3.Error as error:
    sys.exit(str(error))
print(json.dumps(rows, default=repr))
"""


@dataclass(frozen=True)
class Finished:
    """How a process ended, and what it printed."""

    status: int | None
    """The exit status; None if the time limit ended the process."""
    output: str
    """The end of what it wrote to stdout and stderr."""


def run_python(
    *arguments: str, folder: Path, stdin: str = "", seconds: float = 20, megabytes: int = 512
) -> Finished:
    """Run `python *arguments` in `folder`. The memory limit holds where the system has one."""
    command = [*_PYTHON, *arguments]
    environment = {"HOME": str(folder), "PYTHONHASHSEED": "0", "NO_COLOR": "1"}
    if sys.platform == "win32":
        environment["SYSTEMROOT"] = os.environ["SYSTEMROOT"]
    else:
        limits = [str(int(seconds) + 2), str(megabytes * 2**20)]
        command = [*_PYTHON, "-I", "-c", _LIMIT_THEN_RUN, *limits, *command]
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            process.communicate(stdin.encode(errors="replace"), timeout=seconds)
            status: int | None = process.returncode
        except subprocess.TimeoutExpired:
            status = None
        finally:
            _kill_with_children(process)
        output.seek(max(0, output.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
        return Finished(status, output.read().decode(errors="replace"))


def _kill_with_children(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run_sql(
    database: Path, statements: list[str], *, write: bool = False, seconds: float = 20
) -> list[list[Any]]:
    """Run statements on this database and no other; return up to 50 rows of the last one."""
    if not statements:
        return []
    uri = f"{database.resolve().as_uri()}?mode={'rw' if write else 'ro'}"
    request = json.dumps([uri, statements])
    finished = run_python("-c", _RUN_SQL, folder=database.parent, stdin=request, seconds=seconds)
    if finished.status is None:
        raise sqlite3.OperationalError(f"the SQL was still running after {seconds:g} s")
    if finished.status != 0:
        raise sqlite3.OperationalError(finished.output.strip())
    rows: list[list[Any]] = json.loads(finished.output)
    return rows
