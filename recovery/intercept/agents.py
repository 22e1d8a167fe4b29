"""What a framework's adapter tells a supervised function: who speaks, and what to put back."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from recovery.intercept.context import active_scope


@dataclass(frozen=True)
class Agent:
    """The agent on whose behalf models and tools are being called."""

    name: str
    tools: Collection[str] = ()
    """The tools whose every call the adapter puts to the scope."""
    handoffs: Collection[str] = ()
    """The tools that only pass control to another agent."""
    answers: Collection[str] = ()
    """The tools that only carry a structured answer."""

    def knows(self, tool: str) -> bool:
        """Whether this tool cannot act out of our sight."""
        return tool in self.tools or tool in self.handoffs


current_agent: ContextVar[Agent | None] = ContextVar("recovery_agent", default=None)


@dataclass(frozen=True)
class Rewindable:
    """State outside the function, such as a session, that each attempt must find as it was."""

    key: str
    """The same for this state in every attempt and process."""
    read: Callable[[], Any]
    """Returns the state as JSON data. Sync or async."""
    write: Callable[[Any], Any]
    """Replaces the state with what `read` returned. Sync or async."""


rewindable_finders: list[Callable[[object], Rewindable | None]] = []
"""Each is asked about the objects among a supervised function's arguments."""


@runtime_checkable
class PutsBack(Protocol):
    """A scope whose engine can put outside state back."""

    def track_value(self, value: object) -> None: ...

    def track(self, state: Rewindable) -> None: ...

    async def atrack(self, state: Rewindable) -> None: ...


async def put_back_between_attempts(state: Rewindable) -> None:
    """Call before the state is first used. Does nothing outside a supervised function."""
    if isinstance(scope := active_scope(), PutsBack):
        await scope.atrack(state)


def put_back_between_attempts_sync(state: Rewindable) -> None:
    """The same, for a state whose `read` and `write` are sync."""
    if isinstance(scope := active_scope(), PutsBack):
        scope.track(state)


def put_back_like_an_argument(value: object) -> None:
    """For a list or a data object that the function may change in place, such as a history."""
    if isinstance(scope := active_scope(), PutsBack):
        scope.track_value(value)
