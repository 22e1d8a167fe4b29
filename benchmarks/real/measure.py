"""Runs one shape's tasks through the arms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from benchmarks.real.arms import ARMS, Result, Trial
from benchmarks.real.bank import Bank, BankedChat
from benchmarks.real.shapes import Shape
from benchmarks.real.shapes.task import SCREENINGS, Task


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

    trials = (Trial(task, connect) for connect in connections(shape, task, bank))
    return {seed: each for seed, each in enumerate(trials) if each.failure}


def connections(shape: Shape, task: Task, bank: Bank) -> list[Callable[[], BankedChat]]:
    """For each trial, what gives an arm the model with that trial's order of replies."""
    connect = partial(BankedChat, bank=bank, logprobs=shape.logprobs)
    seeds = range(shape.trials)
    first = (Trial(task, partial(connect, trial=seed)) for seed in seeds)
    shuffled = frozenset(key for trial in first for key in trial.requests)
    return [partial(connect, trial=seed, shuffled=shuffled) for seed in seeds]


def measure(shape: Shape, arms: Sequence[str], bank: Bank, number: int) -> list[Row]:
    trials = failed_trials(shape, number, bank).items()
    return [
        Row(shape.name, number, seed, arm, ARMS[arm](trial))
        for seed, trial in trials
        for arm in arms
    ]
