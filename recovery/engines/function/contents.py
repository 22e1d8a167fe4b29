"""Finds what can change in place among a function's arguments, and copies it one level deep."""

from __future__ import annotations

import dataclasses
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import is_
from types import SimpleNamespace
from typing import Any, Self

from pydantic import BaseModel

from recovery.engines.function.callers import UserCode
from recovery.intercept.agents import Rewindable, rewindable_finders
from recovery.values.plain import is_message

MOST_CONTAINERS = 100_000
_MOST_AROUND = 1000
_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_COLLECTIONS = (list, deque, set, bytearray)
_ABSENT = object()

Place = tuple[int, Any]
"""A container's id, and one of its keys or fields; None for the whole of a collection."""


class Contents:
    """What every list, dict, set and data object under some values holds at one moment.

    Putting it back changes the same objects in place, so the caller's references stay good.
    """

    def __init__(self, code: UserCode) -> None:
        self._code = code
        self.held: dict[int, tuple[Any, Any]] = {}
        """By id, each container with a copy of its items or its fields."""
        self.loose: set[int] = set()
        """Of those, the ones in which nothing counts but a conversation."""
        self.outside: list[Rewindable] = []
        self.is_whole = True

    def add(self, roots: Iterable[Any], *, conversations: bool = True) -> Self:
        queue, seen = deque(roots), set()
        while queue:
            value = queue.popleft()
            if type(value) in _SCALARS or id(value) in seen:
                continue
            seen.add(id(value))
            if len(seen) > MOST_CONTAINERS:
                self.is_whole = False
                break
            if isinstance(value, tuple):
                queue += value
            elif (conversations or not _is_conversation(value)) and (
                copy := self._copy(value)
            ) is not None:
                self.held.setdefault(id(value), (value, copy))
                self.loose.discard(id(value))
                queue += copy.values() if type(copy) is dict else copy
        return self

    def add_conversations(self, roots: Iterable[Any]) -> Self:
        """For what outlives the call, such as `self`, where other code may write meanwhile."""
        queue = list(roots)
        for value in islice(queue, _MOST_AROUND):
            if type(value) in _SCALARS or id(value) in self.held:
                continue
            if (copy := self._copy(value)) is not None:
                self.held[id(value)] = value, copy
                self.loose.add(id(value))
                queue += islice(copy.values(), _MOST_AROUND) if type(copy) is dict else ()
        return self

    def _copy(self, value: Any) -> Any:
        if isinstance(value, dict):
            return dict(value)
        if isinstance(value, _COLLECTIONS):
            return list(value)
        if found := next(filter(None, (find(value) for find in rewindable_finders)), None):
            self.outside.append(found)
        elif _is_data(value, self._code):
            return _fields(value)
        return None

    def changes(self) -> Iterator[Place]:
        """The places that hold something else now."""
        for id_, (container, then) in self.held.items():
            is_strict = id_ not in self.loose
            if type(then) is dict:
                now = dict(container) if isinstance(container, dict) else _fields(container)
                for key in then.keys() | now.keys():
                    old, new = then.get(key, _ABSENT), now.get(key, _ABSENT)
                    is_replaced = old is not _ABSENT and _is_conversation(new)
                    if old is not new and (is_strict or is_replaced):
                        yield id_, key
            elif (is_strict or self.is_conversation(id_)) and not _same_items(container, then):
                yield id_, None

    def put_back(self, places: Iterable[Place]) -> None:
        for id_, key in places:
            container, then = self.held[id_]
            if type(then) is not dict:
                container.clear()
                (container.update if isinstance(container, set) else container.extend)(then)
                continue
            fields = (
                container if isinstance(container, dict) else getattr(container, "__dict__", {})
            )
            in_slot = not isinstance(container, dict) and key in _slots(type(container))
            if key not in then:
                object.__delattr__(container, key) if in_slot else fields.pop(key, None)
            elif in_slot:
                object.__setattr__(container, key, then[key])
            else:
                fields[key] = then[key]

    def is_conversation(self, id_: int) -> bool:
        return any(map(_is_conversation, self.held[id_]))


def _same_items(container: Any, then: list[Any]) -> bool:
    return len(container) == len(then) and all(map(is_, list(container), then))


def _is_conversation(value: Any) -> bool:
    last = value[-1] if isinstance(value, list | deque) and value else None
    if isinstance(last, dict):
        return "role" in last or "call_id" in last
    # The second kind is Pydantic AI's, and the third an SDK's own.
    return (
        is_message(last)
        or hasattr(last, "parts")
        or (isinstance(last, BaseModel) and "role" in vars(last))
    )


def _is_data(value: Any, code: UserCode) -> bool:
    """Objects of other libraries, such as clients, have state that is not ours to change."""
    kind = type(value)
    if callable(value) or hasattr(kind, "invoke"):
        return False
    if isinstance(value, BaseModel | SimpleNamespace) or dataclasses.is_dataclass(kind):
        return True
    module = sys.modules.get(kind.__module__)
    if module is None or not code.owns(vars(module)):
        return False
    # A subclass of a library's class, such as a thread's, is that library's object too.
    bases = (sys.modules.get(base.__module__) for base in kind.__mro__[1:])
    plain_bases = ("builtins", "abc", "typing")
    return all(b and (b.__name__ in plain_bases or code.owns(vars(b))) for b in bases)


def _slots(kind: type) -> list[str]:
    declared = (vars(base).get("__slots__", ()) for base in kind.__mro__)
    names = (name for each in declared for name in ([each] if isinstance(each, str) else each))
    return [name for name in names if name not in ("__dict__", "__weakref__")]


def _fields(value: Any) -> dict[str, Any]:
    slots = {name: getattr(value, name) for name in _slots(type(value)) if hasattr(value, name)}
    return {**getattr(value, "__dict__", {}), **slots}
