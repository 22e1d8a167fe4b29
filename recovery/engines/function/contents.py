"""Finds what can change in place among a function's arguments, and copies it one level deep."""

from __future__ import annotations

import dataclasses
import io
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import is_
from types import SimpleNamespace
from typing import Any, Self

from pydantic import BaseModel

from recovery.engines.function.callers import UserCode
from recovery.engines.function.inputs import file_in
from recovery.intercept.agents import Rewindable, rewindable_finders
from recovery.values.plain import is_message

MOST_CONTAINERS = 100_000
_MOST_AROUND = 1000
_LARGEST_TABLE = 10_000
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
        self.files: list[io.IOBase] = []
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
            elif not conversations and _is_conversation(value):
                continue
            elif found := _rewindable(value):
                self.outside.append(found)
            elif (copy := self._copy(value)) is not None:
                self.held.setdefault(id(value), (value, copy))
                self.loose.discard(id(value))
                queue += copy.values() if type(copy) is dict else copy
            elif file := file_in(value):
                self.files.append(file)
        return self

    def add_conversations(self, owner: Any, named: Iterable[Any]) -> Self:
        """For what outlives the call, such as `self`, where other code may write meanwhile.

        A session that lies deeper than the `owner`'s fields may be another user's.
        """
        if self._is_users(owner):
            self.outside += filter(None, map(_rewindable, _fields(owner).values()))
        queue = [owner]
        queue += (v for v in named if isinstance(v, list | deque | dict) or self._is_users(v))
        for value in islice(queue, _MOST_AROUND):
            if type(value) in _SCALARS or id(value) in self.held or _rewindable(value):
                continue
            if isinstance(value, dict) and len(value) > _LARGEST_TABLE:
                continue
            if (copy := self._copy(value)) is None and self._is_users(value):
                copy = _fields(value)
            if copy is not None:
                self.held[id(value)] = value, copy
                self.loose.add(id(value))
                queue += islice(copy.values(), _MOST_AROUND) if type(copy) is dict else ()
        return self

    def _is_users(self, value: Any) -> bool:
        module = sys.modules.get(type(value).__module__)
        return module is not None and self._code.owns(vars(module)) and not isinstance(value, type)

    def _copy(self, value: Any) -> Any:
        if isinstance(value, dict):
            return dict(value)
        if isinstance(value, _COLLECTIONS):
            return list(value)
        return _fields(value) if _is_data(value, self._code) else None

    def changes(self) -> Iterator[Place]:
        """The places that hold something else now."""
        for id_, (container, then) in self.held.items():
            is_strict = id_ not in self.loose
            if type(then) is dict:
                now = _entries(container)
                for key in then.keys() | now.keys():
                    old, new = then.get(key, _ABSENT), now.get(key, _ABSENT)
                    if old is not new and (is_strict or any(map(_is_conversation, (old, new)))):
                        yield id_, key
            elif (is_strict or self.is_conversation(id_)) and not _same_items(container, then):
                yield id_, None

    def changed_messages(self, place: Place) -> list[Any]:
        """Those that a conversation has gained or lost."""
        id_, key = place
        now, then = self.held[id_]
        if type(then) is dict:
            now, then = _entries(now).get(key), then.get(key)
        old, new = ({id(m): m for m in c} if _is_conversation(c) else {} for c in (then, now))
        return [message for at, message in (old | new).items() if (at in old) != (at in new)]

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


def _rewindable(value: Any) -> Rewindable | None:
    if isinstance(value, (dict, *_COLLECTIONS)):
        return None
    return next(filter(None, (find(value) for find in rewindable_finders)), None)


def _entries(container: Any) -> dict[Any, Any]:
    return dict(container) if isinstance(container, dict) else _fields(container)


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
