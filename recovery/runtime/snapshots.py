"""JSON copies of a growing state that share what did not change, so a trace stays linear."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import compress, count
from operator import is_not
from typing import Any

from pydantic import BaseModel

from recovery.values.plain import is_message, plain

_SHARED_DEPTH = 3
_REREAD = 3
"""A list's last items are read again even if they are the same objects, to see edits in place."""


@dataclass(slots=True)
class _Copy:
    """A value as JSON data, with what it was made from."""

    data: Any
    source: Any = None
    """The items that a list held, or the copies of a dict's values."""


class Snapshots:
    """Copies the inputs and outputs of one execution's steps."""

    def __init__(self) -> None:
        self._last: dict[object, _Copy] = {}

    def take(self, series: object, value: Any) -> Any:
        """Copy `value`, sharing with the last copy taken in this series."""
        taken = self._last[series] = _copy(value, self._last.get(series), 0)
        return taken.data


def shared_prefix(items: list[Any], others: list[Any]) -> int:
    """For how many items two lists begin with the very same objects."""
    return next(compress(count(), map(is_not, items, others)), min(len(items), len(others)))


def _copy(value: Any, last: _Copy | None, depth: int) -> _Copy:
    if type(value) is str:
        return last if last is not None and last.data is value else _Copy(value)
    if type(value) is list:
        return _copy_list(value, last)
    if depth < _SHARED_DEPTH:
        if isinstance(value, dict):
            return _copy_fields(value, last, depth)
        if isinstance(value, BaseModel) and not is_message(value):
            return _copy_fields(dict(value), last, depth)
    return _Copy(plain(value))


def _copy_fields(fields: dict[Any, Any], last: _Copy | None, depth: int) -> _Copy:
    before = last.source if last is not None and type(last.source) is dict else {}
    copies = {
        str(key): _copy(item, before.get(str(key)), depth + 1) for key, item in fields.items()
    }
    return _Copy({key: copy.data for key, copy in copies.items()}, copies)


def _copy_list(items: list[Any], last: _Copy | None) -> _Copy:
    items = items[:]
    if last is None or type(last.source) is not list:
        return _Copy([plain(item) for item in items], items)
    shared = min(len(items), len(last.source))
    same = shared_prefix(items, last.source)
    data = last.data[: max(0, same - _REREAD)]
    for position in range(len(data), len(items)):
        item = plain(items[position])
        unchanged = position < shared and item == last.data[position]
        data.append(last.data[position] if unchanged and type(item) is dict else item)
    return _Copy(data, items)
