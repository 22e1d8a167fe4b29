"""Cuts a trace's values to a bounded size, for what leaves the database: reports and spans."""

from __future__ import annotations

from typing import Any

from recovery.masking.secrets import mask

# Longer than any secret that is known by its shape, so that a cut leaves no half of one.
_MARGIN = 4096
_ALIGNMENT = 1024
_FIRST_ITEMS = 4


class Excerpts:
    """Keeps the start and the end of whatever is long. The result must still be masked.

    An object that is met again gives the same excerpt, so shared history stays shared.
    """

    def __init__(self, *, characters: int, items: int) -> None:
        self._characters = characters
        self._items = items
        self._made: dict[int, tuple[Any, Any]] = {}
        self._heads: dict[str, str] = {}

    def of(self, value: Any) -> Any:
        if not isinstance(value, str | dict | list | tuple):
            return value
        if id(value) not in self._made:
            # Holding on to the value keeps its id from being used again.
            self._made[id(value)] = (value, self._cut(value))
        return self._made[id(value)][1]

    def _cut(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            pairs = list(value.items())
            if (extra := len(pairs) - 2 * self._items) > 0:
                pairs[self._items : -self._items] = [("…", f"{extra:,} keys left out")]
            return {str(key): self.of(item) for key, item in pairs}
        if (extra := len(value) - self._items) <= 0:
            return [self.of(item) for item in value]
        first, last = value[:_FIRST_ITEMS], value[_FIRST_ITEMS + extra :]
        return [*map(self.of, first), f"[… {extra:,} left out …]", *map(self.of, last)]

    def _text(self, text: str) -> str:
        if len(text) <= self._characters + _ALIGNMENT:
            return text
        end = self._characters // 3
        # A text that grows keeps the same cut for a while, and so its excerpts have much in common.
        start = (len(text) - 2 * end) // _ALIGNMENT * _ALIGNMENT
        if (head := text[: end + _MARGIN]) not in self._heads:
            self._heads[head] = _clear_of_margin(head[:end], mask(head))
        tail = mask(text[max(start - _MARGIN, 0) :])
        tail = _clear_of_margin(text[start:][::-1], tail[::-1])[::-1]
        return f"{self._heads[head]}\n[… {start - end:,} characters left out …]\n{tail}"


def _clear_of_margin(wanted: str, masked: str) -> str:
    """The start of `masked`, without the margin, whose far end may hold half a secret."""
    return wanted if masked.startswith(wanted) else masked[: max(len(masked) - _MARGIN, 0)]
