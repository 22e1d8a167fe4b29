"""Paces the calls to one endpoint that has turned a run away. It does no waiting and no locking.

First nothing is sent, for as long as the provider asked. Then single calls probe. Once one is
answered, calls go in the order in which they came, at a rate that rises with each answer and
falls with each refusal.
"""

from __future__ import annotations

import random

from recovery.values import Error

_FIRST_RATE, _LEAST_RATE = 10.0, 0.5
"""Calls a second."""
_GROWTH = 1.1
"""With the rate halved at a refusal, about one call in eight is refused at a steady limit."""
_JITTER = 0.1
"""The share by which a pause is lengthened at most, so that processes do not return together."""
_MAX_SECONDS = 60.0
"""The longest pause, and the longest probing. A run may wait longer, but holds no other."""
_PATIENCE_PAUSES = 20
"""How long probes may go unanswered. Then every call is let go, so that runs can fail."""
_CALM_SECONDS = 30.0
"""After this long without a refusal the endpoint is taken to be well."""


class Throttle:
    """The state of one endpoint's back-off. Times are monotonic seconds."""

    def __init__(self, now: float, error: Error, pause: float) -> None:
        self.runs: set[object] = set()
        """The runs, still under way, that had to wait for this endpoint."""
        self.queue: list[object] = []
        self._pause = pause
        self._is_limited = error.condition == "rate_limit"
        self._rate = _FIRST_RATE
        self._answers = 0
        """Since the last refusal. While there is none, calls are probes."""
        self._refused_at = now
        self._next_at = now + _jittered(pause)
        self._gives_up_at = self._next_at + self._patience

    @property
    def _patience(self) -> float:
        return min(_PATIENCE_PAUSES * self._pause, _MAX_SECONDS)

    def is_over(self, now: float) -> bool:
        if not self._answers:
            return not self.runs or now >= self._gives_up_at
        if not self._is_limited:
            return True
        return not self.queue and (not self.runs or now - self._refused_at > _CALM_SECONDS)

    def delay(self, call: object, now: float) -> float:
        """How much longer a call of the queue should wait. At 0 it is counted as sent.

        A call does not depend on those ahead of it, whose event loop may be stuck.
        """
        gap = 1 / self._rate if self._answers else min(self._pause, 1.0)
        delay = self._next_at + self.queue.index(call) * gap - now
        if delay > 0:
            return delay
        self._next_at = now + gap
        return 0.0

    def answered(self, sent_at: float, now: float) -> None:
        # That an earlier call was let in says nothing of a limit, but shows that a server is up.
        if self._is_limited and sent_at < self._refused_at:
            return
        if not self._answers:
            self._next_at = min(self._next_at, now + 1 / self._rate)
        self._answers += 1
        if self._answers == 1 or self.queue or self._rate < _FIRST_RATE:
            self._rate *= _GROWTH

    def refused(self, sent_at: float, now: float, error: Error) -> None:
        if error.condition == "rate_limit":
            self._is_limited = True
        elif self._answers:
            return
        # Calls that were under way together are one refusal.
        if sent_at < self._refused_at and not error.retry_after:
            return
        pause = _jittered(error.retry_after or min(self._pause, 1.0))
        self._next_at = max(self._next_at, now + pause)
        if sent_at < self._refused_at:
            return
        if self._answers:
            allowed = self._answers / max(now - self._refused_at, 1e-3)
            self._rate = max(min(self._rate / 2, allowed), _LEAST_RATE)
            self._gives_up_at = now + pause + self._patience
        self._answers, self._refused_at = 0, now


def _jittered(seconds: float) -> float:
    return min(seconds, _MAX_SECONDS) * (1 + _JITTER * _random.random())


_random = random.SystemRandom()
"""Not the module's own generator, which a workflow may have seeded."""
