"""The lock by which a thread has one run at a time."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack

from recovery.errors import RunBusy
from recovery.store.journal import Journal
from recovery.supervisor.drivers import Wait

_THREAD_WAIT_SECONDS = 600.0
_POLL_SECONDS = 0.02


def own_thread(
    journal: Journal, name: str, thread_id: str, until: ExitStack
) -> Generator[Wait, None, None]:
    """Runs on one thread go one at a time, since each starts from the head that the last left."""
    for _ in range(int(_THREAD_WAIT_SECONDS / _POLL_SECONDS)):
        if lock := journal.try_lock(f"thread/{name}/{thread_id}"):
            until.callback(lock.release)
            return
        yield Wait(_POLL_SECONDS, real=True)
    raise RunBusy(
        f"Another run has held the thread {thread_id!r} for {_THREAD_WAIT_SECONDS:g} seconds. "
        "Try again once it has ended."
    )
