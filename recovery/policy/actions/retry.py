"""Run the step again, unchanged: its model draws a new reply to the same request."""

from __future__ import annotations

from collections.abc import Sequence

from tenacity import RetryCallState, Retrying, wait_exponential, wait_random
from tenacity.wait import wait_base

from recovery.learning.labels import signature
from recovery.policy.options import Retry
from recovery.policy.situation import Situation
from recovery.values import Change, Repair, Step


def retry(situation: Situation) -> Repair | None:
    if situation.condition == "context_overflow":
        return None
    options = Retry.model_validate(dict(situation.options))
    step, wait = situation.step, _wait(situation, options)
    if step is None:
        return Repair(action="retry", restart=True, wait=wait)
    changes = [] if options.guided else without_vain_guidance(situation, [step])
    return Repair(action="retry", steps=(step.index,), changes=changes, wait=wait)


def without_vain_guidance(situation: Situation, steps: Sequence[Step]) -> list[Change]:
    """The changes that take it from these steps, and withdraw what a restart told every step."""
    guided = (each for each in (*steps, None) if _was_guided_in_vain(situation, each))
    return [Change(step=step.index if step else None) for step in guided]


def _was_guided_in_vain(situation: Situation, step: Step | None) -> bool:
    """Guidance that answered another failure may be what mended it, and stays."""
    answered = [failed.failure for failed, old in situation.earlier_changes(step) if old.guidance]
    now = signature(situation.failure)
    return bool(answered) and all(each and signature(each) == now for each in answered)


def _wait(situation: Situation, options: Retry) -> float:
    error = situation.failure.error
    asked = error.retry_after if error else None
    strategy: wait_base
    if options.wait is not None:
        strategy = wait_exponential(multiplier=options.wait)
    elif asked is None and situation.condition in ("transient", "rate_limit"):
        # Jitter keeps runs that failed together from coming back together.
        strategy = wait_exponential() + wait_random(0, 0.25)
    else:
        return max(asked or 0.0, 0.0)
    state = RetryCallState(Retrying(), None, (), {})
    state.attempt_number = situation.tries + 1
    return max(asked or 0.0, round(min(strategy(state), options.max_wait), 3))
