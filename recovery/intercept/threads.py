"""Carries the running step into work that it hands to other threads.

Only this package's variables travel. Copying the whole context would also hand over LangChain's
config, and change how a healthy workflow behaves.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from recovery.intercept.context import Setting, active_scope, borrowed, calling_model
from recovery.intercept.decorator import entered
from recovery.intercept.patching import wrap
from recovery.intercept.scope import Scope, current_scope

# Threads that these packages start are workers, which serve whoever comes next.
_POOLS = ("anyio", "asyncio", "concurrent", "multiprocessing", "trio")


def patch(module: ModuleType) -> None:
    wrap(module.ThreadPoolExecutor, "submit", _submit)
    wrap(threading.Thread, "start", _start)


def _carry(work: Callable[..., Any], scope: Scope, lender: Scope | None) -> Callable[..., Any]:
    model, function = calling_model.get(), entered.get()

    def carried(*args: Any, **kwargs: Any) -> Any:
        with (
            Setting(current_scope, scope),
            Setting(borrowed, lender),
            Setting(calling_model, model),
            Setting(entered, function),
        ):
            return work(*args, **kwargs)

    return carried


def _submit(submit: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    scope = active_scope()
    # An interpreter pool is a thread pool that pickles its work.
    if scope is None or len(args) < 2 or type(args[0]).__name__ == "InterpreterPoolExecutor":
        return submit(*args, **kwargs)
    pool, work, *arguments = args
    carried = _carry(work, scope, borrowed.get())
    # The pool may start a worker now, and the worker must not inherit the scope.
    with Setting(current_scope, None):
        return submit(pool, carried, *arguments, **kwargs)


def _start(start: Callable[..., Any], thread: threading.Thread) -> Any:
    scope = active_scope()
    if scope is None or thread.ident is not None or _is_worker(thread, sys._getframe(2)):
        return start(thread)
    carried = _carry(thread.run, scope, scope)

    def run() -> None:
        try:
            carried()
        finally:
            vars(thread).pop("run", None)

    vars(thread)["run"] = run
    return start(thread)


def _is_worker(thread: threading.Thread, starter: FrameType) -> bool:
    target = getattr(thread, "_target", None)
    modules = (starter.f_globals.get("__name__"), getattr(target, "__module__", None))
    return any(str(module).partition(".")[0] in _POOLS for module in modules)
