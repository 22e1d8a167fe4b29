"""Keeps a replay or a trial from writing to any store or checkpointer, however it reaches one.

A node may use a store by a global name, or call a graph that has a thread of its own.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from datetime import datetime
from typing import Any
from weakref import WeakKeyDictionary

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore

from recovery.engines.langgraph.overlay import OverlaySaver, OverlayStore
from recovery.engines.langgraph.saver import AttemptSaver
from recovery.engines.langgraph.task import TaskScope
from recovery.intercept.patching import wrap
from recovery.intercept.scope import current_scope
from recovery.runtime.session import Session
from recovery.store.journal import run_of_branch
from recovery.values.classes import subclasses

_METHODS: dict[type, str] = {
    BaseStore: "get search list_namespaces put delete batch",
    BaseCheckpointSaver: "get_tuple list get_delta_channel_history put put_writes delete_thread",
}
_OURS = (OverlayStore, OverlaySaver, AttemptSaver)


class _Overlays:
    """What one sealed run has in place of each backend that it reaches."""

    def __init__(self, began: datetime | None, ended: datetime | None) -> None:
        self._began, self._ended = began, ended
        self._made: dict[int, Any] = {}
        self._lock = threading.Lock()

    def of(self, real: Any) -> Any:
        with self._lock:
            # An overlay holds on to its backend, whose id is therefore not used again.
            if id(real) not in self._made:
                self._made[id(real)] = (
                    OverlayStore(real, (), self._ended)
                    if isinstance(real, BaseStore)
                    else OverlaySaver(real, self._began)
                )
            return self._made[id(real)]


_sealed: WeakKeyDictionary[Any, _Overlays] = WeakKeyDictionary()


def shield(session: Session, began: datetime | None, ended: datetime | None) -> None:
    """The run finds each thread as it was at `began`, and no item made after `ended`."""
    _sealed[session] = _Overlays(began, ended)
    for base, names in _METHODS.items():
        methods = [a + name for name in names.split() for a in ("", "a") if hasattr(base, a + name)]
        for backend in (each for each in subclasses(base) if not issubclass(each, _OURS)):
            for method in methods:
                wrap(backend, method, _divert(method), inherited=True)


@functools.cache
def _divert(name: str) -> Callable[..., Any]:
    def around(original: Callable[..., Any], backend: Any, /, *args: Any, **kwargs: Any) -> Any:
        scope = current_scope.get()
        overlays = _sealed.get(scope.run_token) if scope is not None else None
        if overlays is None or isinstance(backend, _OURS) or _names_a_branch(*args[:1]):
            return original(backend, *args, **kwargs)
        own = scope.execution.store if isinstance(scope, TaskScope) else None
        is_the_graphs = isinstance(own, OverlayStore) and own.real is backend
        return getattr(own if is_the_graphs else overlays.of(backend), name)(*args, **kwargs)

    return around


def _names_a_branch(config: Any = None) -> bool:
    """Whether this is the address of a checkpoint of the sealed run itself."""
    conf = config.get("configurable", {}) if isinstance(config, dict) else {}
    return run_of_branch(str(conf.get("thread_id"))) is not None
