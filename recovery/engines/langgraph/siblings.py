"""Lets a fan-out go on past a branch's passing fault, so that one wait serves all its branches.

LangGraph drops the branches that have not begun once one fails. With a pool of six threads, 200
branches that each meet one rate limit would take over thirty waits. A run's first attempt is
left as the bare graph has it, and a branch that fails again still stops the rest.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

from recovery.runtime.recorder import Recorder
from recovery.values import Step

_tolerated: WeakValueDictionary[int, Recorder] = WeakValueDictionary()
"""By the id of an exception, which its recorder keeps alive."""


def tolerate(recorder: Recorder, step: Step, error: BaseException) -> bool:
    """Keep this error from stopping the step's siblings, if it is one to wait out with theirs."""
    if recorder.is_new_fault(step):
        _tolerated[id(error)] = recorder
    return _is_tolerated(error)


def _is_tolerated(error: BaseException | None) -> bool:
    recorder = _tolerated.get(id(error))
    return recorder is not None and not recorder.closed


def _may_stop_others(task: Any) -> bool:
    return task.cancelled() or not _is_tolerated(task.exception())


def wrap_stop(original: Callable[..., bool]) -> Callable[..., bool]:
    @functools.wraps(original)
    def should_stop_others(done: set[Any], **options: Any) -> bool:
        if _tolerated:
            done = set(filter(_may_stop_others, done))
        return original(done, **options)

    return should_stop_others
