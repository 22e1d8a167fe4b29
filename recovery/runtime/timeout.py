"""Ends a hung step. Python cannot kill its thread, so the step is fenced off and left behind."""

from __future__ import annotations

import asyncio
import contextvars
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from typing import Any


class StepTimeout(TimeoutError):
    """A step ran for longer than the policy's `detect.step_timeout`."""


def run_with_timeout(seconds_left: Callable[[], float], run: Callable[[], Any]) -> Any:
    """`seconds_left` raises `StepTimeout` once there are none."""
    outcome: Future[Any] = Future()

    def work() -> None:
        try:
            outcome.set_result(run())
        except BaseException as error:
            outcome.set_exception(error)

    # A daemon thread, so that one that never returns does not keep the process alive.
    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    while not outcome.done():
        wait([outcome], seconds_left())
    return outcome.result()


async def arun_with_timeout(seconds_left: Callable[[], float], run: Awaitable[Any]) -> Any:
    task = asyncio.ensure_future(run)
    try:
        while not task.done():
            await asyncio.wait([task], timeout=seconds_left())
        return task.result()
    finally:
        task.cancel()
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
