"""How many of the tool-calling agents' tasks end right with no check at all, bare and supervised.

The supervisor has only its detectors. The task's check and its hidden one score the result
afterwards. Both arms begin with the same replies, from the same bank as `benchmarks.real`.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.command import exit_status
from benchmarks.real.bank import BankedChat
from benchmarks.real.measure import connections
from benchmarks.real.options import add_bank_options, open_bank
from benchmarks.real.shapes import SHAPES
from benchmarks.real.shapes.task import State, Task
from recovery import Supervisor

SHAPE = SHAPES["agents"]


def bare(task: Task, llm: BankedChat) -> State:
    return dict(task.build(llm).invoke(task.inputs))


def supervised(task: Task, llm: BankedChat) -> State:
    with (
        tempfile.TemporaryDirectory(prefix="recovery-real-") as folder,
        Supervisor(task.build(llm), db=Path(folder, "runs.db")) as healer,
    ):
        return dict(healer.invoke(task.inputs))


def ends_right(arm: Callable[[Task, BankedChat], State], task: Task, llm: BankedChat) -> bool:
    try:
        state = arm(task, llm)
    except Exception:
        return False
    finally:
        llm.check_answered()
    return task.verify(state).passed and task.is_right(state)


def benchmark(options: argparse.Namespace) -> None:
    bank = open_bank(options, SHAPE.bank)
    results: Counter[tuple[bool, ...]] = Counter()
    tokens: Counter[str] = Counter()
    for number in SHAPE.numbers(tuning=False)[: options.tasks]:
        task = SHAPE.task(number, BankedChat(bank=bank))
        for connect in connections(SHAPE, task, bank):
            models = {arm: connect() for arm in (bare, supervised)}
            results[tuple(ends_right(arm, task, llm) for arm, llm in models.items())] += 1
            tokens.update({arm.__name__: llm.tokens for arm, llm in models.items()})
    both, gained, lost = results[True, True], results[False, True], results[True, False]
    print(f"Of {results.total()} runs, {both + lost} end right bare, {both + gained} supervised.")
    print(f"Supervision mended {gained} and spoiled {lost}.")
    print(f"Tokens: {tokens['bare']:,} bare, {tokens['supervised']:,} supervised.")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.real.unchecked", description=__doc__)
    add_bank_options(parser)
    return exit_status(lambda: benchmark(parser.parse_args(arguments)))


if __name__ == "__main__":
    sys.exit(main())
