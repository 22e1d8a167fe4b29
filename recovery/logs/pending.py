"""Pairs tool results with the requests that they answer, in constant time for each."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterable
from itertools import count
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Pending(Generic[Item]):
    """Unanswered requests in the order in which they were made, each findable by several keys."""

    def __init__(self) -> None:
        self._numbers = count()
        self._keys: dict[int, list[Hashable]] = {}
        self._by_key: dict[Hashable, OrderedDict[int, Item]] = defaultdict(OrderedDict)

    def add(self, item: Item, keys: Iterable[Hashable]) -> None:
        number = next(self._numbers)
        self._keys[number] = list(keys)
        for key in self._keys[number]:
            self._by_key[key][number] = item

    def take(self, key: Hashable) -> Item | None:
        """Remove and return the oldest item with this key."""
        if not (items := self._by_key.get(key)):
            return None
        number, item = next(iter(items.items()))
        for each in self._keys.pop(number):
            del self._by_key[each][number]
        return item

    def trim(self, key: Hashable, most: int) -> None:
        """Forget all but the latest `most` items with this key."""
        while len(self._by_key[key]) > most:
            self.take(key)
