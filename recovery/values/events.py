"""What `on_event` is told while a run goes on."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from recovery.values.diagnosis import Diagnosis, Failure
from recovery.values.repair import Repair
from recovery.values.run import Run, Status
from recovery.values.trace import Step, Value


class Event(Value):
    """One moment of a run. Each type fills the fields that its name suggests."""

    type: Literal[
        "run_started",
        "run_resumed",
        "step_started",
        "step_finished",
        "failure",
        "diagnosis",
        "rewind",
        "undo",
        "warning",
        "run_finished",
        "run_stopped",
    ]
    """`run_stopped` stands in for `run_finished` when a run is left unfinished, as on a cancel."""
    run_id: str
    attempt: int
    message: str = ""
    """One line for a person."""
    step: Step | None = None
    failure: Failure | None = None
    diagnosis: Diagnosis | None = None
    repair: Repair | None = None
    status: Status | None = None
    run: Run | None = Field(default=None, exclude=True, repr=False)
    """The run so far. It goes on changing, and is not for a listener to change."""
