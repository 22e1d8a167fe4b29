"""Carries the running step into work that it hands to other threads.

Only variables named `recovery_*` travel. Copying the whole context would also hand over
LangChain's config, and change how a healthy workflow behaves.

A daemon thread leaves its step when the step returns.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import copy_context
from types import FrameType, ModuleType
from typing import Any

from recovery.intercept.context import Setting, active_scope, borrowed
from recovery.intercept.patching import wrap
from recovery.intercept.scope import Scope, current_scope

# Threads that these packages start are workers, which serve whoever comes next.
_POOLS = ("anyio", "asyncio", "concurrent", "multiprocessing", "trio")


def patch(module: ModuleType) -> None:
    if module is threading:
        wrap(threading.Thread, "start", _start)
    elif hasattr(module, "ThreadPoolExecutor"):
        wrap(module.ThreadPoolExecutor, "submit", _submit)
    else:
        for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
            wrap(module.ThreadPool, name, _submit, inherited=True)


def _carry(work: Callable[..., Any], lender: Scope | None) -> Callable[..., Any]:
    values = {v: value for v, value in copy_context().items() if v.name.startswith("recovery_")}
    values[borrowed] = lender

    def carried(*args: Any, **kwargs: Any) -> Any:
        with ExitStack() as settings:
            for variable, value in values.items():
                settings.enter_context(Setting(variable, value))
            return work(*args, **kwargs)

    return carried


def _submit(submit: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    scope = active_scope()
    # An interpreter pool is a thread pool that pickles its work.
    if scope is None or len(args) < 2 or type(args[0]).__name__ == "InterpreterPoolExecutor":
        return submit(*args, **kwargs)
    pool, work, *arguments = args
    carried = _carry(work, borrowed.get())
    # The pool may start a worker now, and the worker must not inherit the scope.
    with Setting(current_scope, None):
        return submit(pool, carried, *arguments, **kwargs)


def _start(start: Callable[..., Any], thread: threading.Thread) -> Any:
    scope = active_scope()
    if scope is None or thread.ident is not None or _is_worker(thread, sys._getframe(2)):
        return start(thread)
    carried = _carry(thread.run, scope if thread.daemon else borrowed.get())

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
