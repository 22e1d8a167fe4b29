"""Tells a wrapper whether the call that it sees is its own to handle."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from recovery.intercept.scope import Scope, current_scope

calling_model: ContextVar[Scope | None] = ContextVar("recovery_calling_model", default=None)
"""The scope for which an outer layer is already handling a model call."""

calling_tool: ContextVar[Scope | None] = ContextVar("recovery_calling_tool", default=None)
"""The scope for which an outer layer is already handling a tool call."""

not_acting: ContextVar[Scope | None] = ContextVar("recovery_not_acting", default=None)
"""The scope that need not hear of what is sent now: it only reads, or was announced already."""

borrowed: ContextVar[Scope | None] = ContextVar("recovery_borrowed", default=None)
"""The scope that this daemon thread took from the step that started it."""


class Setting:
    """Gives a context variable a value for the length of a `with` block."""

    __slots__ = ("_token", "_value", "_variable")

    def __init__(self, variable: ContextVar[Any], value: object) -> None:
        self._variable = variable
        self._value = value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *exception: object) -> None:
        self._variable.reset(self._token)


@contextmanager
def inside_tool() -> Iterator[None]:
    """A tool's model calls are its own, even if a model call's wrapper is what runs the tool."""
    with Setting(calling_tool, current_scope.get()), Setting(calling_model, None):
        yield


def active_scope() -> Scope | None:
    """The running step, if there is one."""
    scope = current_scope.get()
    # A daemon that outlives its step is likely a worker, which goes on to serve other callers.
    if scope is not None and borrowed.get() is scope and scope.returned:
        return None
    return scope


def model_scope() -> Scope | None:
    """The running step, unless an outer layer is already handling this model call."""
    scope = active_scope()
    return None if calling_model.get() is scope else scope
