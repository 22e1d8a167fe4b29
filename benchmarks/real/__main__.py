"""Compare the supervisor with starting over, at equal tokens, on a real model's own mistakes.

The model's replies are in a bank, so this needs no model until a request is new. With --model it
adds what the bank lacks, and the same command resumes a run that was interrupted.
"""

from __future__ import annotations

import argparse
import json
import logging
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

from benchmarks.command import exit_status
from benchmarks.curves import svg
from benchmarks.real.arms import ARMS, BUDGET
from benchmarks.real.measure import Row, measure
from benchmarks.real.options import add_bank_options, count, open_bank
from benchmarks.real.previous import previous_rows
from benchmarks.real.report import outcomes, report
from benchmarks.real.shapes import SHAPES


def measure_all(options: argparse.Namespace) -> Iterator[Row]:
    for shape in (SHAPES[name] for name in options.shapes):
        bank = open_bank(options, shape.bank)
        numbers = shape.numbers(tuning=options.tuning)[: options.tasks]
        with ThreadPool(options.workers) as pool:
            measured = pool.imap(partial(measure, shape, options.arms, bank), numbers)
            for done, rows in enumerate(measured, 1):
                print(f"{shape.name}: {done} of {len(numbers)} tasks", file=sys.stderr, flush=True)
                yield from rows


def benchmark(options: argparse.Namespace) -> None:
    rows = list(measure_all(options))
    if options.previous:
        rows += previous_rows(options.previous, _shared_arguments(options))
    options.out.mkdir(parents=True, exist_ok=True)
    results, chart = options.out / "results.json", options.out / "curve.svg"
    results.write_text(json.dumps(list(map(asdict, rows)), indent=1) + "\n", encoding="utf-8")
    if not rows:
        print("No first attempt failed, so there is nothing to compare.")
        return
    arms = {arm: outcomes(rows, arm) for arm in dict.fromkeys(row.arm for row in rows)}
    title = f"{len(rows) // len(arms)} failed runs of a real model"
    x_label = "tokens allowed, in first attempts' worth"
    chart.write_text(svg(arms, title=title, x_label=x_label, budget=BUDGET), encoding="utf-8")
    if options.tuning:
        print("These tasks were used for tuning, so the figures are no measurement.")
    print(f"{report(rows)}\n\nEach run: {results}\nThe curve: {chart}")


def _shared_arguments(options: argparse.Namespace) -> list[str]:
    arguments = ["--shapes", *options.shapes, *["--tuning"] * options.tuning]
    for name in ("bank", "model", "api_base", "tasks", "workers"):
        if (value := getattr(options, name)) is not None:
            arguments.append(f"--{name.replace('_', '-')}={value}")
    return arguments


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real", description=__doc__)
    add = parser.add_argument
    add("--shapes", nargs="+", choices=list(SHAPES), default=list(SHAPES), help="(default: all)")
    add("--arms", nargs="+", choices=list(ARMS), default=list(ARMS), help="(default: all)")
    add("--tuning", action="store_true", help="run the tasks that are set aside for tuning")
    add("--previous", type=Path, metavar="FOLDER", help="add the release installed there as an arm")
    add_bank_options(parser)
    add("--workers", type=count, default=1, metavar="N", help="tasks run at once (default: 1)")
    add(
        "--out",
        type=Path,
        default=Path(".recovery/real"),
        metavar="FOLDER",
        help="for the results (default: %(default)s)",
    )
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(lambda: benchmark(parse(arguments)))


if __name__ == "__main__":
    logging.getLogger("recovery").setLevel(logging.CRITICAL)  # Runs are expected to fail here.
    sys.exit(main())
