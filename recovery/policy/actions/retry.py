"""Run the step again, unchanged."""

from __future__ import annotations

from tenacity import RetryCallState, Retrying, wait_exponential, wait_random
from tenacity.wait import wait_base

from recovery.policy.options import Retry
from recovery.policy.situation import Situation
from recovery.values import Repair


def retry(situation: Situation) -> Repair | None:
    if situation.condition == "context_overflow":
        return None
    step, wait = situation.step, _wait(situation)
    if step is None:
        return Repair(action="retry", restart=True, wait=wait)
    return Repair(action="retry", steps=(step.index,), wait=wait)


def _wait(situation: Situation) -> float:
    options = Retry.model_validate(dict(situation.options))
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
