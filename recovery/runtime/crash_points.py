"""Named moments around commits, at which the crash tests kill the process."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

CrashPoint = Literal[
    "run_created",
    "before_intent",
    "after_intent",
    "before_result",
    "after_result",
    "before_step_record",
    "after_step_record",
    "after_writes",
    "before_checkpoint",
    "after_checkpoint",
    "after_failure",
    "after_diagnosis",
    "after_rewind",
    "during_branch_copy",
    "before_undo",
    "after_undo",
    "before_commit",
    "during_commit",
    "after_memory_write",
    "after_memory_undo",
    "after_commit",
]

listeners: list[Callable[[CrashPoint], None]] = []


def reached(point: CrashPoint) -> None:
    for listener in listeners:
        listener(point)
