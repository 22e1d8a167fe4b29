"""Ends a hung step. Python cannot kill its thread, so the step is fenced off and left behind."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from typing import Any

from recovery.runtime.scope import StepScope


class StepTimeout(TimeoutError):
    """A step ran for longer than the policy's `detect.step_timeout`."""


def _seconds_left(scope: StepScope, limit: float) -> float:
    """Steps inside this one have their own limit, so the time that they take does not count."""
    if scope.running_inside:
        return limit
    left = scope.idle_since + limit - scope.recorder.session.hooks.clock()
    if left <= 0:
        scope.abandoned = True
        raise StepTimeout(f"{scope.step.node} did not finish within step_timeout ({limit:g} s)")
    return left


def run_with_timeout(scope: StepScope, limit: float, run: Callable[[], Any]) -> Any:
    outcome: Future[Any] = Future()

    def work() -> None:
        try:
            outcome.set_result(run())
        except BaseException as error:
            outcome.set_exception(error)

    # A daemon thread, so that one that never returns does not keep the process alive.
    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    while not outcome.done():
        wait([outcome], _seconds_left(scope, limit))
    return outcome.result()


async def arun_with_timeout(scope: StepScope, limit: float, run: Awaitable[Any]) -> Any:
    task = asyncio.ensure_future(run)
    try:
        while not task.done():
            await asyncio.wait([task], timeout=_seconds_left(scope, limit))
        return task.result()
    finally:
        task.cancel()
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
