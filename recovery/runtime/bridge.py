"""Lets the supervisor's blocking code serve sync and async callers alike."""

from __future__ import annotations

import asyncio
import functools
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from typing import Any, TypeVar

from recovery.runtime.pools import Kind, in_own_thread, note_advance, queue

T = TypeVar("T")

_LOOP_CHECK_SECONDS = 0.5


def submit(function: Callable[..., T], *args: Any, kind: Kind = "step") -> Future[T]:
    return queue(kind, functools.partial(function, *args))


async def off_loop(function: Callable[..., T], *args: Any, kind: Kind = "step") -> T:
    """Run blocking code without blocking the event loop."""
    return await asyncio.wrap_future(submit(function, *args, kind=kind))


async def write_off_loop(function: Callable[..., T], *args: Any) -> T:
    """Run a write that waits for nothing but our database. A cancellation waits for its end."""
    writing = asyncio.wrap_future(submit(function, *args, kind="write"))
    try:
        return await asyncio.shield(writing)
    except asyncio.CancelledError:
        # What the cancelled run keeps is read from the database, so this must be there first.
        await asyncio.wait([writing])
        writing.exception()
        raise


async def run_to_end(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """What the coroutine raises is left in its task, for blocking code to meet."""
    task = asyncio.create_task(coroutine)
    try:
        await asyncio.wait([task])
    finally:
        task.cancel()
    return task


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def current_worker() -> object:
    """The running task, or else the thread."""
    return asyncio.current_task() if running_loop() else threading.get_ident()


class Bridge:
    """Calls a user's sync or async function from blocking code, on the caller's loop if any."""

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self._loop = loop
        self._cancellation: Future[None] = Future()
        self._waiting_threads: set[int] = set()
        self._finishing_threads: set[int] = set()

    def cancel(self) -> bool:
        """Cancel each coroutine that is awaited, now or later. True if one was under way."""
        was_waiting = bool(self._waiting_threads)
        self._cancellation.set_result(None)
        return was_waiting

    @property
    def cancelled(self) -> bool:
        return self._cancellation.done()

    def raise_if_cancelled(self) -> None:
        if self.cancelled:
            # This is no `Exception`, so it is not taken for a failure.
            raise asyncio.CancelledError

    @contextmanager
    def despite_cancellation(self) -> Iterator[None]:
        """Let this thread's calls run to their end, as a write to the user's thread must."""
        self._finishing_threads.add(threading.get_ident())
        try:
            yield
        finally:
            self._finishing_threads.discard(threading.get_ident())

    @property
    def reaches_loop(self) -> bool:
        """Whether this thread can wait for the caller's event loop."""
        return self._loop is not None and running_loop() is not self._loop

    def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        if not inspect.isawaitable(result):
            return result
        if self._loop is not None and self.reaches_loop:
            return self._wait_for(result, self._loop)
        if running_loop() is None:
            return asyncio.run(_awaited(result))
        return in_own_thread(asyncio.run, _awaited(result)).result()

    def _wait_for(self, awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop) -> T:
        if threading.get_ident() in self._finishing_threads:
            return _wait_while_open(awaitable, loop)
        if self.cancelled and inspect.iscoroutine(awaitable):
            awaitable.close()
        self.raise_if_cancelled()
        # Noted first: the loop may run the coroutine, and be cancelled, before this thread goes on.
        self._waiting_threads.add(threading.get_ident())
        try:
            future = asyncio.run_coroutine_threadsafe(_awaited(awaitable), loop)
            either: list[Future[Any]] = [future, self._cancellation]
            wait(either, return_when=FIRST_COMPLETED)
        finally:
            self._waiting_threads.discard(threading.get_ident())
        # A coroutine that has ended by itself cannot be cancelled.
        if future.cancel():
            raise asyncio.CancelledError
        return future.result()

    def call_either(self, target: object, method: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call `amethod` for an async caller and `method` otherwise, as LangGraph would."""
        if self.reaches_loop:
            try:
                return self.call(getattr(target, f"a{method}"), *args, **kwargs)
            except NotImplementedError:
                pass
        return getattr(target, method)(*args, **kwargs)


def _wait_while_open(awaitable: Awaitable[T], loop: asyncio.AbstractEventLoop) -> T:
    future = asyncio.run_coroutine_threadsafe(_awaited(awaitable), loop)
    # A cancelled caller may leave, and its loop never runs this coroutine.
    while not wait([future], timeout=_LOOP_CHECK_SECONDS).done:
        if future.cancelled() or not loop.is_running():
            raise asyncio.CancelledError
    return future.result()


async def _awaited(awaitable: Awaitable[T]) -> T:
    try:
        return await awaitable
    finally:
        note_advance()
