"""What an attributor is told besides the trace and the failure."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from recovery.learning import RunHistory
from recovery.values import Attempt, Diagnosis, Failure, Repair, Trace

if TYPE_CHECKING:
    from recovery.attribution.judge_client import Judge


@dataclass(frozen=True)
class Context:
    """The method, the judge, the budget and the run's history for one diagnosis."""

    method: str = "auto"
    """One of `METHODS`, or a key of `attributors`."""
    judge: Judge | None = None
    earlier: Sequence[Attempt] = ()
    """This run's failed attempts before the one being diagnosed, oldest first."""
    repair: Repair | None = None
    """What started the attempt being diagnosed. Its indexes are into `earlier[-1].trace`."""
    planner: str | None = None
    """The node that plans, if the policy names one."""
    tokens: int | None = None
    """With `cost_usd` and `seconds`, what is left of the budget. None sets no limit."""
    cost_usd: float | None = None
    seconds: float | None = None
    coverage: float | None = None
    """Asks for a `rewind_to` that lies at or before the cause in this share of failures."""
    attributors: Mapping[str, Attributor] = field(default_factory=dict)
    """The user's own methods, by name."""
    calibration: Sequence[float] | None = None
    """Scores of labelled failures for `coverage`. Default: `RECOVERY_CALIBRATION`, else ours."""
    log_weights: Mapping[str, float] | None = None
    """How `evidence` weighs the messages of an imported log. Default: the shipped weights."""
    experience: RunHistory = field(default_factory=RunHistory)
    """What the workflow's earlier runs teach about this failure."""


Attributor = Callable[[Trace, Failure, Context], Diagnosis]
