"""Finds the rules and globs that an earlier one hides, without comparing every pair.

A set of positions is an integer with one bit for each.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from recovery.policy.actions.stop import BEYOND_REPAIR
from recovery.policy.model import Rule, is_glob, matches

MAX_PAIRS = 10_000_000
"""The most globs times names of one key that are compared. Past it, globs count as plain names."""

_KEYS = ("category", "kind", "agent", "node", "tool", "error")
# These errors pass over rules that do not name them.
_MUST_BE_NAMED = frozenset(BEYOND_REPAIR)


def hidden_rules(rules: Sequence[Rule]) -> Iterator[tuple[int, int]]:
    """The position of each rule that can never match, and of the first rule that hides it."""
    indexes = {key: _Index([getattr(rule.when, key) for rule in rules]) for key in _KEYS}
    no_stricter: dict[float, int] = {}
    positions = 0
    for at, rule in sorted(enumerate(rules), key=lambda pair: pair[1].when.min_confidence):
        positions = no_stricter[rule.when.min_confidence] = positions | 1 << at
    for at, rule in enumerate(rules):
        hiders = no_stricter[rule.when.min_confidence] & ((1 << at) - 1)
        for key, index in indexes.items():
            hiders &= index.covering(getattr(rule.when, key))
        for error in _MUST_BE_NAMED.intersection(rule.when.error):
            hiders &= indexes["error"].naming[error]
        if hiders:
            yield at, _first(hiders)


def hidden_globs(globs: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The position of each glob that an earlier one includes, and of the first such one."""
    index = _Index([(glob,) for glob in globs])
    for at, glob in enumerate(globs):
        if hiders := index.covering((glob,)) & ((1 << at) - 1):
            yield at, _first(hiders)


class _Index:
    """For each name or glob in some lists of them, the lists that match all that it matches."""

    def __init__(self, lists: Sequence[Sequence[str]]) -> None:
        self.naming: dict[str, int] = defaultdict(int)
        self._unrestricted = sum(1 << at for at, names in enumerate(lists) if not names)
        for at, names in enumerate(lists):
            for name in names:
                self.naming[name] |= 1 << at
        self._including = dict(self.naming)
        globs = [name for name in self.naming if is_glob(name)]
        for glob in globs if len(globs) * len(self.naming) <= MAX_PAIRS else ():
            # Most names lack the glob's longest plain part, which is quick to see.
            part = max(re.split(r"[*?]", glob.partition("[")[0]), key=len)
            for name in [name for name in self.naming if part in name]:
                if _includes(glob, name):
                    self._including[name] |= self.naming[glob]

    def covering(self, names: Sequence[str]) -> int:
        """An empty list matches anything, so only another empty one covers it."""
        positions = -1 if names else 0
        for name in names:
            positions &= self._including[name]
        return positions | self._unrestricted


def _includes(pattern: str, other: str) -> bool:
    # Only a star can stand for another glob's wildcards.
    if ("?" in pattern or "[" in pattern) and is_glob(other):
        return pattern == other
    return matches(pattern, other)


def _first(positions: int) -> int:
    return (positions & -positions).bit_length() - 1
