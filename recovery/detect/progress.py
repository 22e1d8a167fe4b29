"""Tells a repetition that gets somewhere from one that only grows longer."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

_WORD = re.compile(r"\w+")


def words(text: str) -> set[str]:
    return set(_WORD.findall(text))


def progresses(rounds: Sequence[Any], echoes: set[str], *, counters: bool) -> bool:
    """Whether a later round's data holds anything that the first repeat did not bring.

    `echoes` are the words of the repeated calls, which pile up in any history. A number that
    changes is progress only with `counters`.
    """
    pairs = list(pairwise(rounds))
    if len(pairs) > 1:
        before, after = pairs.pop(0)
        echoes = echoes | set(_news(before, after, counters))
    return any(
        word not in echoes
        for before, after in reversed(pairs)
        for word in _news(before, after, counters)
    )


def _news(before: Any, after: Any, counters: bool) -> Iterator[str]:
    """The words that `after` adds. Parts shared with `before` are passed over unread."""
    if before is after or before == after:
        return
    if isinstance(after, dict):
        old = before if isinstance(before, dict) else {}
        if "role" in after and "content" in after:
            # A message's other fields hold ids, which differ every time.
            yield from _news(old.get("content"), after["content"], counters)
            return
        if len(after) < len(old):
            yield f"<{len(after)} left>"
        for key, value in after.items():
            if key not in old and key != "id":
                yield str(key)
            if not (key == "id" and "type" in after):
                yield from _news(old.get(key), value, counters)
    elif isinstance(after, list):
        items = before if isinstance(before, list) else []
        if len(after) < len(items):
            yield f"<{len(after)} left>"
        start = len(items) if after[: len(items)] == items else 0
        for at in range(start, len(after)):
            yield from _news(items[at] if at < len(items) else None, after[at], counters)
    elif isinstance(after, str):
        yield from words(after) - words(before if isinstance(before, str) else "")
    elif counters or isinstance(after, bool):
        yield f"<{after}>"
