"""Of parallel branches, those that the failure says are wrong.

A check may name a branch in several ways. The most direct that names any branch is believed, so
that a figure which two branches happen to share with the message does not count beside a name.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.mentions import Term, weight_of
from recovery.values import Step
from recovery.values.text import clip, fold, leaves, quote

_CLAUSE = re.compile(r"[;,\n]|\. ")
_PRAISE = re.compile(r"(?<!not )(?<!n't )\b(?:ok|right|correct|fine|passed)\W*$")
_LIST_OF_GOOD = re.compile(r"^\W*(?:ok|right|correct|passed)\s*:[^;\n.]*", re.M)
_COUNT = re.compile(
    r"\b\d+ ?(?:/|(?:out )?of) ?(?:the )?\d+\b"
    r"|^\W*\d+ (?=wrong|bad|incorrect|invalid|failed|[a-z]+s\b(?<!\bis)(?<!\bwas)(?<!\bhas))"
)
_WORD = re.compile(r"\w[\w.-]*\w|\w")
_NUMBERED = re.compile(r"(\d+)\]?$")
_REQUIREMENT = re.compile(
    r"\b(?:expect\w*|should|must|missing|lacks?|needs?|requires?|required|instead|too \w+"
    r"|exceeds?|not (?!right|correct)\w+)\b"
)
_MOST_LABELS, _LONGEST_LABEL = 40, 300


def branch(view: DataFlow) -> Iterator[Clue]:
    if (not view.terms and view.failure.kind != "verifier") or view.failure.tool:
        return
    side_by_side: dict[tuple[int | None, int, int], list[Step]] = defaultdict(list)
    for step in view.steps:
        side_by_side[step.parent, step.turn, step.site.get("wave", -1)].append(step)
    complaint = _complaint(view.failure.message)
    for (_, turn, wave), siblings in side_by_side.items():
        if complaint and len(siblings) > 1 and (turn or wave >= 0):
            yield from _clues(view, siblings, complaint)


def _complaint(message: str) -> str:
    """The message, folded, without what it counts and what it says is right."""
    text = _COUNT.sub(" ", _LIST_OF_GOOD.sub(" ", fold(clip(message, 8000))))
    good = [clause for clause in _CLAUSE.split(text) if _PRAISE.search(clause)]
    for clause in good:
        text = text.replace(clause, " ")
    return text.strip()


def _clues(view: DataFlow, siblings: list[Step], complaint: str) -> Iterator[Clue]:
    found = next(filter(None, (_named(view, siblings, complaint, way) for way in _WAYS)), {})
    is_sure = bool(found)
    found = found or _by_position(siblings, complaint)
    members = {step.index: _members(view, step) for step in siblings} if found else {}
    branches_of = Counter(each.index for own in members.values() for each in own)
    for index, label in found.items():
        own = [each for each in members[index] if branches_of[each.index] == 1]
        reason = f"The failure names {quote(label)!r}, which belongs to its branch alone."
        for step in own or [view.trace.steps[index]]:
            yield Clue(
                step,
                shared(0.85 if is_sure and own else 0.3, 1 / max(len(own), 1)),
                "",
                reason,
                (quote(view.failure.message, label),),
                circumstantial=not _REQUIREMENT.search(complaint),
                named=is_sure and bool(own),
            )


def _members(view: DataFlow, step: Step) -> list[Step]:
    """The model steps of a branch: itself, those inside it, and those that it read."""
    return [each for each in (step, *view.within(step), *view.authors(step)) if each.model_calls]


_Way = Callable[[DataFlow, Step], Iterable[str]]


def _named(view: DataFlow, siblings: list[Step], complaint: str, way: _Way) -> dict[int, str]:
    """The branches with a label that no other has, and that the complaint holds."""
    labels = {
        step.index: {fold(each).strip() for each in islice(way(view, step), _MOST_LABELS)}
        for step in siblings
    }
    owners = Counter(label for own in labels.values() for label in own)
    found = {}
    for index, own in labels.items():
        telling = (each for each in own if owners[each] == 1 and 0 < len(each) <= _LONGEST_LABEL)
        if said := [each for each in telling if Term(each, 1).within(complaint)]:
            found[index] = max(sorted(said), key=len)
    return found


def _by_name(view: DataFlow, step: Step) -> Iterator[str]:
    """Its node, the keys that it wrote, and the texts that it alone was handed."""
    given = (each for each in leaves(step.input) if not Term(each, 1).is_number)
    names = (step.node, *_keys(view.texts(step).change), *islice(given, _MOST_LABELS))
    return (each for each in names if len(each) > 1 and (weight_of(each) or len(each) == 2))


def _by_number(view: DataFlow, step: Step) -> Iterator[str]:
    """A number that it was handed or filed its result under, or the end of its node's name."""
    ends = _NUMBERED.findall(step.node)
    given = islice(leaves(step.input), _MOST_LABELS)
    return (each for each in (*ends, *_keys(view.texts(step).change), *given) if each.isdecimal())


def _by_result(view: DataFlow, step: Step) -> Iterator[str]:
    return (each for each in leaves(view.texts(step).change) if weight_of(each))


def _by_prompt(view: DataFlow, step: Step) -> Iterator[str]:
    shown = "\n".join(view.texts(each).saw for each in _members(view, step)[:4])
    return (term.text for term in view.terms if term.within(shown))


_WAYS: tuple[_Way, ...] = (_by_name, _by_number, _by_result, _by_prompt)


def _by_position(siblings: list[Step], complaint: str) -> dict[int, str]:
    """Tasks by their place in the fan-out. Whether the check counts from 0 or from 1 is a guess."""
    said = {int(word) for word in _WORD.findall(complaint) if word.isdecimal() and len(word) < 5}
    firsts = (0,) if 0 in said else (1,) if len(siblings) in said else (0, 1)
    places = {step.index: _NUMBERED.findall(step.lane) for step in siblings}
    return {
        index: str(int(at[0]) + first)
        for index, at in places.items()
        for first in firsts
        if at and int(at[0]) + first in said
    }


def _keys(data: Any, depth: int = 3) -> Iterator[str]:
    if depth and isinstance(data, dict):
        for key, value in islice(data.items(), _MOST_LABELS):
            yield key
            yield from _keys(value, depth - 1)
