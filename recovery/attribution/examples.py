"""Failures whose cause is known, from which `sequence` and the rewind depth are fitted."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from recovery.logs import failure_of
from recovery.values import Failure, Run, Status, Trace, digest

if TYPE_CHECKING:
    from recovery.evaluation.cases import Case


@dataclass(frozen=True)
class Example:
    trace: Trace
    failure: Failure
    step: int
    """The step that caused the failure."""
    group: str
    """The question. Examples of one group are never split between fitting and scoring."""


def from_cases(cases: Iterable[Case]) -> list[Example]:
    """The labelled ones among a data set's cases."""
    return [
        Example(case.trace, failure_of(case.trace), case.label.step, case.group)
        for case in cases
        if case.label
    ]


def confirmed_repair(run: Run) -> Example | None:
    """The step that a recovered run's winning repair blamed, in the trace that it blamed it in.

    A restart confirms no step, and neither does waiting out a provider's error.
    """
    if run.status is not Status.RECOVERED or len(run.attempts) < 2:
        return None
    failed, repair = run.attempts[-2], run.attempts[-1].repair
    if not (repair and repair.suspect and failed.failure) or repair.restart:
        return None
    if failed.failure.error and failed.failure.error.condition:
        return None
    return Example(failed.trace, failed.failure, repair.suspect.step, digest(failed.trace.inputs))
