"""Makes the runs of one process back off together from an endpoint that turns them away.

An endpoint is throttled only once its error has ended an attempt and the run is about to wait.
An error that a client's retries, a fallback or a `RetryPolicy` deals with holds nobody up.
"""

from __future__ import annotations

import asyncio
import functools
import os
import threading
import time
from collections.abc import Callable, Generator, Hashable
from contextlib import closing

from recovery.runtime.bridge import running_loop
from recovery.runtime.throttle import Throttle
from recovery.values import Error, Step
from recovery.values.waits import may_pass

Locate = Callable[[], Hashable]
"""Names a call's endpoint. It is not called while every endpoint is well."""

_POLL_SECONDS = 0.1


class Throttles:
    """The endpoints that runs are backing off from. Safe for threads and event loops."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_endpoint: dict[Hashable, Throttle] = {}

    def __bool__(self) -> bool:
        return bool(self._by_endpoint)

    def _find(self, endpoint: Hashable) -> Throttle | None:
        throttle = self._by_endpoint.get(endpoint)
        if throttle is not None and throttle.is_over(time.monotonic()):
            del self._by_endpoint[endpoint]
            return None
        return throttle

    def join(self, run: object, endpoint: Hashable, error: Error, pause: float) -> None:
        with self._lock:
            throttle = self._find(endpoint) or Throttle(time.monotonic(), error, pause)
            throttle.runs.add(run)
            self._by_endpoint[endpoint] = throttle

    def leave(self, run: object) -> None:
        with self._lock:
            for endpoint, throttle in list(self._by_endpoint.items()):
                throttle.runs.discard(run)
                self._find(endpoint)

    def delays(self, endpoint: Hashable) -> Generator[float, None, None]:
        """The seconds to sleep, one short stretch at a time, until a call may be sent."""
        call = object()
        with self._lock:
            if (throttle := self._find(endpoint)) is None:
                return
            throttle.queue.append(call)
        try:
            while True:
                with self._lock:
                    in_force = self._find(endpoint) is throttle
                    delay = throttle.delay(call, time.monotonic()) if in_force else 0.0
                if not delay:
                    return
                yield min(delay, _POLL_SECONDS)
        finally:
            with self._lock:
                throttle.queue.remove(call)
                self._find(endpoint)

    def report(self, endpoint: Hashable, sent_at: float, error: Error | None) -> None:
        with self._lock:
            if (throttle := self._find(endpoint)) is None:
                return
            if error is None:
                throttle.answered(sent_at, time.monotonic())
            elif may_pass(error):
                throttle.refused(sent_at, time.monotonic(), error)


@functools.cache
def _throttles(process_id: int) -> Throttles:
    # A forked child has none of its parent's runs, and may have copied a lock that was held.
    return Throttles()


class Backoff:
    """One run's part in the back-off of its process."""

    def __init__(self) -> None:
        self.throttles = _throttles(os.getpid())
        self._refusals: dict[tuple[Hashable, int], tuple[Step, Error]] = {}
        """By endpoint and step, where the latest call was turned away."""

    def note(self, locate: Locate, step: Step, error: Error | None) -> None:
        if error is not None and may_pass(error):
            self._refusals[locate(), step.index] = step, error
        elif self._refusals:
            self._refusals.pop((locate(), step.index), None)

    def begin_wait(self, seconds: float) -> None:
        """Throttle the endpoints whose errors the workflow did not deal with."""
        refusals, self._refusals = self._refusals, {}
        for (endpoint, _), (step, error) in list(refusals.items()) if seconds else ():
            if step.error is not None and step.error.condition == error.condition:
                # The run's own wait grows with its tries, which are no reason to hold others.
                pause = error.retry_after or min(seconds, 1.0)
                self.throttles.join(self, endpoint, error, pause)

    def close(self) -> None:
        if self.throttles:
            self.throttles.leave(self)


class PacedCall:
    """One model call, which waits while its endpoint is throttled and reports how it went."""

    def __init__(self, backoff: Backoff, step: Step, while_held: Callable[[], None]) -> None:
        self._backoff, self._step, self._while_held = backoff, step, while_held
        self._sent_at = time.monotonic()

    def hold(self, locate: Locate) -> None:
        # A sync client that is called on an event loop would stop that loop's other runs.
        if self._backoff.throttles and running_loop() is None:
            with closing(self._delays(locate)) as delays:
                for seconds in delays:
                    time.sleep(seconds)

    async def ahold(self, locate: Locate) -> None:
        if self._backoff.throttles:
            with closing(self._delays(locate)) as delays:
                for seconds in delays:
                    await asyncio.sleep(seconds)

    def _delays(self, locate: Locate) -> Generator[float, None, None]:
        with closing(self._backoff.throttles.delays(locate())) as delays:
            for seconds in delays:
                self._while_held()
                yield seconds
        self._sent_at = time.monotonic()

    def report(self, locate: Locate, error: Error | None) -> None:
        self._backoff.note(locate, self._step, error)
        if self._backoff.throttles:
            self._backoff.throttles.report(locate(), self._sent_at, error)
