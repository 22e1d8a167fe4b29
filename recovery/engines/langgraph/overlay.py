"""A view of the user's long-term `Store` whose writes stay in memory."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from langgraph.store.base import BaseStore, GetOp, Op, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from recovery.engines.langgraph.backends import backend_call
from recovery.engines.langgraph.memory import Address
from recovery.engines.langgraph.task import TaskScope
from recovery.intercept.patching import wrap
from recovery.intercept.scope import current_scope

_METHODS = ("get", "search", "list_namespaces", "put", "delete", "batch")


class OverlayStore(BaseStore):
    """Reads fall through to the real store, but for the items that were written here."""

    def __init__(self, real: BaseStore, items: Iterable[Any], as_of: datetime | None) -> None:
        """`items` are triples of a namespace, a key and a value, which is None for no item."""
        self.real = real
        self.supports_ttl, self.ttl_config = real.supports_ttl, real.ttl_config
        self._as_of = as_of
        self._own = InMemoryStore()
        self._written: set[Address] = set()
        self.batch([PutOp(tuple(namespace), key, value) for namespace, key, value in items])
        for name in _METHODS:
            wrap(type(real), name, _divert(name), inherited=True)
            wrap(type(real), f"a{name}", _divert(f"a{name}"), inherited=True)

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        results = []
        with backend_call():
            for op in ops:
                read = self._real_read(op)
                results.append(self._answer(op, self.real.batch([read])[0] if read else None))
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        results = []
        with backend_call():
            for op in ops:
                read = self._real_read(op)
                found = (await self.real.abatch([read]))[0] if read else None
                results.append(self._answer(op, found))
        return results

    def _real_read(self, op: Op) -> Op | None:
        """A read that prolongs no item's life, and leaves enough once some are hidden."""
        if isinstance(op, PutOp):
            return None
        if isinstance(op, GetOp):
            return (
                None if (op.namespace, op.key) in self._written else op._replace(refresh_ttl=False)
            )
        wider = op._replace(offset=0, limit=op.offset + op.limit + len(self._written))
        return wider._replace(refresh_ttl=False) if isinstance(wider, SearchOp) else wider

    def _answer(self, op: Op, found: Any) -> Any:
        # An `InMemoryStore` lends its own values, which a node may change in place.
        found = copy.deepcopy(found)
        if isinstance(op, PutOp):
            self._written.add((op.namespace, op.key))
            return self._own.batch([op._replace(ttl=None)])[0]
        if isinstance(op, GetOp):
            return found if found and self._shows(found) else self._own.batch([op])[0]
        everything = op._replace(offset=0, limit=len(self._written))
        if isinstance(everything, SearchOp):
            everything = everything._replace(query=None)
        written: Any = self._own.batch([everything])[0]
        if isinstance(op, SearchOp):
            own = {(item.namespace, item.key): item for item in written}
            merged = [
                item if self._shows(item) else own.pop((item.namespace, item.key), None)
                for item in found
            ]
            found = [*filter(None, merged), *own.values()]
        else:
            found = sorted({*found, *written})
        return found[op.offset : op.offset + op.limit]

    def _shows(self, item: Any) -> bool:
        created = item.created_at.replace(tzinfo=item.created_at.tzinfo or UTC)
        is_later = self._as_of is not None and created > self._as_of
        return not is_later and (item.namespace, item.key) not in self._written


@functools.cache
def _divert(name: str) -> Callable[..., Any]:
    """A node may reach the real store through a global name, and not through its runtime."""

    def around(original: Callable[..., Any], store: Any, /, *args: Any, **kwargs: Any) -> Any:
        scope = current_scope.get()
        overlay = scope.execution.store if isinstance(scope, TaskScope) else None
        if isinstance(overlay, OverlayStore) and overlay.real is store:
            return getattr(overlay, name)(*args, **kwargs)
        return original(store, *args, **kwargs)

    return around
