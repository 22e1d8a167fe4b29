"""The exceptions that callers see: misuse, storage faults and runs that could not be repaired."""

from __future__ import annotations

from collections.abc import Iterable
from importlib.util import find_spec
from typing import TYPE_CHECKING

from recovery.masking import mask

if TYPE_CHECKING:
    from recovery.values import Run


class RecoveryError(Exception):
    """Base of every error that this package raises."""


class UsageError(RecoveryError, ValueError):
    """Bad input. The message says where, what and the remedy; the command exits with 2."""


class PolicyError(UsageError):
    """A policy was refused. The message gives each problem's file, line and remedy."""


class UnknownRun(UsageError):
    """The store holds no run with this id."""


class RunBusy(RecoveryError):
    """A live owner is working on the run, or on its thread."""


class StoreError(RecoveryError):
    """The database cannot be read or written. What it already holds is intact."""


class OwnershipLost(StoreError):
    """Another owner has the run now, so this one has stopped working on it."""


class QueueError(RecoveryError):
    """Temporal cannot be reached, or has stopped working on a run. The store is intact."""


class RecoveryFailed(RecoveryError):
    """The run ended `failed` or `escalated`; `run` has its attempts and the reason."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.run = run

    def __str__(self) -> str:
        return mask(f"Run {self.run.id} {self.run.status}: {self.run.reason}")


def require_extra(extra: str, what: str, modules: Iterable[str]) -> None:
    """Raise `UsageError` unless all these modules are installed."""
    if not all(map(_is_installed, modules)):
        raise UsageError(
            f"{what} needs the extra `{extra}`. In the folder of agent-recovery, install it with: "
            f"pip install '.[{extra}]'"
        )


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:
        return False
