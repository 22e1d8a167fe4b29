"""A node's reads of the long-term `Store`, in the form in which a step's record keeps them."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langgraph.store.base import BaseStore, Item, SearchItem

from recovery.engines.langgraph.overlay import OverlayStore
from recovery.intercept.context import active_scope
from recovery.intercept.scope import Read
from recovery.masking import mask_data
from recovery.values.plain import plain

READING_METHODS = ("get", "search", "list_namespaces")


@contextmanager
def reading(store: BaseStore, method: str, args: Any, kwargs: dict[str, Any]) -> Iterator[Read]:
    """As `Scope.reading`, for a call of one of the `READING_METHODS`."""
    scope, asked = active_scope(), _arguments(method, args, kwargs)
    changed = store.changed if isinstance(store, OverlayStore) else {}
    if scope is None or asked is None:
        yield Read()
        return
    with scope.reading(["store", method, asked]) as record:
        read = Read([_unpacked(method, each, changed) for each in record.result])
        if changed and "key" in asked and (tuple(asked["namespace"]), str(asked["key"])) in changed:
            read = Read()
        yield read
        packed = _packed(read.result)
        # A store often holds credentials that a node uses, and that never enter the state.
        record.result = packed if mask_data(shown := plain(packed)) == shown else []


@functools.cache
def _signature(method: str) -> inspect.Signature:
    return inspect.signature(getattr(BaseStore, method))


def _arguments(method: str, args: Any, kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """None for arguments that only this store knows, or that it will refuse."""
    try:
        bound = _signature(method).bind(None, *args, **kwargs)
    except TypeError:
        return None
    bound.apply_defaults()
    return bound.arguments


def _packed(result: Any) -> Any:
    if isinstance(result, list):
        return [*map(_packed, result)]
    if not isinstance(result, Item):
        return result
    fields = [result.namespace, result.key, result.value, result.created_at, result.updated_at]
    return [*fields, result.score] if isinstance(result, SearchItem) else fields


def _unpacked(method: str, packed: Any, changed: dict[Any, Any]) -> Any:
    """The recorded result, but for what the replay itself has written to its items."""
    if method == "search":
        items = [_item(*each) for each in packed]
        for item in items:
            item.value = copy.deepcopy(changed.get((item.namespace, item.key), item.value))
        return [item for item in items if item.value is not None]
    return _item(*packed) if method == "get" and packed else packed


def _item(namespace: Any, key: str, value: Any, created: Any, updated: Any, *score: Any) -> Item:
    if score:
        return SearchItem(namespace, key, value, created, updated, *score)
    return Item(namespace=namespace, key=key, value=value, created_at=created, updated_at=updated)
