"""Runs every method that needs a judge on short real traces, with a real model.

    python -m benchmarks.judge_methods WHO_AND_WHEN --model openai/smollm2 --api-base URL

The traces are the shortest labelled logs and, with --db, a store's shortest failed first attempts.
It shows whether a model's replies can be used; `recovery eval` measures accuracy. Each diagnosis
is appended to --out at once, and a second run skips those that are there. An outage is not
recorded: it ends the run.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from recovery.attribution import Context, Judge, attribute
from recovery.attribution.dispatch import METHODS, needs_judge
from recovery.attribution.judge.render import TraceText
from recovery.evaluation.cases import load_cases
from recovery.logs.diagnosis import failure_of
from recovery.store import open_journal
from recovery.values import Failure, Trace
from recovery.values.plain import digest

JUDGED = [*filter(needs_judge, METHODS), "auto"]


class Sample(NamedTuple):
    """A failed trace to diagnose, with the true step where it is known."""

    id: str
    trace: Trace
    failure: Failure
    label: int | None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="a folder of labelled logs")
    parser.add_argument("--model", required=True)
    parser.add_argument("--api-base")
    parser.add_argument("--window", type=int, default=2048)
    parser.add_argument("--logs", type=int, default=5)
    parser.add_argument("--db", type=Path, help="a store of runs")
    parser.add_argument("--runs", type=int, default=3, help="how many to take from the store")
    parser.add_argument("--methods", nargs="+", choices=JUDGED, default=JUDGED)
    parser.add_argument("--out", type=Path, default=Path(".recovery/judge_methods.jsonl"))
    args = parser.parse_args()

    # One request at a time lets a small server reuse the prompt that it has just read.
    judge = Judge(
        args.model, api_base=args.api_base, window=args.window, timeout=600, concurrency=1
    )
    logs = [
        Sample(case.id, case.trace, failure_of(case.trace), case.label.step)
        for case in load_cases(args.data)
        if case.label
    ]
    cases = _shortest(logs, args.logs)
    if args.db:
        cases += _shortest(_failed_attempts(args.db), args.runs)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    done = {(row["model"], row["case"], row["method"]): row for row in _read(args.out)}
    rows = []
    for case in cases:
        for method in args.methods:
            if not (row := done.get((args.model, case.id, method))):
                row = _diagnose(case, method, judge)
                if any(" failed (" in warning for warning in row["warnings"]):
                    sys.exit(f"{' '.join(row['warnings'])}\nRun this again to go on from here.")
                with args.out.open("a", encoding="utf-8") as out:
                    out.write(f"\n{json.dumps(row)}")
                print(case.id, method, f"{row['seconds']} s", *row["warnings"], flush=True)
            rows.append(row)
    _report(rows, args.methods)


def _shortest(samples: list[Sample], count: int) -> list[Sample]:
    return sorted(samples, key=lambda sample: (TraceText(sample.trace).chars, sample.id))[:count]


def _failed_attempts(db: Path) -> list[Sample]:
    """One for each distinct input."""
    samples = {}
    with closing(open_journal(db, create=False)) as journal:
        for run in journal.runs():
            first = journal.load(run.id).attempts[0]
            if first.failure and first.failure.kind == "verifier":
                name = f"{run.name}/{digest(first.trace.inputs)[:8]}"
                samples[name] = Sample(name, first.trace, first.failure, None)
    return list(samples.values())


def _read(path: Path) -> list[dict[str, Any]]:
    rows = []
    for line in path.read_text(encoding="utf-8").splitlines() if path.exists() else []:
        try:
            rows.append(json.loads(line))
        except ValueError:  # An interrupted run may have left half a line.
            continue
    return rows


def _diagnose(case: Sample, method: str, judge: Judge) -> dict[str, Any]:
    started = time.monotonic()
    diagnosis = attribute(case.trace, case.failure, Context(method=method, judge=judge))
    return {
        **diagnosis.model_dump(mode="json"),
        "model": judge.model,
        "case": case.id,
        "method": method,
        "answered_by": diagnosis.method,
        "label": case.label,
        "seconds": round(time.monotonic() - started),
    }


def _report(rows: list[dict[str, Any]], methods: list[str]) -> None:
    print("| method | traces | named a step | abstained | fell back | exact | requests | tokens |")
    print("|---" * 8 + "|")
    for method in methods:
        own = [row for row in rows if row["method"] == method]
        judged = [row for row in own if row["answered_by"] != "evidence"]
        named = [row for row in judged if row["suspects"]]
        cells = [
            len(own),
            len(named),
            len(judged) - len(named),
            len(own) - len(judged),
            sum(row["suspects"][0]["step"] == row["label"] for row in named),
            sum(row["usage"]["model_calls"] for row in own),
            sum(row["usage"]["tokens"] for row in own),
        ]
        print(f"| `{method}` | " + " | ".join(f"{cell:,}" for cell in cells) + " |")


if __name__ == "__main__":
    main()
