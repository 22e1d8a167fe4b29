"""Runs stored runs again with a draft and without it, and says whether the draft is better."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, zip_longest
from typing import Any, Protocol

from recovery.learning.samples import place
from recovery.policy import Policy
from recovery.policy.model import NodeRule
from recovery.suggestions.mistakes import Start, has_passed
from recovery.suggestions.results import Progress, Results, Suggestion
from recovery.values import Trace, Usage

LUCK = 1 / 8
"""The highest p-value that is offered. Three runs to none is the least that reaches it."""
SPARE_RUNS = 2
"""For each place in a sample, how many runs are tried until one gives a verdict."""


class Trial(Protocol):
    """One stored run, run again once from a checkpoint with no effect on the world."""

    @property
    def passed(self) -> bool | None: ...
    @property
    def reason(self) -> str | None: ...
    @property
    def usage(self) -> Usage: ...
    @property
    def trace(self) -> Trace | None: ...


RunTrial = Callable[[Start, Policy, int], Generator[Any, None, Trial]]
"""Takes the most tokens that the trial may spend, and yields what the supervisor's loop does."""


@dataclass
class Meter:
    """The budget that all drafts and trials share, and the progress that is told."""

    budget: int
    on_progress: Callable[[Progress], object] | None
    spent: Usage = field(default_factory=Usage)
    trials: int = 0
    planned: int = 0

    @property
    def left(self) -> int:
        return max(self.budget - self.spent.tokens, 0)

    def tell(self, node: str) -> None:
        if self.on_progress is not None:
            counts = {"trials": self.trials, "planned": max(self.planned, self.trials)}
            self.on_progress(Progress(node=node, usage=self.spent, budget=self.budget, **counts))


def with_guidance(policy: Policy, node: str, guidance: str) -> Policy:
    """The policy as it would be with the suggestion's lines."""
    rule = policy.nodes.get(node) or NodeRule()
    joined = "\n".join(filter(None, [rule.guidance, guidance]))
    guided = rule.model_copy(update={"guidance": joined})
    return policy.model_copy(update={"nodes": {**policy.nodes, node: guided}})


class Experiment:
    """Tests the drafts for one group. They share the runs, and the control's draws."""

    def __init__(
        self,
        failed: Sequence[Start],
        passed: Iterable[Start],
        size: int,
        policy: Policy,
        run_trial: RunTrial,
        meter: Meter,
    ) -> None:
        self._failed = failed[: SPARE_RUNS * size]
        self._passed = list(islice(passed, SPARE_RUNS * size))
        self._size = size
        self._policy = policy
        self._run_trial = run_trial
        self._meter = meter
        self._controls: dict[str, Trial] = {}

    @property
    def trials(self) -> int:
        """How many one draft takes, if each gives a verdict."""
        return 2 * (min(len(self._failed), self._size) + min(len(self._passed), self._size))

    def test(self, draft: Suggestion) -> Generator[Any, None, None]:
        """Fill in the draft's results, and its `reason` if it is not to be offered."""
        guided = with_guidance(self._policy, draft.node, draft.guidance)
        is_cut_short = False
        for start in self._sample(draft):
            draws = 1 if start.run_id in self._controls else 2
            if draws * start.tokens >= self._meter.left:
                is_cut_short = True
                break
            yield from self._compare(draft, start, guided)
        draft.p_value, draft.gain = _sign_test(*_wins_and_losses(draft)), _gain(draft)
        is_unchecked = bool(self._passed) and not draft.passed_runs
        if is_cut_short and (is_unchecked or draft.p_value > LUCK):
            draft.reason = "The budget ran out before it could be judged. Allow more tokens."
        else:
            draft.reason = _objection(draft)

    def _sample(self, draft: Suggestion) -> Iterator[Start]:
        """Failed and passed runs by turns, so that a budget that runs out leaves some of each."""
        queue = list(filter(None, chain.from_iterable(zip_longest(self._failed, self._passed))))
        for at, start in enumerate(queue):
            failed_to_come = sum(not each.has_passed for each in queue[at:])
            may_win = min(failed_to_come, self._size - len(draft.failed_runs))
            wins, losses = _wins_and_losses(draft)
            if _sign_test(wins + may_win, losses) > LUCK:
                return
            if len(draft.passed_runs if start.has_passed else draft.failed_runs) < self._size:
                yield start

    def _compare(
        self, draft: Suggestion, start: Start, guided: Policy
    ) -> Generator[Any, None, None]:
        id = start.run_id
        trial = yield from self._draw(draft, draft.node, start, guided)
        if (passed := _verdict(trial, start)) is None:
            draft.untested[id] = trial.reason or ""
            return
        if id not in self._controls:
            drawn = yield from self._draw(draft.control, draft.node, start, self._policy)
            self._controls[id] = drawn
        else:
            draft.control.usage += self._controls[id].usage
        if (control_passed := _verdict(self._controls[id], start)) is None:
            draft.untested[id] = self._controls[id].reason or ""
            return
        (draft.passed_runs if start.has_passed else draft.failed_runs).append(id)
        draft.partly_tested += [id] if trial.passed is None else []
        for results, verdict in ((draft, passed), (draft.control, control_passed)):
            if verdict != start.has_passed:
                (results.fixed_runs if verdict else results.broke_runs).append(id)

    def _draw(
        self, results: Results, node: str, start: Start, policy: Policy
    ) -> Generator[Any, None, Trial]:
        meter = self._meter
        trial = yield from self._run_trial(start, policy, meter.left)
        results.usage += trial.usage
        meter.spent += trial.usage
        meter.trials += 1
        meter.tell(node)
        return trial


def _verdict(trial: Trial, start: Start) -> bool | None:
    """A trial ends where it would act. By then it may have passed the step that had failed."""
    if trial.passed is not None or trial.trace is None:
        return trial.passed
    drawn = (step for step in trial.trace.steps if not step.kept)
    return any(place(step) == start.failed_at and has_passed(step) for step in drawn) or None


def _wins_and_losses(draft: Suggestion) -> tuple[int, int]:
    """The runs that passed only with the guidance, and those that passed only without it."""
    better = {*draft.fixed_runs, *draft.control.broke_runs}
    worse = {*draft.control.fixed_runs, *draft.broke_runs}
    return len(better - worse), len(worse - better)


def _sign_test(wins: int, losses: int) -> float:
    pairs = wins + losses
    return sum(math.comb(pairs, count) for count in range(wins, pairs + 1)) / (1 << pairs)


def _gain(draft: Suggestion) -> float:
    """Where a mistake is rare, breaking a few good runs outweighs fixing all the bad ones."""
    fixed = (draft.fixed - draft.control.fixed) / max(len(draft.failed_runs), 1)
    broke = (draft.broke - draft.control.broke) / max(len(draft.passed_runs), 1)
    return draft.share * fixed - (1 - draft.share) * broke


def _objection(draft: Suggestion) -> str | None:
    if not draft.failed_runs:
        return "No run that had failed gave a verdict."
    if draft.fixed <= draft.control.fixed:
        return "It fixed no more runs than drawing again without it."
    if draft.gain <= 0:
        return "It would break at least as many runs as it fixes."
    if draft.p_value > LUCK:
        return "Its lead over drawing again may be luck. More runs would tell."
    return None
