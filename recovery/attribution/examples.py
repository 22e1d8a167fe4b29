"""Failures whose cause is known, from which the trained methods are fitted."""

from __future__ import annotations

from dataclasses import dataclass

from recovery.values import Failure, Run, Status, Trace
from recovery.values.plain import digest
from recovery.values.waits import without_waits


@dataclass(frozen=True)
class Example:
    """A failed trace and the step that is known to have caused the failure."""

    trace: Trace
    failure: Failure
    step: int
    """The step that caused the failure."""
    group: str
    """The question. Examples of one group are never split between fitting and scoring."""


def confirmed_repair(run: Run) -> Example | None:
    """The step that a recovered run's winning repair blamed, in the trace that it blamed it in.

    A restart confirms no step, and neither does waiting out a provider's error.
    """
    attempts = without_waits(run.attempts)
    if run.status is not Status.RECOVERED or len(attempts) < 2:
        return None
    failed, repair = attempts[-2], attempts[-1].repair
    if not (repair and repair.suspect and failed.failure) or repair.restart:
        return None
    if failed.failure.error and failed.failure.error.condition:
        return None
    return Example(failed.trace, failed.failure, repair.suspect.step, digest(failed.trace.inputs))
