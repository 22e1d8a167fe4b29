"""Reads a workflow's earlier runs, when and only when a run of it has failed.

Two failures are the same if their kind, error and tool agree, and their messages do but for
numbers, names and quoted values. So every bare `False` is the same failure. The latest 4 matches
count, each half as much as the one after it. Only the names of steps, tools, state keys and actions
cross runs, with hashes that stay in memory.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from recovery.errors import StoreError, UnknownRun
from recovery.learning.baseline import StepId, Traits, baseline, look_ups, place
from recovery.learning.labels import confirmed, is_targeted, mended_fields, signature
from recovery.values import Failure, Run, Status
from recovery.values.waits import without_waits

if TYPE_CHECKING:
    from recovery.store.journal import Journal

SUCCESSES = 5
SEARCHED = 100
"""How many of the latest recovered runs are searched for the same failure."""
PAST_RECOVERIES = 4


@dataclass(frozen=True)
class PastRecovery:
    """An earlier run that recovered from the same failure."""

    at_fault: Mapping[StepId, str | None]
    """The steps that its repairs confirmed, each with the action that worked, if one alone did."""
    first_blamed: StepId | None
    """The step that its diagnosis ranked first."""
    targeted: bool
    """The winning repair had one suspect; otherwise the steps were inferred from what changed."""
    fields: Mapping[StepId, frozenset[int]] = field(default_factory=dict)
    """For those steps, hashes of the labels, such as `deadline`, whose values were mended."""


@dataclass(frozen=True)
class RunHistory:
    """What earlier runs teach: names of steps, tools and actions, and hashes, but no text."""

    baseline: Mapping[StepId, Sequence[Traits]] = field(default_factory=dict)
    """What each step did in the latest runs that ended well."""
    past_recoveries: Sequence[PastRecovery] = ()
    """The latest first."""
    look_ups: frozenset[str] = frozenset()
    """The tools that those runs called, and that are declared to change nothing."""

    @property
    def worked(self) -> dict[StepId, str]:
        """For each step, the action that last mended it."""
        pairs = (pair for each in reversed(self.past_recoveries) for pair in each.at_fault.items())
        return {where: action for where, action in pairs if action}


class HistoryReader:
    """Reads and caches, for one run, the earlier runs of the same workflow."""

    def __init__(self, journal: Journal, name: str) -> None:
        self._journal = journal
        self._name = name
        self._known: dict[str, RunHistory] = {}

    def recall(self, failure: Failure) -> RunHistory:
        """Earlier runs are a help and no more: one that cannot be read is passed over."""
        if failure.error and failure.error.condition:
            return RunHistory()
        wanted = signature(failure)
        if wanted not in self._known:
            self._known[wanted] = RunHistory()
            with suppress(StoreError):
                past_recoveries = list(islice(self._past_recoveries(wanted), PAST_RECOVERIES))
                self._known[wanted] = replace(self._usual, past_recoveries=past_recoveries)
        return self._known[wanted]

    @cached_property
    def _recovered(self) -> list[Run]:
        return self._journal.outlines(name=self._name, status=Status.RECOVERED, limit=SEARCHED)

    @cached_property
    def _usual(self) -> RunHistory:
        healthy = self._journal.runs(name=self._name, status=Status.SUCCEEDED, limit=SUCCESSES)
        ids = [run.id for run in [*healthy, *self._recovered][:SUCCESSES]]
        traces = [run.attempts[-1].trace for run in self._load(ids)]
        return RunHistory(baseline(traces), look_ups=look_ups(traces))

    def _past_recoveries(self, wanted: str) -> Iterator[PastRecovery]:
        for outline in self._recovered:
            failures = [attempt.failure for attempt in outline.attempts]
            same = [at for at, each in enumerate(failures) if each and signature(each) == wanted]
            for run in self._load([outline.id] if same else []):
                failed, *later = run.attempts[same[0] :]
                *_, won = attempts = [failed, *without_waits(later)]
                suspects, steps = (
                    failed.diagnosis.suspects if failed.diagnosis else [],
                    failed.trace.steps,
                )
                blamed = next((place(steps[s.step]) for s in suspects if s.step < len(steps)), None)
                if at_fault := confirmed(attempts):
                    targeted = bool(won.repair and is_targeted(won.repair))
                    yield PastRecovery(at_fault, blamed, targeted, mended_fields(attempts))

    def _load(self, ids: Iterable[str]) -> Iterator[Run]:
        for run_id in ids:
            with suppress(UnknownRun, StoreError):
                yield self._journal.load(run_id)
