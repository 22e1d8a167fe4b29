"""Where each suspect stands on its ladder, worked out from the run's attempts alone.

A repair's `rung` holds a mark, `place@step`, for each step that it was aimed at. The failure
that it answered is the one of the attempt before it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from recovery.values import Attempt, Failure, Step
from recovery.values.plain import digest
from recovery.values.waits import can_wait_out, is_wait, last_progress

WHOLE_RUN = "run"
_VOLATILE = re.compile(r"(?:/tmp|/var/folders)/\S+|[\w-]*\d[\w.:-]*")


def step_key(step: Step) -> str:
    """Names a step across attempts, in which its index may differ."""
    return digest([step.lane or step.node, step.visit])[:8]


def marks(place: str, keys: Iterable[str]) -> str:
    return " ".join(f"{place}@{key}" for key in dict.fromkeys(keys))


def _family(failure: Failure) -> tuple[str | None, ...]:
    error = failure.error
    if can_wait_out(failure):
        return ("passing",)
    return (failure.kind, error.condition or error.type if error else None)


def wording(failure: Failure) -> tuple[str | None, str]:
    """The message without numbers, ids, times and temporary paths."""
    words = failure.message[:2000].split()
    return (failure.tool, " ".join(_VOLATILE.sub("#", word[:200]) for word in words))


def _waits_settled(attempts: Sequence[Attempt]) -> int:
    """The position of the attempt before which no wait counts against a rung."""
    # The fault that those waits were for had passed, or the run could not have failed otherwise.
    others = (at for at, attempt in enumerate(attempts) if not can_wait_out(attempt.failure))
    # Calls under one rate limit stand in a queue, and a queue that moves is no outage.
    progress = last_progress(attempts)
    moved = progress and is_wait(attempts[progress - 1].failure, attempts[progress].repair)
    return max([*others, progress if moved else 0])


@dataclass(frozen=True)
class _Past:
    marks: frozenset[tuple[str, str]]
    same_family: bool
    same_failure: bool


class History:
    """The run's earlier repairs, as they bear on its latest failure."""

    def __init__(self, attempts: Sequence[Attempt], failure: Failure) -> None:
        self._past = []
        settled = _waits_settled(attempts)
        for at, (failed, following) in enumerate(pairwise(attempts)):
            if failed.failure is None or following.repair is None:
                continue
            if at < settled and is_wait(failed.failure, following.repair):
                continue
            parts = (mark.rpartition("@") for mark in following.repair.rung.split())
            family = _family(failed.failure) == _family(failure)
            same = family and (can_wait_out(failure) or wording(failed.failure) == wording(failure))
            self._past.append(_Past(frozenset((p, key) for p, _, key in parts), family, same))

    @property
    def failed_repairs(self) -> int:
        """How many repairs were followed by a failure of this kind, having answered one."""
        return sum(past.same_family for past in self._past)

    def tries(self, place: str, key: str) -> int:
        """How much of a rung is used up.

        A failure that is only worded differently, such as the next assertion of one check,
        earns each rung one more try in all. Otherwise it would reset the ladder for ever.
        """
        here = [past for past in self._past if (place, key) in past.marks]
        exact = sum(past.same_failure for past in here)
        return max(exact, sum(past.same_family for past in here) - 1)

    def has_restarted(self) -> bool:
        return any(
            key == WHOLE_RUN for past in self._past if past.same_family for _, key in past.marks
        )
