"""A supervisor for the length of a test: with faults, a database of its own, and no waiting.

Waits still count against `budget.seconds`, and a LangGraph `RetryPolicy` still sleeps.
"""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from recovery.errors import UsageError
from recovery.supervisor import Supervisor
from recovery.supervisor.decorator import supervisor_of
from recovery.testing.faults import Fault
from recovery.testing.injector import Injector


@contextmanager
def inject(workflow: Any, *faults: Fault, **options: Any) -> Iterator[Supervisor]:
    """Give a supervisor whose runs, sync or async, meet these faults.

    It has a temporary database. Its waits take no time, but count against `budget.seconds`.

    Args:
        workflow: A `Supervisor`, a graph or a supervised function. It is not changed.
        options: Arguments of `Supervisor`, such as `policy` and `verify`.

    Raises:
        AssertionError: On leaving the block, if a fault never fired.
    """
    __tracebackhide__ = True
    for fault in faults:
        if not isinstance(fault, Fault):
            raise UsageError(
                f"inject: {fault!r} is no fault. Pass each as an argument of its own, as in "
                'inject(graph, wrong_reply("writer", "…"), rate_limit()).'
            )
    injector = Injector(faults)
    with tempfile.TemporaryDirectory(prefix="recovery-", ignore_cleanup_errors=True) as folder:
        with _supervisor(workflow, injector, {"db": Path(folder, "runs.db"), **options}) as faulty:
            try:
                yield faulty
            except Exception as error:
                for line in injector.unfired():
                    error.add_note(line)
                raise
        if unfired := injector.unfired():
            raise AssertionError("\n".join(unfired))


def _supervisor(workflow: Any, injector: Injector, options: dict[str, Any]) -> Supervisor:
    waits: list[float] = []
    options = {"sleep": waits.append, **options}
    if own := supervisor_of(workflow):
        supervisor = own.with_options(**options)
    else:
        supervisor = Supervisor(workflow, **options)
    settings = supervisor._settings
    if (judge := copy.copy(settings.judge)) is not None:
        judge.sleep = waits.append
    clock = settings.hooks.clock
    hooks = replace(settings.hooks, injector=injector, clock=lambda: clock() + sum(waits))
    supervisor._settings = replace(settings, judge=judge, hooks=hooks)
    return supervisor
