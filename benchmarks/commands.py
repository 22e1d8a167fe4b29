"""The cost of commands on large input: `python -m benchmarks.commands [BASELINE_PYTHON]`.

Each figure is one fresh process, start-up included: its CPU time, which other programs disturb
less than the clock's, its peak resident memory, and what it wrote. The baseline is the Python of
another checkout, and gets the same files. It writes its own stores, since formats may differ.
A process is stopped at --limit seconds of CPU time. The inputs are made up: see `large_inputs`.
"""

from __future__ import annotations

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import large_inputs
from benchmarks.large_inputs import JUNK, LOGS, POLICIES

_FAILURE = 'The total for W77 should be 1200, but the notes say "total: 55"'

Case = tuple[str, list[str], str]
"""A row's name, the command's arguments, and the call of `large_inputs` that writes its input."""


def show_cases() -> Iterator[Case]:
    for steps in (500, 5000):
        db = f"{steps}.db"
        write = f"write_run(Path({db!r}), {steps})"
        for command in ("show long --json", "show long --json --deltas", "report long -o -"):
            name = command.replace(" long", "").removesuffix(" -o -")
            yield f"`{name}`, {steps:,} steps", [*command.split(), "--db", db], write
            write = ""


def log_cases() -> Iterator[Case]:
    for kind in LOGS:
        for size in (1900, 19_000):
            name = f"{kind}, {size:,} entries"
            write = f"write_log(Path('log.jsonl'), LOGS[{kind!r}]({size}))"
            yield f"`diagnose`, {name}", ["diagnose", "log.jsonl", "--failure", _FAILURE], write
        yield f"`report`, {name}", ["report", "log.jsonl", "-o", "-"], ""


def junk_cases() -> Iterator[Case]:
    for kind in JUNK:
        write = f"write_junk(Path('junk.json'), {kind!r}, 60_000_000)"
        yield f"`diagnose`, 60 MB of {kind}", ["diagnose", "junk.json"], write


def policy_cases() -> Iterator[Case]:
    for kind in POLICIES:
        write = f"Path('policy.yaml').write_text(POLICIES[{kind!r}])"
        yield f"`policy check`, {kind}", ["policy", "check", "policy.yaml"], write
    write = "Path('policy.yaml').write_text(policy(2400)); write_run(Path('policy.db'), 100)"
    explain = ["policy", "explain", "policy.yaml", "long", "--db", "policy.db"]
    yield "`policy explain`, 2,400 rules", explain, write


PARTS: dict[str, Callable[[], Iterator[Case]]] = {
    "show": show_cases,
    "logs": log_cases,
    "junk": junk_cases,
    "policy": policy_cases,
}


def measure(python: str, folder: Path, case: Case, limit: int) -> str:
    _, arguments, write = case
    if write:
        # A child starts with its parent's peak memory, so this process must stay small.
        inputs = Path(large_inputs.__file__).read_text(encoding="utf-8")
        subprocess.run([python, "-c", f"{inputs}\n{write}"], cwd=folder, check=True)
    process = subprocess.Popen(
        [python, "-m", "recovery", *arguments],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if name != "RECOVERY_MODEL"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        preexec_fn=partial(resource.setrlimit, resource.RLIMIT_CPU, (limit, limit)),
    )
    assert process.stdout is not None
    with process.stdout:
        written = sum(map(len, iter(partial(process.stdout.read, 2**20), b"")))
    _, status, usage = os.wait4(process.pid, 0)
    code = process.returncode = os.waitstatus_to_exitcode(status)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    cells = [f"{usage.ru_utime + usage.ru_stime:.1f} s", f"{peak / 1e6:,.0f} MB"]
    cells += [f"wrote {written / 1e6:.1f} MB"] if written > 100_000 else []
    cells += {0: [], 2: ["refused"]}.get(code, ["stopped" if code < 0 else f"exit status {code}"])
    return ", ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("baseline", nargs="?", help="the Python of another checkout")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--limit", type=int, default=60, metavar="SECONDS", help="default: 60")
    options = parser.parse_args()
    pythons = {"this checkout": sys.executable}
    if options.baseline:
        pythons["baseline"] = str(Path(options.baseline).absolute())
    print(f"| command | {' | '.join(pythons)} |\n{'|---' * (len(pythons) + 1)}|")
    with tempfile.TemporaryDirectory(prefix="recovery-commands-") as scratch:
        folders = {python: Path(tempfile.mkdtemp(dir=scratch)) for python in pythons.values()}
        for part in options.parts:
            for case in PARTS[part]():
                cells = [
                    measure(each, folders[each], case, options.limit) for each in pythons.values()
                ]
                print(f"| {case[0]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
