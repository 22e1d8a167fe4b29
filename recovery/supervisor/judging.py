"""Decides whether an attempt that ran to its end has failed, and on whose word."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from recovery.detect import Finding
from recovery.detect.detectors import DETECTORS
from recovery.detect.skipped_work import skipped_work
from recovery.detect.watch import warnings_of
from recovery.runtime.halt import Halt
from recovery.runtime.recorder import Recorder
from recovery.supervisor.drivers import Await, verdict_of
from recovery.supervisor.settings import Settings
from recovery.values import Failure, Verdict


def judge_attempt(
    recorder: Recorder, output: Any, settings: Settings
) -> Generator[Await, None, Failure | None]:
    """Run the detectors and the verifiers. What the user asked for outranks what we noticed."""
    session, services, trace = recorder.session, recorder.services, recorder.trace
    try:
        asked_for = recorder.watch.asked_for(trace)
    except Exception as error:
        raise Halt(f"a detector raised {type(error).__name__}: {error}") from error
    checks = []
    for verify in settings.verifiers:
        checks.append((yield from verdict_of(verify, output, services.extras, services.bridge)))
    trace.checks = checks = [*checks, *_unmet_complaint(recorder)]
    failed = [verdict for verdict in checks if not verdict.passed]
    findings = recorder.watch.findings(trace, shown=_shown_at_a_pause(recorder))
    certain = [finding for finding in findings if not finding.is_warning]

    failure = asked_for or (recorder.noticed if session.observing else None)
    if failure is None and failed:
        message = "\n".join(verdict.message for verdict in failed if verdict.message)
        failure = _explanation(certain) or Failure(kind="verifier", message=message)
    elif failure is None and certain:
        failure = certain[0].failure
        if not skipped_work(trace, session.run.attempts):
            session.progress.usable.append(session.attempt.number)
    elif failure is None:
        failure = skipped_work(trace, session.run.attempts)
    if failure is None or session.observing:
        for warning in warnings_of(finding for finding in findings if finding.is_warning):
            session.warn(warning)
    return failure


def _unmet_complaint(recorder: Recorder) -> list[Verdict]:
    """All that can be told of a person's complaint: the same result does not meet it."""
    inheritance, first = recorder.session.progress.inheritance, recorder.session.run.attempts[0]
    # A workflow that returns nothing is run for its effects.
    if inheritance is None or inheritance.complaint is None or first.trace.output in (None, {}):
        return []
    is_same = recorder.trace.output == first.trace.output
    return [Verdict(False, inheritance.complaint, check="complaint")] * is_same


def _explanation(certain: list[Finding]) -> Failure | None:
    """Work that was left undone explains a failed check better than the check's message does."""
    undone = (each.failure for each in certain if DETECTORS[each.detector].leaves_work_undone)
    return next(undone, None)


def _shown_at_a_pause(recorder: Recorder) -> set[int]:
    """The steps that had finished at the run's last pause."""
    paused_at = recorder.session.progress.paused_at
    finished = [step for step in recorder.trace.steps if step.status == "ok"]
    if paused_at is None:
        return set()
    attempt, _, count = paused_at
    return {step.index for step in finished[:count] if step.attempt <= attempt}
