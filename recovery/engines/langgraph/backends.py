"""Keeps the requests of the user's checkpointer and store from counting as a node's own acts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from recovery.intercept.scope import Scope, current_scope

_suspended: ContextVar[Scope | None] = ContextVar("recovery_suspended_scope", default=None)


def calling_scope() -> Scope | None:
    """The running step, even from inside a backend: an inner run's store wraps an outer run's."""
    return current_scope.get() or _suspended.get()


@contextmanager
def backend_call() -> Iterator[None]:
    suspended, current = _suspended.set(calling_scope()), current_scope.set(None)
    try:
        yield
    finally:
        current_scope.reset(current)
        _suspended.reset(suspended)
