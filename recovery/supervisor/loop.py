"""The supervisor's loop: run, detect, attribute, decide, rewind, and run again.

It is plain blocking code that yields whatever sync and async callers must do differently;
`recovery.supervisor.drivers` carries those out.
"""

from __future__ import annotations

from collections.abc import Generator

from recovery.runtime.halt import Halt
from recovery.supervisor.controller import Controller
from recovery.supervisor.drivers import Emit, Wait, Work


def supervise(run: Controller) -> Generator[Work, None, None]:
    try:
        yield from _run_and_repair(run)
    except Halt as halt:
        if (earlier := run.result_to_keep(halt)) is None:
            return run.stop(halt)
        # Only a built-in detector had found fault with that attempt, and no repair did better.
        yield Emit(run.keep_result(earlier, halt))
        yield from supervise(run)


def _run_and_repair(run: Controller) -> Generator[Work, None, None]:
    while True:
        if run.needs_execution:
            execution = run.begin_execution()
            yield execution
            yield from run.detect(execution)
            yield Wait(0)  # A caller that was cancelled during the checks leaves here.
            if execution.paused and run.failure is None:
                return run.pause()
        if run.failure is None:
            return run.win()
        run.attribute()
        repair = run.decide()
        yield Wait(run.begin_wait(repair))
        yield Emit(run.rewind(repair))
