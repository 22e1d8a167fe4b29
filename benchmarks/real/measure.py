"""Runs one shape's tasks through the arms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from benchmarks.real.arms import ARMS, Result, Trial
from benchmarks.real.bank import Bank, BankedChat
from benchmarks.real.shapes import Shape
from benchmarks.real.shapes.task import SCREENINGS


@dataclass(frozen=True)
class Row:
    """One arm's result in one trial whose first attempt failed."""

    shape: str
    task: int
    trial: int
    arm: str
    result: Result


def failed_trials(shape: Shape, number: int, bank: Bank) -> dict[int, Trial]:
    """The task's trials whose first attempt fails, by their seeds."""
    # Questions are screened on replies that no trial draws, which leaves the trials unbiased.
    screen = BankedChat(bank=bank, first_sample=-SCREENINGS)
    try:
        task = shape.task(number, screen)
    finally:
        screen.check_answered()

    def trials(shuffled: frozenset[str] | None) -> list[Trial]:
        def connect(seed: int) -> BankedChat:
            return BankedChat(bank=bank, trial=seed, shuffled=shuffled, logprobs=shape.logprobs)

        return [Trial(task, partial(connect, seed)) for seed in range(shape.trials)]

    first_requests = frozenset(key for trial in trials(None) for key in trial.requests)
    return {seed: each for seed, each in enumerate(trials(first_requests)) if each.failure}


def measure(shape: Shape, arms: Sequence[str], bank: Bank, number: int) -> list[Row]:
    trials = failed_trials(shape, number, bank).items()
    return [
        Row(shape.name, number, seed, arm, ARMS[arm](trial))
        for seed, trial in trials
        for arm in arms
    ]
