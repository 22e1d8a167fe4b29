"""The workflows of the real suite. A task is made from its number by a seeded generator."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from langchain_core.language_models import BaseChatModel

from benchmarks.real.shapes import agents, branches, chain
from benchmarks.real.shapes.task import Task

FIRST_TUNING, FIRST_REPORTING = 0, 100
"""The numbers at which the two sets of tasks begin. The search was tuned on the first alone."""


@dataclass(frozen=True)
class Shape:
    """One workflow under one check."""

    name: str
    bank: str
    task: Callable[[int, BaseChatModel], Task]
    """Makes a task from its number. It may try questions on the model that it is given."""
    tuning: int
    reporting: int
    """How many tasks each set has."""
    trials: int
    """For each task. Each has its own order of replies, and so its own first attempt."""
    logprobs: bool = False
    """Whether the workflow asks the provider for log-probabilities."""

    def numbers(self, *, tuning: bool) -> range:
        first, count = (FIRST_TUNING, self.tuning) if tuning else (FIRST_REPORTING, self.reporting)
        return range(first, first + count)


_unnamed = partial(branches.task, named=False)
SHAPES = {
    shape.name: shape
    for shape in (
        Shape("branches-named", "branches", partial(branches.task, named=True), 8, 20, 4),
        Shape("branches-bare", "branches", _unnamed, 8, 20, 4),
        Shape("branches-bare-logprobs", "branches", _unnamed, 8, 20, 4, logprobs=True),
        Shape("agents", "agents", lambda number, _: agents.task(number), 4, 14, 2),
        Shape("chain", "chain", chain.task, 8, 12, 4),
        Shape("chain-logprobs", "chain", chain.task, 8, 12, 4, logprobs=True),
    )
}
