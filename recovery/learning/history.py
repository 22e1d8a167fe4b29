"""Reads a workflow's earlier runs, when and only when a run of it has failed.

Two failures are the same if their kind, error and tool agree, and their messages do but for
numbers, names and quoted values. So every bare `False` is the same failure. Only the names of steps
and models cross runs, with counts.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from recovery.errors import StoreError, UnknownRun
from recovery.learning.labels import at_fault, mending_tries, signature
from recovery.learning.samples import Sample, StepId
from recovery.values import Attempt, Failure, Run, Status
from recovery.values.waits import without_waits

if TYPE_CHECKING:
    from recovery.store.journal import Journal

SEARCHED = 100
"""How many of the latest recovered runs are searched for the same failure."""
READ = 8
"""How many of those with the same failure are read whole, which is what takes time."""

_Kind = tuple[tuple[str, ...], str, bool]
"""A node's path, its model, and whether its request was altered."""


@dataclass(frozen=True)
class RunHistory:
    """What the earlier runs that recovered from the same failure teach. It holds no text."""

    at_fault: Sequence[frozenset[StepId]] = ()
    """For each run, the steps that were at fault."""
    mended: Mapping[_Kind, Sequence[bool]] = field(default_factory=dict)

    def tries(self, like: Sample, *, altered: bool) -> Sequence[bool]:
        """Whether each such draw mended this node on this model."""
        return self.mended.get(_kind(like, altered), ())


def _kind(sample: Sample, altered: bool) -> _Kind:
    return sample.step.path, sample.model, altered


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
                self._known[wanted] = _learn(list(islice(self._recoveries(wanted), READ)))
        return self._known[wanted]

    @cached_property
    def _recovered(self) -> list[Run]:
        return self._journal.outlines(name=self._name, status=Status.RECOVERED, limit=SEARCHED)

    def _recoveries(self, wanted: str) -> Iterator[list[Attempt]]:
        """The attempts from such a failure to the win."""
        for outline in self._recovered:
            failures = [attempt.failure for attempt in outline.attempts]
            if same := [
                at for at, each in enumerate(failures) if each and signature(each) == wanted
            ]:
                with suppress(UnknownRun, StoreError):
                    failed, *later = self._journal.load(outline.id).attempts[same[0] :]
                    yield [failed, *without_waits(later)]


def _learn(recoveries: Sequence[Sequence[Attempt]]) -> RunHistory:
    mended = defaultdict(list)
    for attempts in recoveries:
        for draw, was_right in mending_tries(attempts):
            mended[_kind(draw, draw.is_altered)].append(was_right)
    return RunHistory([found for each in recoveries if (found := at_fault(each))], dict(mended))
