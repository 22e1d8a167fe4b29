"""Compare the supervisor with starting over, at equal tokens, on a real model's own mistakes.

Replies are cached by request and seed, so the same command resumes a run that was interrupted
and repeats a finished one without the model.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from multiprocessing.pool import AsyncResult, ThreadPool
from pathlib import Path

from benchmarks.command import exit_status
from benchmarks.curves import svg
from benchmarks.real.arms import ARMS, Result, Trial
from benchmarks.real.client import write_whole
from benchmarks.real.metered import MeteredChat
from benchmarks.real.report import Row, outcomes, report
from benchmarks.real.tasks import Task, load_tasks


def measure(task: Task, options: argparse.Namespace) -> Row:
    def connect() -> MeteredChat:
        return MeteredChat(
            model=options.model,
            api_base=options.api_base,
            suite_seed=options.seed,
            folder=options.out / "replies",
        )

    trial = Trial(task, connect, budget=options.budget, reply_scale=options.reply_scale)
    arms = {arm: ARMS[arm](trial) for arm in options.arms} if trial.failure else {}
    return Row(task.name, task.workflow, trial.first_tokens, trial.failure, arms)


def measure_all(options: argparse.Namespace) -> Iterator[Row]:
    """Rows in the tasks' order, up to the last failure that was asked for."""
    tasks = iter(load_tasks(options.humaneval, options.gsm8k, tuning=options.tuning))
    with ThreadPool(options.workers) as pool:

        def start(count: int) -> list[AsyncResult[Row]]:
            return [pool.apply_async(measure, (task, options)) for task in islice(tasks, count)]

        started = deque(start(options.failures))
        while started:
            yield (row := started.popleft().get())
            if not row.arms:
                started += start(1)


def benchmark(options: argparse.Namespace) -> None:
    named = ("model", "seed", "budget", "reply_scale", "tuning")
    settings = {name: getattr(options, name) for name in named}
    out = options.out / "tuning" if options.tuning else options.out
    rows: list[Row] = []
    failed = 0
    for row in measure_all(options):
        rows.append(row)
        failed += bool(row.arms)
        told = ", ".join(f"{arm} {_outcome(result)}" for arm, result in row.arms.items())
        line = f"{failed:>3}/{options.failures} {row.task:<14} {told or 'passed first time'}"
        print(line, file=sys.stderr, flush=True)
        results = {"settings": settings, "tasks": [asdict(each) for each in rows]}
        write_whole(out / "results.json", json.dumps(results, indent=1) + "\n")
    if options.tuning:
        print("These tasks were used for tuning, so the figures are no measurement.")
    print(report(rows, options.budget))
    if failed:
        chart = svg(
            {arm: outcomes(rows, arm) for arm in options.arms},
            title=f"{failed} failed runs of {options.model}{', tuning tasks' * options.tuning}",
            x_label="tokens allowed, in first attempts' worth",
            budget=options.budget,
        )
        write_whole(out / "curve.svg", chart)
        print(f"\nEach run: {out / 'results.json'}\nThe curve: {out / 'curve.svg'}")


def _outcome(result: Result) -> str:
    return "recovered" if result.correct else "FALSELY recovered" if result.passed else "failed"


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.real", description=__doc__)
    add = parser.add_argument
    add("--humaneval", type=Path, required=True, metavar="PATH", help="HumanEval's .jsonl file")
    add("--gsm8k", type=Path, required=True, metavar="PATH", help="GSM8K's .jsonl file")
    add(
        "--model",
        default=os.environ.get("RECOVERY_MODEL"),
        help="the LiteLLM model that plays the agents (default: $RECOVERY_MODEL)",
    )
    add("--api-base", metavar="URL", help="where the model is served")
    add("--failures", type=int, default=40, metavar="N", help="stop at N failed runs (default: 40)")
    add(
        "--budget",
        type=float,
        default=3,
        metavar="N",
        help="tokens for each arm, in first attempts' worth (default: %(default)s)",
    )
    add("--arms", nargs="+", choices=list(ARMS), default=list(ARMS), help="(default: all)")
    add("--tuning", action="store_true", help="run the tasks that are set aside for tuning")
    add("--workers", type=int, default=1, metavar="N", help="tasks run at once (default: 1)")
    add("--seed", type=int, default=0, metavar="N", help="for sampling (default: 0)")
    add(
        "--reply-scale",
        type=int,
        default=1,
        metavar="N",
        help="allow replies N times as long, for a wordy or a reasoning model (default: 1)",
    )
    add(
        "--out",
        type=Path,
        default=Path(".recovery/real"),
        metavar="FOLDER",
        help="for cached replies and results (default: .recovery/real)",
    )
    options = parser.parse_args(arguments)
    if not options.model:
        parser.error("name a LiteLLM model with --model, and for a local one give --api-base")
    for name, least in {"failures": 1, "workers": 1, "budget": 0.1, "reply_scale": 1}.items():
        if not least <= getattr(options, name) < math.inf:
            parser.error(f"--{name.replace('_', '-')} must be a number, at least {least}")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(lambda: benchmark(parse(arguments)))


if __name__ == "__main__":
    sys.exit(main())
