"""A self-healing controller for multi-agent LLM workflows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from recovery.attribution import Judge
    from recovery.errors import (
        PolicyError,
        QueueError,
        RecoveryError,
        RecoveryFailed,
        RunBusy,
        StoreError,
        UnknownRun,
        UsageError,
    )
    from recovery.intercept import effect
    from recovery.logs import diagnose, read_log
    from recovery.policy import Policy
    from recovery.rubric import Rubric
    from recovery.supervisor import Supervisor, supervised
    from recovery.values import (
        Attempt,
        Category,
        Change,
        Decision,
        Diagnosis,
        Event,
        Failure,
        Repair,
        Run,
        Status,
        Step,
        Suspect,
        Trace,
        Usage,
        Verdict,
    )

__all__ = [
    "Attempt",
    "Category",
    "Change",
    "Decision",
    "Diagnosis",
    "Event",
    "Failure",
    "Judge",
    "Policy",
    "PolicyError",
    "QueueError",
    "RecoveryError",
    "RecoveryFailed",
    "Repair",
    "Rubric",
    "Run",
    "RunBusy",
    "Status",
    "Step",
    "StoreError",
    "Supervisor",
    "Suspect",
    "Trace",
    "UnknownRun",
    "Usage",
    "UsageError",
    "Verdict",
    "diagnose",
    "effect",
    "read_log",
    "supervised",
]

# Names are imported on first use, so that the command line starts without LangGraph.
_HOMES = {
    "Judge": "attribution",
    "Policy": "policy",
    "Rubric": "rubric",
    "Supervisor": "supervisor",
    "diagnose": "logs",
    "effect": "intercept",
    "read_log": "logs",
    "supervised": "supervisor",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'recovery' has no attribute {name!r}")
    errors = import_module("recovery.errors")
    home = (
        errors if hasattr(errors, name) else import_module(f"recovery.{_HOMES.get(name, 'values')}")
    )
    return getattr(home, name)


def __dir__() -> list[str]:
    return __all__
