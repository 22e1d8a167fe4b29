"""Carries out the loop's work for sync callers and for async ones."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from recovery.engines.protocol import Execution
from recovery.runtime.bridge import Bridge, off_loop, run_to_end, submit
from recovery.runtime.checks import Check
from recovery.values import Verdict

T = TypeVar("T")

_HANDOVER_SECONDS = 0.5


@dataclass(frozen=True)
class Wait:
    """A pause in the loop's work."""

    seconds: float
    real: bool = False
    """Waits for another owner are not for the user's `sleep` to skip."""


@dataclass(frozen=True)
class Emit:
    """Chunks for the caller's stream."""

    chunks: list[Any]


@dataclass
class Await:
    """A coroutine for an async caller's event loop, so that no thread has to wait for it."""

    start: Callable[[], Coroutine[Any, Any, Any]]
    task: asyncio.Task[Any] | None = None


def verdict_of(
    check: Check, value: Any, extras: Mapping[str, Any], bridge: Bridge
) -> Generator[Await, None, Verdict]:
    if not (check.is_async and bridge.reaches_loop):
        return check(value, extras, bridge)
    yield (work := Await(lambda: check.acall(value, extras, bridge)))
    assert work.task is not None
    return cast(Verdict, work.task.result())


class CutOff(BaseException):
    """Thrown into a loop whose driver ends for any reason but a cancellation."""


CANCELLATIONS = (GeneratorExit, KeyboardInterrupt, asyncio.CancelledError)
"""How a caller says that it no longer wants the run: a closed stream, Ctrl-C or a cancel."""

Work = Execution | Wait | Emit | Await
Loop = Generator[Work, None, None]
Sleep = Callable[[float], Any] | None


def drive(loop: Loop, sleep: Sleep) -> Generator[Any, None, None]:
    try:
        for work in loop:
            if isinstance(work, Execution):
                yield from work.chunks()
            elif isinstance(work, Emit):
                yield from work.chunks
            elif isinstance(work, Wait) and work.seconds:
                Bridge().call(time.sleep if work.real or not sleep else sleep, work.seconds)
    except BaseException as error:
        _close(loop, error)
        raise


async def adrive(loop: Loop, sleep: Sleep, bridge: Bridge) -> AsyncGenerator[Any, None]:
    """The graph runs on the event loop, and the supervisor's own code in a worker thread."""
    advancing: Future[Work | None] = submit(next, loop, None, kind="loop")
    try:
        while (work := await asyncio.wrap_future(advancing)) is not None:
            if isinstance(work, Execution):
                async with aclosing(work.achunks()) as chunks:
                    async for chunk in chunks:
                        yield chunk
            elif isinstance(work, Emit):
                for chunk in work.chunks:
                    yield chunk
            elif isinstance(work, Await):
                work.task = await run_to_end(work.start())
            elif work.seconds and sleep and not work.real:
                await off_loop(bridge.call, sleep, work.seconds, kind="loop")
            else:
                await asyncio.sleep(work.seconds)
            advancing = submit(next, loop, None, kind="loop")
    except BaseException as error:
        leaving = bridge.cancel() or advancing.done()
        # Closing gives up the run's lock. A worker that is busy does so as soon as it can.
        closed = asyncio.wrap_future(submit(_close_after, advancing, loop, error, kind="loop"))
        await asyncio.wait([closed], timeout=None if leaving else _HANDOVER_SECONDS)
        raise


def result_of(loop: Generator[Work, None, T], sleep: Sleep) -> T:
    """Drive a loop that streams nothing, and give what it returns."""
    results: list[T] = []
    deque(drive(_keeping_result(loop, results), sleep), maxlen=0)
    return results[0]


async def aresult_of(loop: Generator[Work, None, T], sleep: Sleep, bridge: Bridge) -> T:
    results: list[T] = []
    async for _ in adrive(_keeping_result(loop, results), sleep, bridge):
        pass
    return results[0]


def _keeping_result(loop: Generator[Work, None, T], results: list[T]) -> Loop:
    results.append((yield from loop))


def _close_after(advancing: Future[Any], loop: Loop, cause: BaseException) -> None:
    with suppress(CancelledError):
        advancing.exception()
    _close(loop, cause)


def _close(loop: Loop, cause: BaseException) -> None:
    if isinstance(cause, CANCELLATIONS):
        loop.close()
        return
    with suppress(CutOff):
        loop.throw(CutOff())
