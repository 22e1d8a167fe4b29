"""From a workflow's stored runs to the guidance that is worth offering."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any

from recovery.attribution import Judge
from recovery.attribution.judge.budget import NoAnswer
from recovery.errors import UsageError
from recovery.policy import Policy
from recovery.suggestions.drafts import Drafting, from_messages
from recovery.suggestions.experiment import SPARE_RUNS, Experiment, Meter, RunTrial
from recovery.suggestions.groups import FEWEST_RUNS, Group, recurring
from recovery.suggestions.mistakes import mistakes_of, start_of_passed
from recovery.suggestions.results import Progress, Suggestion, Suggestions
from recovery.suggestions.stored_runs import MOST_READ, StoredRuns

TOKENS, SAMPLES = 200_000, 8
MOST_SAMPLES = MOST_READ // SPARE_RUNS


@dataclass(frozen=True)
class Limits:
    """How much `suggest` may do, and whom it tells."""

    tokens: int
    samples: int
    on_progress: Callable[[Progress], object] | None = None

    def __post_init__(self) -> None:
        if type(self.tokens) is not int or self.tokens < 1:
            raise UsageError(f"suggest: `tokens` is {self.tokens!r}. Give a whole number above 0.")
        if type(self.samples) is not int or not FEWEST_RUNS <= self.samples <= MOST_SAMPLES:
            raise UsageError(
                f"suggest: `samples` is {self.samples!r}. Give a whole number from {FEWEST_RUNS} "
                f"to {MOST_SAMPLES}."
            )
        if self.on_progress is not None and not callable(self.on_progress):
            raise UsageError(f"suggest: `on_progress` is {self.on_progress!r}. Give a function.")


class Search:
    """One call of `suggest`."""

    def __init__(
        self,
        runs: StoredRuns,
        policy: Policy,
        judge: Judge | None,
        run_trial: RunTrial,
        limits: Limits,
    ) -> None:
        self._runs = runs
        self._policy = policy
        self._judge = judge
        self._run_trial = run_trial
        self._samples = limits.samples
        self._meter = Meter(limits.tokens, limits.on_progress)
        self.found = Suggestions()

    def run(self, given: Any) -> Generator[Any, None, None]:
        """Fill `found`, and yield what the trials yield. `given` is their config and context."""
        runs = self._runs
        groups = recurring(each for run in runs.troubled() for each in mistakes_of(run, given))
        if not groups:
            self._note(
                f"Finished runs of the workflow {runs.name!r}: {runs.count}, of which "
                f"{runs.troubled_count} met a failure. A suggestion takes {FEWEST_RUNS} with the "
                "same mistake of a model, of which a repair has mended at least one."
            )
        experiments = list(map(self._experiment, groups))
        for why in list(runs.unreadable.values())[:1]:
            self._note(f"Left out as unreadable: {len(runs.unreadable)} of the runs. {why}")
        for at, (group, experiment) in enumerate(zip(groups, experiments, strict=True)):
            for draft in self._drafts(group, share=len(group.starts) / runs.count):
                to_come = sum(each.trials for each in experiments[at:])
                self._meter.planned = self._meter.trials + to_come
                self._meter.tell(group.node)
                yield from experiment.test(draft)
                (self.found.rejected if draft.reason else self.found).append(draft)
                if not draft.reason:
                    break
        self.found.sort(key=lambda each: (-each.gain, each.p_value))
        self.found.usage = self._meter.spent

    def _experiment(self, group: Group) -> Experiment:
        passed = filter(None, (start_of_passed(run, group.node) for run in self._runs.passed()))
        return Experiment(
            group.starts, passed, self._samples, self._policy, self._run_trial, self._meter
        )

    def _drafts(self, group: Group, share: float) -> Iterator[Suggestion]:
        """The judge's, and if that is not offered, the one from the messages."""
        node, rule = group.node, self._policy.nodes.get(group.node)
        about = f"{node} made the same mistake in {len(group.starts)} runs"
        standing = self._policy.standing_guidance(node.split("/")) or ""
        fields: dict[str, Any] = {"node": node, "share": share, "in_policy": rule and rule.guidance}
        judged, plain = self._judges_draft(group), from_messages(group)
        if judged and judged not in standing:
            yield Suggestion(guidance=judged, drafted_from="judge", **fields)
        if plain and plain not in standing:
            yield Suggestion(guidance=plain, drafted_from="message", **fields)
        elif plain:
            self._note(f"{about}, and the policy has the guidance against it already.")
        elif not judged:
            self._note(
                f"{about}, but the messages state no rule that holds for them all. Have the check "
                "say what it requires, or give the supervisor a `model` to draft with."
            )

    def _judges_draft(self, group: Group) -> str | None:
        if self._judge is None:
            return None
        self._meter.tell(group.node)
        drafting = Drafting(self._judge, group, self._meter.left)
        try:
            return drafting.draft()
        except NoAnswer as problem:
            self._note(f"The judge drafted nothing for {group.node}: it {problem}.")
            return None
        finally:
            self._meter.spent += drafting.budget.spent

    def _note(self, note: str) -> None:
        if note not in self.found.notes:
            self.found.notes.append(note)
