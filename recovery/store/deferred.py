"""A run's large values, each rebuilt only when it is asked for.

All the states of a long conversation together take memory in the square of its length.
"""

from __future__ import annotations

import json
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from recovery.store.contents import Content
from recovery.store.deltas import apply

# This covers the latest input, output and prompt of each history that `Contents` keeps apart.
_MOST_CACHED = 128


@dataclass(frozen=True, slots=True)
class Deferred:
    """Stands for a step's input or output, or a call's prompt, until `resolved` reads it."""

    read: Callable[[], Any]


def defer(rows: Iterable[Content]) -> dict[int, Any]:
    """A `Deferred` for each id. Reading them in about their order applies each delta once."""
    by_id = {row.id: row for row in rows}
    cached: OrderedDict[int, Any] = OrderedDict()

    def read(wanted: int) -> Any:
        chain: list[Content] = []
        at: int | None = wanted
        while at is not None and at not in cached:
            chain.append(by_id[at])
            at = chain[-1].base_id
        value = None if at is None else cached[at]
        for row in reversed(chain):
            parsed = json.loads(row.data)
            value = parsed if row.base_id is None else apply(value, parsed)
        cached[wanted] = value
        cached.move_to_end(wanted)
        if len(cached) > _MOST_CACHED:
            cached.popitem(last=False)
        return value

    return {id_: Deferred(partial(read, id_)) for id_ in by_id}


def resolved(value: Any) -> Any:
    return value.read() if isinstance(value, Deferred) else value
