"""What a tool writes to its run's context object, which a replay of the tool must write too.

A context may be made anew in each attempt, or outlive them all and be shared with other runs. So a
write is repeated only where the context still holds what the tool found there.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any, TypedDict

from pydantic import BaseModel

_MAX_DEPTH = 4
_MAX_FIELDS = 1000
"""A larger mapping is a store, and too slow to compare around each call."""


class Write(TypedDict):
    """One changed field. `before` and `after` hold its value, or nothing if it was absent."""

    path: list[Any]
    before: list[Any]
    after: list[Any]


@dataclasses.dataclass
class _Seen:
    """A value as it was: a container's fields, or a copy of a list or a set."""

    value: Any
    fields: dict[Any, _Seen] | None = None


@contextmanager
def watching(context: object) -> Iterator[list[Write]]:
    """Gives a list, which has the block's writes once the block has ended."""
    writes: list[Write] = []
    before = _look(context, 0)
    yield writes
    writes += _changes(before, _look(context, 0), [])


def repeat(context: object, writes: Sequence[Write]) -> None:
    for write in writes:
        *parents, name = write["path"]
        holder = context
        for parent in parents:
            holder = (_fields(holder) or {}).get(parent)
        if (fields := _fields(holder)) is not None:
            _repeat(holder, name, [fields[name]] if name in fields else [], write)


def _repeat(holder: Any, name: Any, now: list[Any], write: Write) -> None:
    before, after = write["before"], write["after"]
    kinds = [type(each[0]) for each in (now, before, after) if each]
    if kinds == [list] * 3:
        # Tools that ran side by side have each seen some of the others' appends.
        items = now[0]
        partly = _same(before[0], items[: len(before[0])]) and _same(items, after[0][: len(items)])
        if partly or _same(items, before[0]):
            items[:] = after[0]
    elif kinds == [set] * 3:
        if now == before or before[0] <= now[0] <= after[0]:
            now[0].intersection_update(after[0])
            now[0].update(after[0])
    elif _same(now, before):
        _assign(holder, name, after)


def _assign(holder: Any, name: Any, value: list[Any]) -> None:
    if isinstance(holder, dict):
        holder.update({name: value[0]}) if value else holder.pop(name, None)
    elif isinstance(holder, BaseModel) and value:
        setattr(holder, name, value[0])
    else:
        # The tool may have got round a frozen dataclass, or set a field behind a property.
        object.__setattr__(holder, name, value[0]) if value else object.__delattr__(holder, name)


def _fields(holder: object) -> dict[Any, Any] | None:
    if isinstance(holder, dict):
        return holder
    if dataclasses.is_dataclass(holder) and not hasattr(holder, "__dict__"):
        return {each.name: getattr(holder, each.name, None) for each in dataclasses.fields(holder)}
    fields = getattr(holder, "__dict__", None)
    return fields if isinstance(fields, dict) else None


def _look(value: Any, depth: int) -> _Seen:
    if type(value) in (list, set):
        return _Seen(value.copy())
    # Below the context itself, an object of another kind is a client or a connection.
    is_data = isinstance(value, dict | BaseModel | SimpleNamespace) or dataclasses.is_dataclass(
        value
    )
    fields = _fields(value) if depth == 0 or (is_data and depth < _MAX_DEPTH) else None
    if fields is None or len(fields) > _MAX_FIELDS:
        return _Seen(value)
    return _Seen(value, {name: _look(each, depth + 1) for name, each in fields.copy().items()})


def _changes(before: _Seen | None, after: _Seen | None, path: list[Any]) -> Iterator[Write]:
    if before and after and before.value is after.value:
        if before.fields is not None and after.fields is not None:
            for name in before.fields | after.fields:
                yield from _changes(before.fields.get(name), after.fields.get(name), [*path, name])
        return
    old, new = ([each.value] if each else [] for each in (before, after))
    if path and not _same(old, new):
        yield Write(path=path, before=old, after=new)


def _same(one: Any, other: Any) -> bool:
    # An array's or a data frame's comparison has no single truth.
    with suppress(Exception):
        return bool(one == other)
    return False
