"""Describes JSON data by how it differs from earlier data.

A delta is one of:

    {"is": value}                                       a new value
    {"keys": {key: delta}, "drop": [key], "order": [key]}   an object with some keys changed
    {"parts": [part]}                                   a list or a string, put together from parts

A part is `[start, end]`, a slice of the base; `{"is": items or text}`, new material; or, in a
list, `{"at": index, ...delta}`, one item of the base, changed.
"""

from __future__ import annotations

import marshal
import re
from itertools import compress, count
from operator import is_not, ne
from typing import Any

from recovery.store.encoding import is_unicode

Delta = dict[str, Any]

SMALL = 1024
"""Data of about this many characters is not worth a delta."""

_MAX_DEPTH = 16
_MAX_SEARCHES = 32
_ANCHOR = 48
# JSON reads these two back as one character, which would shift every later offset.
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")


def apply(base: Any, delta: Delta) -> Any:
    """The data that `delta` describes. It shares its unchanged parts with `base`."""
    if "is" in delta:
        return delta["is"]
    if "keys" in delta:
        result = dict(base)
        for key in delta.get("drop", ()):
            del result[key]
        for key, change in delta["keys"].items():
            result[key] = apply(base.get(key), change)
        return {key: result[key] for key in delta["order"]} if "order" in delta else result
    if isinstance(base, str):
        return "".join(base[p[0] : p[1]] if type(p) is list else p["is"] for p in delta["parts"])
    items: list[Any] = []
    for part in delta["parts"]:
        if type(part) is list:
            items += base[part[0] : part[1]]
        elif "at" in part:
            items.append(apply(base[part["at"]], part))
        else:
            items += part["is"]
    return items


def weigh(value: Any) -> int:
    """Roughly the characters in `value`; counting stops soon after `SMALL`."""
    weight, pending = 0, [value]
    while pending and weight <= SMALL:
        item = pending.pop()
        kind = type(item)
        if kind is str:
            weight += len(item) + 2
        elif kind is dict or kind is list:
            weight += 2 + len(item) * (8 if kind is dict else 1)
            if weight <= SMALL:
                pending += item.values() if kind is dict else item
        else:
            weight += 4
    return weight


class Comparison:
    """How `value` differs from `base`."""

    def __init__(self, base: Any, value: Any) -> None:
        self.dropped = 0
        """Roughly how much of the base the value no longer holds."""
        self.delta = self._compare(base, value, 0)
        """None if they are the same."""

    def _compare(self, base: Any, value: Any, depth: int) -> Delta | None:
        if base is value:
            return None
        kind = type(value)
        if kind is type(base) and depth < _MAX_DEPTH:
            if kind is dict and all(type(key) is str for key in (*base, *value)):
                return self._objects(base, value, depth + 1)
            if kind is list:
                return self._lists(base, value, depth + 1)
            if kind is str and min(len(base), len(value)) > 4 * _ANCHOR:
                return None if base == value else self._strings(base, value)
        if _same(base, value):
            return None
        self._drop(base)
        return {"is": value}

    def _objects(self, base: dict[str, Any], value: dict[str, Any], depth: int) -> Delta | None:
        changes = {}
        for key, item in value.items():
            if key not in base:
                changes[key] = {"is": item}
            elif base[key] is not item and (change := self._compare(base[key], item, depth)):
                changes[key] = change
        delta: Delta = {"keys": changes}
        order = list(value)
        if order == list(base):
            return delta if changes else None
        if gone := [key for key in base if key not in value]:
            delta["drop"] = gone
            self._drop([base[key] for key in gone])
        if order != [key for key in {**base, **value} if key in value]:
            delta["order"] = order
        return delta

    def _lists(self, base: list[Any], value: list[Any], depth: int) -> Delta | None:
        shared = _common_items(base, value)
        if shared == len(base) == len(value):
            return None
        parts: list[Any] = [[0, shared]] if shared else []
        if shared == len(base):
            return {"parts": [*parts, {"is": value[shared:]}]}
        old = new = shared
        searches = _MAX_SEARCHES
        while new < len(value):
            start = old
            if searches and not (old < len(base) and _same(base[old], value[new])):
                searches -= 1
                start = _find_item(base, value[new], old)
            if start < len(base) and _same(base[start], value[new]):
                length = _common_items(base, value, start, new)
                self._drop(base[old:start])
                parts.append([start, start + length])
                old, new = start + length, new + length
                continue
            change = self._compare(base[old], value[new], depth) if old < len(base) else {}
            if change is None:
                parts.append([old, old + 1])
            elif change and "is" not in change:
                parts.append({"at": old, **change})
            elif parts and "is" in parts[-1]:
                parts[-1]["is"].append(value[new])
            else:
                parts.append({"is": [value[new]]})
            old, new = old + 1, new + 1
        self._drop(base[old:])
        return {"parts": parts}

    def _strings(self, base: str, value: str) -> Delta:
        if not is_unicode(base) and _SURROGATE_PAIR.search(base):
            self._drop(base)
            return {"is": value}
        old = new = probe = _common_text(base, 0, value, 0)
        parts: list[Any] = [[0, old]] if old else []
        stride = _ANCHOR
        for _ in range(2 * _MAX_SEARCHES):
            anchor = value[probe : probe + _ANCHOR]
            if len(anchor) < _ANCHOR:
                break
            start = base.find(anchor, old)
            if start < 0 and (start := base.find(anchor)) < 0:
                probe, stride = probe + stride, stride * 3 // 2
                continue
            skipped = value[new:probe][::-1]
            back = _common_text(base[max(start - len(skipped), 0) : start][::-1], 0, skipped, 0)
            length = _common_text(base, start, value, probe)
            if probe - back > new:
                parts.append({"is": value[new : probe - back]})
            parts.append([start - back, start + length])
            self.dropped += max(start - back - old, 0)
            old, new = start + length, probe + length
            probe, stride = new, _ANCHOR
        self.dropped += len(base) - old
        if not parts:
            return {"is": value}
        return {"parts": [*parts, {"is": value[new:]}] if new < len(value) else parts}

    def _drop(self, part: Any) -> None:
        if part and self.dropped <= SMALL:
            self.dropped += weigh(part)


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    try:
        # `==` takes 1 for True and 1.0, and ignores the order of keys; marshal's bytes do not.
        return bool(first == second) and marshal.dumps(first, 2) == marshal.dumps(second, 2)
    except ValueError:
        return False


def _common_items(base: list[Any], value: list[Any], old: int = 0, new: int = 0) -> int:
    """How many items are the same from these positions on. The scans run in C."""
    if old or new:
        base, value = base[old:], value[new:]
    most = min(len(base), len(value))
    identical = next(compress(count(), map(is_not, base, value)), most)
    if identical == most:
        return most
    equal = next(compress(count(identical), map(ne, base[identical:], value[identical:])), most)
    if _same(base[identical:equal], value[identical:equal]):
        return equal
    return next((i for i in range(identical, equal) if not _same(base[i], value[i])), equal)


def _find_item(base: list[Any], item: Any, start: int) -> int:
    """Where `item` stands, preferably from `start` on; past the end if nowhere."""
    for bounds in ((start, len(base)), (0, start)):
        try:
            return base.index(item, *bounds)
        except ValueError:
            continue
    return len(base)


def _common_text(base: str, old: int, value: str, new: int) -> int:
    """How many characters are the same from these positions on."""
    low, high = 0, min(len(base) - old, len(value) - new)
    while low < high:
        middle = (low + high + 1) // 2
        if base.startswith(value[new + low : new + middle], old + low):
            low = middle
        else:
            high = middle - 1
    return low
