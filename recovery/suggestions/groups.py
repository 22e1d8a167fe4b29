"""Finds the mistakes that recur."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from recovery.suggestions.mistakes import Mistake, Start

FEWEST_RUNS = 3
"""With fewer, no trial could tell guidance from luck."""
_ALIKE = 0.6
"""The share of their words that two messages of one kind have in common."""
_MOST_OF = 0.8

Kind = list[Mistake]
"""The same mistake in several runs."""


@dataclass(frozen=True)
class Group:
    """The recurring mistakes of one node that come in the same runs."""

    node: str
    kinds: list[Kind]

    @property
    def starts(self) -> list[Start]:
        """One for each run, at its first attempt with such a mistake."""
        earliest: dict[str, Start] = {}
        for start in (mistake.start for kind in self.kinds for mistake in kind):
            if start.attempt < earliest.setdefault(start.run_id, start).attempt:
                earliest[start.run_id] = start
        return list(earliest.values())


def recurring(mistakes: Iterable[Mistake]) -> list[Group]:
    """The groups of which a repair has mended at least one run, the most frequent first."""
    by_source = defaultdict(list)
    for mistake in mistakes:
        by_source[mistake.node, mistake.source].append(mistake)
    kinds = [kind for same in by_source.values() for kind in _kinds(same)]
    groups: list[Group] = []
    for kind in sorted(kinds, key=len, reverse=True):
        if not any(mistake.was_mended for mistake in kind):
            continue
        if group := next((each for each in groups if _come_together(each, kind)), None):
            group.kinds.append(kind)
        else:
            groups.append(Group(kind[0].node, [kind]))
    return groups


def _come_together(group: Group, kind: Kind) -> bool:
    """Guidance against only one of two such mistakes would make no run pass."""
    shared = _runs(kind) & {start.run_id for start in group.starts}
    return group.node == kind[0].node and 2 * len(shared) >= len(_runs(kind))


def _runs(mistakes: Iterable[Mistake]) -> set[str]:
    return {mistake.start.run_id for mistake in mistakes}


def _recurs(mistakes: Iterable[Mistake]) -> bool:
    return len(_runs(mistakes)) >= FEWEST_RUNS


def _kinds(mistakes: Sequence[Mistake]) -> Iterator[Kind]:
    """Messages that resemble no others, as a grading model's, are one kind together."""
    clusters: list[Kind] = []
    for mistake in mistakes:
        if cluster := next((each for each in clusters if _are_alike(each[0], mistake)), None):
            cluster.append(mistake)
        else:
            clusters.append([mistake])
    for cluster in filter(_recurs, clusters):
        yield from _split(cluster)
    if _recurs(rest := [mistake for each in clusters if not _recurs(each) for mistake in each]):
        yield rest


def _are_alike(one: Mistake, other: Mistake) -> bool:
    return SequenceMatcher(None, one.message.wording, other.message.wording).ratio() >= _ALIKE


def _split(cluster: Kind) -> list[Kind]:
    """`the date is missing` and `the total is missing` differ in a word that is no run's value."""
    messages = [mistake.message for mistake in cluster]

    def follows_data(word: str) -> bool:
        saying = (each for each in messages if word in each.wording)
        is_everywhere = all(word in each.data.words for each in messages)
        return all(word in each.data.words for each in saying) and not is_everywhere

    values = set(filter(follows_data, {word for each in messages for word in each.wording}))
    by_wording = defaultdict(list)
    for mistake in cluster:
        by_wording[frozenset(mistake.message.wording) - values].append(mistake)
    parts = list(filter(_recurs, by_wording.values()))
    return parts if sum(map(len, parts)) >= _MOST_OF * len(cluster) else [cluster]
