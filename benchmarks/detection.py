"""How often the detectors and the ready checks fire on public runs that passed, and that failed.

    python -m benchmarks.detection FOLDER... [--tuning] [--show]

A folder holds tau-bench runs: OpenAI messages in `traj`, and a `reward` that no detector sees.
A supervisor sees each turn of a conversation as a run, and cannot wait for the next to put an
error right. So a conversation counts if anything fires on the whole of it or on any one turn.

Tasks whose number divides by three were read while the detectors were written, and `--tuning`
measures those. The default is all the others. `--show` lists what fired on the passing runs.
`called` applies only where a run's `info` lists the calls of the task's solution.
"""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from recovery.checks import called, grounded
from recovery.detect import findings_in_log
from recovery.detect.detectors import DETECTORS
from recovery.logs import agentrx
from recovery.logs.files import objects, read_records
from recovery.values import Trace

_STOPPED, _WARNED, _NOTICED = "defaults: stopped", "defaults: warned of", "defaults: either"
_GROUNDED = {"grounded()": grounded(), "grounded(figures=False)": grounded(figures=False)}
_CALLED = "called(each write that the task needs)"
_WRITES = ("book_", "cancel_", "exchange_", "modify_", "return_", "send_", "update_")


def what_fires(trace: Trace, needed: set[str]) -> Iterator[tuple[str, str]]:
    """Each row that this run counts in, with a message."""
    for finding in (found for part in (trace, *_turns(trace)) for found in findings_in_log(part)):
        for row in (finding.detector, _WARNED if finding.is_warning else _STOPPED, _NOTICED):
            yield row, finding.failure.message
    checks = [*_GROUNDED.items(), *((_CALLED, called(tool)) for tool in sorted(needed))]
    for row, check in checks:
        if not (verdict := check(trace.output, trace)):
            yield row, verdict.message


def _turns(trace: Trace) -> Iterator[Trace]:
    starts = [step.index for step in trace.steps if step.role == "user"]
    for start, end in pairwise([*starts, len(trace.steps)]):
        yield trace.branch(range(start, end))


def runs_in(folder: Path, *, tuning: bool) -> Iterator[tuple[bool, Trace, set[str]]]:
    """Whether each run passed, its trace, and the writing tools that its task's solution calls."""
    for file in sorted(folder.glob("*.json*")):
        for record in objects(read_records(file)):
            if "traj" in record and (int(record["task_id"]) % 3 == 0) == tuning:
                actions = ((record.get("info") or {}).get("task") or {}).get("actions", ())
                needed = {each["name"] for each in actions if each["name"].startswith(_WRITES)}
                yield float(record["reward"]) == 1, agentrx.build(record), needed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()
    columns: dict[str, Counter[str]] = {}
    for folder in options.folders:
        runs = list(runs_in(folder, tuning=options.tuning))
        for passing in (True, False):
            fired = [
                dict(what_fires(trace, needed))
                for passed, trace, needed in runs
                if passed == passing
            ]
            title = f"{folder.name}: {len(fired)} {'passing' if passing else 'failed'}"
            columns[title] = Counter(row for rows in fired for row in rows)
            for rows in fired if options.show and passing else ():
                for row in rows.keys() - {_STOPPED, _WARNED, _NOTICED}:
                    print(f"{folder.name}, {row}: {rows[row]}")
    print(f"| | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for row in (_STOPPED, _WARNED, _NOTICED, *DETECTORS, *_GROUNDED, _CALLED):
        print(f"| {row} | {' | '.join(str(counts[row]) for counts in columns.values())} |")


if __name__ == "__main__":
    main()
