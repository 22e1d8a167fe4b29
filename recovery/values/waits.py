"""Tells a wait from a repair.

A wait is a plain retry after a transient fault or a rate limit. It begins an attempt as a repair
does, but only carries on the work of the attempt before it. Nothing marks one in the store, so
runs of every release are read alike.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from recovery.values.diagnosis import Failure
from recovery.values.repair import Repair
from recovery.values.run import Attempt
from recovery.values.trace import Error, Step

RESUMED = "resumed by the caller"
"""The `rule` of the retry with which a run goes on after an outage. Part of the stored format."""


def may_pass(error: Error | None) -> bool:
    """Whether time alone may mend this error."""
    return error is not None and error.condition in ("transient", "rate_limit")


def can_wait_out(failure: Failure | None) -> bool:
    # A step that ran out of time may be slow by its own doing.
    return failure is not None and failure.kind != "timeout" and may_pass(failure.error)


def is_wait(failure: Failure | None, repair: Repair | None) -> bool:
    """Whether this answer to this failure is a wait."""
    if repair is None or not repair.is_redraw or repair.rule == RESUMED:
        return False
    return can_wait_out(failure) and not (repair.changes or repair.restart)


def goes_on(attempt: Attempt) -> bool:
    """Whether the caller began this attempt, after the run had failed in an outage."""
    return attempt.repair is not None and attempt.repair.rule == RESUMED


def is_repair(failed: Attempt, attempt: Attempt) -> bool:
    """Whether `attempt`, which followed `failed`, takes one of the budget's repairs."""
    repair = attempt.repair
    if repair is None or repair.action == "keep_result":
        return False
    return not (goes_on(attempt) or is_wait(failed.failure, repair))


def faulted_steps(attempt: Attempt) -> list[Step]:
    """The steps that met a passing fault in this attempt, without those that only enclose one."""
    steps = [step for step in attempt.trace.steps if step.status == "error"]
    steps = [step for step in steps if step.attempt == attempt.number and _met_passing_fault(step)]
    enclosing = {step.parent for step in steps}
    return [step for step in steps if step.index not in enclosing]


def _met_passing_fault(step: Step) -> bool:
    # A client may raise a provider's error as a plain one, which only its call's record explains.
    return may_pass(step.error) or any(may_pass(call.error) for call in step.model_calls[-1:])


def last_progress(attempts: Sequence[Attempt]) -> int:
    """The position of the latest attempt that is no wait, or in which a retried step got further.

    It must also have done more in all than any before it. Steps that are rewound together could
    otherwise fail by turns for ever.
    """
    start = len(attempts) - 1
    while start > 0 and is_wait(attempts[start - 1].failure, attempts[start].repair):
        start -= 1
    latest, before = start, _work_done(attempts[start])
    most = before.total()
    for at in range(start + 1, len(attempts)):
        done = _work_done(attempts[at])
        retried = ((step.lane, step.visit) for step in faulted_steps(attempts[at - 1]))
        if done.total() > most and any(done[step] > before[step] for step in retried):
            latest = at
        before, most = done, max(most, done.total())
    return latest


def _work_done(attempt: Attempt) -> Counter[tuple[str, int]]:
    """By lane and visit: one for each model call that was answered, and one for finishing."""
    done: Counter[tuple[str, int]] = Counter()
    for step in attempt.trace.steps:
        answered = sum(call.error is None for call in step.model_calls)
        done[step.lane, step.visit] = answered + (step.status == "ok")
    return done


def seconds_stalled(attempts: Sequence[Attempt]) -> float:
    """How long the run has waited in vain, if it is still held up."""
    if not can_wait_out(attempts[-1].failure):
        return 0.0
    return sum(each.repair.wait for each in attempts[last_progress(attempts) + 1 :] if each.repair)


def without_waits(attempts: Sequence[Attempt]) -> list[Attempt]:
    """The attempts as if no fault had cut one short: a wait takes the place of what it retried.

    So each repair is followed by what came of it, which is what a diagnosis learns from.
    """
    groups = [[attempt] for attempt in attempts[:1]]
    for failed, attempt in pairwise(attempts):
        if is_wait(failed.failure, attempt.repair):
            groups[-1].append(attempt)
        else:
            groups.append([attempt])
    return [_as_one(group[0], group[-1]) for group in groups]


def _as_one(first: Attempt, last: Attempt) -> Attempt:
    if first is last:
        return last
    steps = [
        step.model_copy(update={"kept": False}) if step.attempt >= first.number else step
        for step in last.trace.steps
    ]
    trace = last.trace.model_copy(update={"steps": steps})
    return last.model_copy(update={"repair": first.repair, "trace": trace})
