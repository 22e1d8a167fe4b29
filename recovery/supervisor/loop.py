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
    except Halt as halt:
        return run.stop(halt)
