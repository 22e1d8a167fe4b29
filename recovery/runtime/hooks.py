"""The functions that a user, or a test, hands to a run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from recovery.intercept.scope import ModelPlan, ToolInvocation
from recovery.runtime.checks import Check
from recovery.runtime.playback import Playback
from recovery.values import Event, ModelCall, Step


class FaultInjector(Protocol):
    """Makes nodes, model calls and tool calls go wrong, for `recovery.testing`."""

    def node(self, run_id: str, step: Step) -> None: ...

    def model_call(
        self, run_id: str, steps: Sequence[Step], call: ModelCall, plan: ModelPlan
    ) -> ModelPlan:
        """`steps` are the calling step and those around it."""

    def tool_call(
        self, run_id: str, invocation: ToolInvocation, run: Callable[[], Any]
    ) -> tuple[ToolInvocation, Callable[[], Any]]: ...


@dataclass(frozen=True)
class Hooks:
    """The user's functions that an attempt calls."""

    listeners: Sequence[Callable[[Event], object]]
    tool_checks: Mapping[str, Callable[..., Any]]
    undo: Mapping[str, Callable[..., Any]]
    detectors: Sequence[Callable[..., Any]]
    clock: Callable[[], float]
    node_checks: Mapping[str, Sequence[Check]]
    injector: FaultInjector | None = None
    """Set by `recovery.testing` alone."""
    playback: Playback | None = None
    """In a replay, what answers every call."""
    is_quiet: bool = False
    """Nothing is logged, for a run that is stored nowhere."""
