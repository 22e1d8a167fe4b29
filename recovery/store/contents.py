"""A run's large states and prompts, each stored as a delta against an earlier one.

Rows are only ever added, so a base stays valid however often the steps are written again.

A run grows only by what is new at each step, even when up to 32 agents each send their own
whole history on every call. What different runs share is up to `pieces`.
"""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from recovery.store.deltas import SMALL, Comparison, apply, weigh
from recovery.store.encoding import json_cell, to_json

Kind = Literal["input", "output", "prompt"]
Cells = tuple[str | None, int | None]
"""A small value's JSON, or a large value's id."""

# Up to this many histories of one kind can be interleaved, and each still finds its own base.
_MAX_BASES = 32
_RETRY_SEARCH_EVERY = 7


class Content(NamedTuple):
    """A row of `contents`: a value's JSON, or its delta from the row `base_id`."""

    id: int
    kind: Kind
    base_id: int | None
    data: str


@dataclass(slots=True)
class _Base:
    """A stored value that later ones may be described against, and the node that it came from."""

    id: int
    value: Any
    source: str


class _Choice(NamedTuple):
    """How to store a value: against which base, and whether it takes that base's place."""

    base: _Base | None
    data: str
    """Empty if the value is the base's."""
    supersedes: bool


def rebuild(rows: Iterable[Content]) -> dict[int, Any]:
    """Every value by id, from rows in the order of their ids."""
    values: dict[int, Any] = {}
    for id_, _, base_id, data in rows:
        parsed = json.loads(data)
        values[id_] = parsed if base_id is None else apply(values[base_id], parsed)
    return values


class Contents:
    """Chooses bases for one run. Values that it was given must not be mutated afterwards."""

    def __init__(self, stored: list[Content]) -> None:
        self._new: list[Content] = []
        self._last_id = stored[-1].id if stored else 0
        self._bases: dict[Kind, list[_Base]] = defaultdict(list)
        self._fruitless: Counter[tuple[Kind, str]] = Counter()
        # Without this, a run that pauses at every turn would store its history at every turn.
        values, built_on = rebuild(stored), {row.base_id for row in stored}
        for row in stored:
            if row.id not in built_on:
                self._remember(row.kind, _Base(row.id, values[row.id], ""))

    def add(self, kind: Kind, value: Any, source: str) -> Cells:
        """Store `value`. Values from one `source`, such as a node, tend to be alike."""
        if weigh(value) <= SMALL:
            return json_cell(value), None
        base, data, supersedes = self._choose(kind, value, source)
        if base and supersedes:
            self._bases[kind] = [other for other in self._bases[kind] if other is not base]
        if base and not data:
            id_ = base.id
        else:
            id_ = self._last_id = self._last_id + 1
            self._new.append(Content(id_, kind, base.id if base else None, data))
        self._remember(kind, _Base(id_, value, source))
        return None, id_

    def take_new(self) -> list[Content]:
        """The rows that `add` has made since the last call."""
        new, self._new = self._new, []
        return new

    def _remember(self, kind: Kind, base: _Base) -> None:
        self._bases[kind] = [base, *self._bases[kind][: _MAX_BASES - 1]]

    def _choose(self, kind: Kind, value: Any, source: str) -> _Choice:
        bases = sorted(self._bases[kind], key=lambda base: base.source != source)
        best = first = _against(bases[0] if bases else None, value)
        if len(best.data) <= SMALL or len(bases) < 2:
            return best
        # The search for a better base is rare for a source where it has seldom found one.
        fruitless = self._fruitless[kind, source]
        if fruitless < _MAX_BASES or fruitless % _RETRY_SEARCH_EVERY == 0:
            for base in bases[1:]:
                best = min(best, _against(base, value), key=lambda choice: len(choice.data))
                if len(best.data) <= SMALL:
                    break
        helped = len(best.data) < len(first.data) - SMALL
        self._fruitless[kind, source] = 0 if helped else fruitless + 1
        return best


def _against(base: _Base | None, value: Any) -> _Choice:
    if base is not None:
        try:
            comparison = Comparison(base.value, value)
        except Exception:  # Not JSON data, and it refuses to be compared.
            return _against(None, value)
        if comparison.delta is None:
            return _Choice(base, "", True)
        if "is" not in comparison.delta:
            return _Choice(base, to_json(comparison.delta), comparison.dropped <= SMALL)
    return _Choice(None, to_json(value), False)
