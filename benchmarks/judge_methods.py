"""Runs every method that needs a judge on the shortest labelled logs, with a real model.

    python -m benchmarks.judge_methods WHO_AND_WHEN --model openai/smollm2 --api-base URL

It shows whether a model's replies can be used; `recovery eval` measures accuracy. Each diagnosis
is appended to --out at once, and a second run skips those that are there. An outage is not
recorded: it ends the run.
"""

from __future__ import annotations

import argparse
import json
import sys
import time
from pathlib import Path
from typing import Any

from recovery.attribution import METHODS, Context, Judge, attribute, needs_judge
from recovery.attribution.render import TraceView
from recovery.evaluation.cases import Case, load_cases
from recovery.logs import failure_of

JUDGED = [*filter(needs_judge, METHODS), "auto"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path, help="a folder of labelled logs")
    parser.add_argument("--model", required=True)
    parser.add_argument("--api-base")
    parser.add_argument("--window", type=int, default=2048)
    parser.add_argument("--logs", type=int, default=5)
    parser.add_argument("--methods", nargs="+", choices=JUDGED, default=JUDGED)
    parser.add_argument("--out", type=Path, default=Path(".recovery/judge_methods.jsonl"))
    args = parser.parse_args()

    # One request at a time lets a small server reuse the prompt that it has just read.
    judge = Judge(
        args.model, api_base=args.api_base, window=args.window, timeout=600, concurrency=1
    )
    labelled = [case for case in load_cases(args.data) if case.label]
    cases = sorted(labelled, key=lambda case: TraceView(case.trace).chars)[: args.logs]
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


def _read(path: Path) -> list[dict[str, Any]]:
    rows = []
    for line in path.read_text(encoding="utf-8").splitlines() if path.exists() else []:
        try:
            rows.append(json.loads(line))
        except ValueError:  # An interrupted run may have left half a line.
            continue
    return rows


def _diagnose(case: Case, method: str, judge: Judge) -> dict[str, Any]:
    started = time.monotonic()
    diagnosis = attribute(case.trace, failure_of(case.trace), Context(method=method, judge=judge))
    return {
        **diagnosis.model_dump(mode="json"),
        "model": judge.model,
        "case": case.id,
        "method": method,
        "answered_by": diagnosis.method,
        "label": case.label and case.label.step,
        "seconds": round(time.monotonic() - started),
    }


def _report(rows: list[dict[str, Any]], methods: list[str]) -> None:
    print("| method | logs | named a step | abstained | fell back | exact | requests | tokens |")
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
