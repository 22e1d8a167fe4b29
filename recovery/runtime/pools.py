"""The threads that do an async run's blocking work, so that its event loop never waits.

Their number does not grow with the number of runs. A job may wait for other jobs, so those never
queue behind it: each kind of work has its own pool, and so has the work that a job sets off.
"""

from __future__ import annotations

import contextvars
import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal, TypeVar

from recovery_checkpoints.storage.file import queued_at

T = TypeVar("T")

Kind = Literal["loop", "step", "write"]
"""The supervisor's loop, work for a running step, or a write to our database."""

THREADS: dict[Kind, int] = {"loop": 32, "step": 16, "write": 4}
STALL_SECONDS = 5.0
"""A full pool whose jobs get nowhere for this long doubles, until its queue is empty."""

_MAX_DEPTH = 4
_depth = contextvars.ContextVar("pool_depth", default=0)
"""How many jobs wait for this code. A coroutine inherits it from the job that awaits it."""

_Job = tuple[Future[Any], Callable[[], Any]]


class _Pool:
    """Runs jobs in their order on at most `size` threads, unless all of those are stuck.

    The user's code can tie runs together, as when every undo waits for a lock that the caller of
    a queued run holds. Only more threads get out of that.
    """

    def __init__(self, name: str, size: int) -> None:
        self._name = name
        self._size = size
        self._threads = ThreadPoolExecutor(size, name)
        self._lock = threading.Lock()
        self._queue: deque[_Job] = deque()
        self._working = 0
        self.advances = 0
        """How often a job has begun, or got what it waited for."""
        self._is_watched = False

    def add(self, job: _Job) -> None:
        with self._lock:
            # A worker serves every run, so it starts in a context that belongs to none.
            if self._working < self._size:
                contextvars.Context().run(self._threads.submit, self._work)
                self._working += 1
            elif not self._is_watched:
                contextvars.Context().run(self._start_watching)
                self._is_watched = True
            self._queue.append(job)

    def _work(self, *, is_extra: bool = False) -> None:
        while job := self._take(is_extra):
            _run(*job)

    def _take(self, is_extra: bool) -> _Job | None:
        with self._lock:
            if self._queue:
                self.advances += 1
                return self._queue.popleft()
            self._working -= not is_extra
            return None

    def _watch(self) -> None:
        more, work_as_extra = self._size, functools.partial(self._work, is_extra=True)
        while True:
            before = self.advances
            time.sleep(STALL_SECONDS)
            with self._lock:
                if not self._queue:
                    self._is_watched = False
                    return
                stuck = 0 if self.advances != before else min(more, len(self._queue))
            for _ in range(stuck):
                threading.Thread(target=work_as_extra, name=self._name, daemon=False).start()
            more += stuck

    def _start_watching(self) -> None:
        threading.Thread(target=self._watch, name="recovery-pool-watch", daemon=True).start()


def _run(future: Future[Any], work: Callable[[], Any]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)


_running_on: contextvars.ContextVar[_Pool | None] = contextvars.ContextVar("pool", default=None)
_pools: dict[tuple[Kind, int], _Pool] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)


def queue(kind: Kind, work: Callable[[], T]) -> Future[T]:
    key = kind, min(_depth.get(), _MAX_DEPTH)
    pool = _pools.get(key) or _pools.setdefault(key, _Pool(f"recovery-{kind}", THREADS[kind]))
    job = _as_job(work, pool)
    pool.add(job)
    return job[0]


def in_own_thread(function: Callable[..., T], *args: Any) -> Future[T]:
    """For work that lasts, and whose caller limits how much of it there is."""
    job = _as_job(functools.partial(function, *args), None)
    contextvars.Context().run(threading.Thread(target=_run, args=job, daemon=False).start)
    return job[0]


def note_advance() -> None:
    """Say that the running job is slow and not stuck, so that its pool need not grow."""
    if pool := _running_on.get():
        pool.advances += 1


def _as_job(work: Callable[[], Any], pool: _Pool | None) -> _Job:
    context = contextvars.copy_context()
    context.run(_depth.set, _depth.get() + 1)
    context.run(_running_on.set, pool)
    context.run(queued_at.set, time.monotonic())
    return Future(), functools.partial(context.run, work)
