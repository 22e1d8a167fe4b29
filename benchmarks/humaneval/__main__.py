"""Supervise a planner, a coder and a reviewer on HumanEval, with each task's tests as verifier.

The failures are the model's own mistakes. Replies are cached by request and seed, so the same
command resumes a run that was interrupted and repeats a finished one without the model.

It takes the tasks with the shortest prompts, samples at temperature 0.7 and diagnoses without a
judge. The verifier runs a task's tests with the standard library only, and reports the first
failing assertion. A repair sees that assertion, so "recovered" means that these tests pass, not
that hidden ones would. Cached replies count at the tokens that they first cost. Replies are capped
at 80, 256 and 32 tokens for the three agents, times --reply-scale. If the model cannot be reached,
the command stops instead of counting a failure.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.command import exit_status
from benchmarks.humaneval import coding
from benchmarks.humaneval.client import CachedChat, write_whole
from benchmarks.humaneval.problems import Problem, load_problems
from benchmarks.humaneval.sandbox import run_tests
from recovery import Supervisor
from recovery.errors import UsageError
from recovery.values import Run, Status, Verdict

OUTCOMES = ("passed first time", "recovered", "failed")
# Repairs alone bound a run, so that a busy machine does not change the counts.
_A_DAY = 86_400


def supervise(problem: Problem, options: argparse.Namespace) -> Run:
    llm = CachedChat(
        model=options.model,
        api_base=options.api_base,
        seed=options.seed,
        folder=options.out / "replies",
    )

    def tests(state: coding.State) -> Verdict:
        return run_tests(problem, state["code"])

    supervisor = Supervisor(
        coding.build(llm, reply_scale=options.reply_scale),
        verify=tests,
        policy={
            "version": 1,
            "budget": {"repairs": options.repairs, "seconds": _A_DAY},
            # A second run of the command must not learn from the first one's answers.
            "attribution": {"method": "evidence", "learn": False},
        },
        db=options.out / "runs.db",
        name="humaneval",
    )
    try:
        return supervisor.run({"task": problem.prompt})
    finally:
        supervisor.close()


def refuse_outage(problem: Problem, run: Run) -> None:
    """A model that could not be reached made no mistake, so its run must not be counted."""
    for attempt in run.attempts:
        for call in (call for step in attempt.trace.steps for call in step.model_calls):
            if call.error and call.error.condition not in ("context_overflow", "refusal"):
                raise UsageError(
                    f"{problem.task_id}: the model gave no reply: {call.error.message}\n"
                    "Check --model, --api-base and the key. The same command then goes on."
                )


def result_of(problem: Problem, run: Run) -> dict[str, Any]:
    outcomes = {Status.SUCCEEDED: "passed first time", Status.RECOVERED: "recovered"}
    repairs = [attempt.repair for attempt in run.attempts if attempt.repair]
    return {
        "task": problem.task_id,
        "run": run.id,
        "outcome": outcomes.get(run.status, "failed"),
        "tokens": run.usage.tokens,
        "repair_tokens": run.usage.tokens - run.attempts[0].usage.tokens,
        "repairs": [f"{r.action} {r.suspect.agent}" if r.suspect else r.action for r in repairs],
        "failures": [attempt.failure.message for attempt in run.attempts if attempt.failure],
        "reason": run.reason,
    }


def totals_of(results: list[dict[str, Any]]) -> dict[str, dict[str, int]]:
    groups = {name: [r for r in results if r["outcome"] == name] for name in OUTCOMES}
    return {
        name: {
            "tasks": len(group),
            "tokens": sum(result["tokens"] for result in group),
            "repair_tokens": sum(result["repair_tokens"] for result in group),
        }
        for name, group in {**groups, "all": results}.items()
    }


def benchmark(options: argparse.Namespace) -> None:
    problems = load_problems(options.problems)[: options.tasks]
    names = ("model", "seed", "repairs", "reply_scale")
    settings = {name: getattr(options, name) for name in names}
    print(
        f"{len(problems)} shortest tasks on {options.model}, seed {options.seed},"
        f" at most {options.repairs} repairs each, no judge\n",
        flush=True,
    )
    results = []
    for problem in problems:
        run = supervise(problem, options)
        refuse_outage(problem, run)
        results.append(result := result_of(problem, run))
        line = f"{result['task']:<14} {result['outcome']:<17} {result['tokens']:>6,} tokens"
        print(f"{line}  {', '.join(result['repairs'])}".rstrip(), flush=True)
        report = {
            "settings": settings,
            "complete": len(results) == len(problems),
            "totals": totals_of(results),
            "tasks": results,
        }
        write_whole(options.out / "results.json", json.dumps(report, indent=2) + "\n")
    print(f"\n{'':<17} {'tasks':>6} {'tokens':>9} {'in repairs':>11}")
    for name, total in totals_of(results).items():
        print(f"{name:<17} {total['tasks']:>6} {total['tokens']:>9,} {total['repair_tokens']:>11,}")
    print(f"\nResults: {options.out / 'results.json'}")
    print(f"Runs:    recovery runs --db {options.out / 'runs.db'}")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.humaneval", description=__doc__)
    add = parser.add_argument
    add("--problems", type=Path, required=True, metavar="PATH", help="HumanEval's .jsonl file")
    add(
        "--model",
        default=os.environ.get("RECOVERY_MODEL"),
        help="the LiteLLM model that plays the agents (default: $RECOVERY_MODEL)",
    )
    add("--api-base", metavar="URL", help="where the model is served")
    add("--tasks", type=int, default=16, metavar="N", help="run the N shortest (default: 16)")
    add("--repairs", type=int, default=2, metavar="N", help="for each task (default: 2)")
    add("--seed", type=int, default=0, metavar="N", help="for sampling (default: 0)")
    add(
        "--reply-scale",
        type=int,
        default=1,
        metavar="N",
        help="allow replies N times as long, for long tasks or a reasoning model (default: 1)",
    )
    add(
        "--out",
        type=Path,
        default=Path(".recovery/humaneval"),
        metavar="FOLDER",
        help="for cached replies, runs and results (default: .recovery/humaneval)",
    )
    options = parser.parse_args(arguments)
    if not options.model:
        parser.error("name a LiteLLM model with --model, and for a local one give --api-base")
    for name, least in {"tasks": 1, "repairs": 0, "seed": 0, "reply_scale": 1}.items():
        if getattr(options, name) < least:
            parser.error(f"--{name.replace('_', '-')} must be at least {least}")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    return exit_status(lambda: benchmark(parse(arguments)))


if __name__ == "__main__":
    sys.exit(main())
