"""Lets the supervisor's blocking code serve sync and async callers alike."""

from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    # Not the event loop's own pool: these threads wait for coroutines that may need that one.
    # Threads start on demand, and a forked child gets a pool of its own.
    return ThreadPoolExecutor(max_workers=4096, thread_name_prefix="recovery")


def submit(function: Callable[..., T], *args: Any) -> Future[T]:
    return _pool(os.getpid()).submit(contextvars.copy_context().run, function, *args)


async def off_loop(function: Callable[..., T], *args: Any) -> T:
    """Run blocking code without blocking the event loop."""
    return await asyncio.wrap_future(submit(function, *args))


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class Bridge:
    """Calls a user's sync or async function from blocking code, on the caller's loop if any."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._loop = loop
        self._waiting: set[Future[Any]] = set()

    def cancel(self) -> None:
        """The caller was cancelled: so are the coroutines that are awaited on its behalf."""
        for future in [*self._waiting]:
            future.cancel()

    @property
    def reaches_loop(self) -> bool:
        """Whether this thread can wait for the caller's event loop."""
        return self._loop is not None and running_loop() is not self._loop

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if not inspect.isawaitable(result):
            return result
        if self._loop is not None and self.reaches_loop:
            future = asyncio.run_coroutine_threadsafe(_awaited(result), self._loop)
            self._waiting.add(future)
            try:
                return future.result()
            except CancelledError:
                # Unlike this one, asyncio's is no `Exception`, and is not taken for a failure.
                raise asyncio.CancelledError from None
            finally:
                self._waiting.discard(future)
        if running_loop() is None:
            return asyncio.run(_awaited(result))
        return submit(asyncio.run, _awaited(result)).result()

    def call_either(self, target: object, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call `amethod` for an async caller and `method` otherwise, as LangGraph would."""
        if self.reaches_loop:
            try:
                return self.call(getattr(target, f"a{method}"), *args, **kwargs)
            except NotImplementedError:
                pass
        return getattr(target, method)(*args, **kwargs)


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable
