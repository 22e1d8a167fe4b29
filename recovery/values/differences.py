"""Where two texts, or the arguments of two calls, differ."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, takewhile
from typing import Any, NamedTuple

from recovery.masking import mask_data

Marked = list[tuple[bool, str]]
"""A text in pieces, each with whether it differs from the other side."""

# An amount, a date or an address is one word, so that it is shown whole.
_WORD = re.compile(r"\w{1,40}(?:[.,:@/-]\w{1,40}){0,8}|\s+|.", re.DOTALL)
_SENTENCE = re.compile(r".*?(?:[.!?,]\s|\n|。|$)", re.DOTALL)
# Matching takes time in the square of this.
_MOST_PIECES = 1500
_LEAST_ALIKE = 0.4
_LEFT_OUT = object()


class Difference(NamedTuple):
    """One argument that two calls disagree on."""

    path: str
    """Such as `items[2].price`. Empty for the arguments as a whole."""
    before: Marked
    after: Marked


def marked(before: str, after: str) -> tuple[Marked, Marked]:
    pairs = list(_aligned(_WORD.findall(before), _WORD.findall(after)))
    shared = sum(len(old) for old, new in pairs if old == new)
    # Marking the few words that two unlike texts share only makes them harder to read.
    if 2 * shared < _LEAST_ALIKE * (len(before) + len(after)):
        pairs = [(before, after)]
    runs = [(differs, [*same]) for differs, same in groupby(pairs, lambda p: p[0] != p[1])]
    return (
        [(differs, "".join(old for old, _ in same)) for differs, same in runs],
        [(differs, "".join(new for _, new in same)) for differs, same in runs],
    )


def _aligned(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    """Stretches of two lists of words, side by side. Long texts are matched by sentence first."""
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    yield ("".join(old[:head]),) * 2
    before, after = old[head : len(old) - tail], new[head : len(new) - tail]
    if max(len(before), len(after)) <= _MOST_PIECES:
        yield from _matched(before, after)
    else:
        sentences = [_SENTENCE.findall("".join(words)) for words in (before, after)]
        for was, now in _matched(*sentences):
            same = [(was, now)]
            yield from same if was == now else _matched(_WORD.findall(was), _WORD.findall(now))
    yield ("".join(old[len(old) - tail :]),) * 2


def _shared_start(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new)))


def _matched(old: Sequence[str], new: Sequence[str]) -> list[tuple[str, str]]:
    if max(len(old), len(new)) > _MOST_PIECES:
        return [("".join(old), "".join(new))]
    codes = SequenceMatcher(str.isspace, old, new, autojunk=False).get_opcodes()
    return [("".join(old[a:b]), "".join(new[c:d])) for _, a, b, c, d in codes]


def in_context(text: Marked, *, context: int, longest: int, most: int) -> Marked:
    """The first `most` changes, of `longest` characters at most, with `context` around each."""
    changes = [at for at, (differs, _) in enumerate(text) if differs]
    end = changes[most] if len(changes) > most else len(text)
    shown: Marked = []
    for at, (differs, piece) in enumerate(text[:end]):
        first, last = (longest // 2,) * 2 if differs else (context * (at > 0), context)
        last *= differs or at < end - 1
        if len(piece) > first + last + 1:
            # Each cut moves to a space, if there is one.
            start, rest = piece[:first], piece[len(piece) - last :]
            piece = f"{start.rpartition(' ')[0] or start}…{rest.partition(' ')[2] or rest}"
        shown.append((differs, piece))
    if more := len(changes[most:]):
        shown.append((False, f" (and {more:,} more changes)"))
    return shown


def differences(before: Any, after: Any) -> list[Difference]:
    """Of two calls' arguments, as JSON data. Secrets are masked first, so none is shown in part."""
    return list(_differences("", mask_data(before), mask_data(after)))


def _differences(path: str, old: Any, new: Any) -> Iterator[Difference]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            inner = f"{path}.{key}" if path else str(key)
            yield from _differences(inner, old.get(key, _LEFT_OUT), new.get(key, _LEFT_OUT))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(f"{path}[{index}]", *pair)
    elif (was := _text(old)) != (now := _text(new)):
        yield Difference(path, *marked(was, now))


def _text(value: Any) -> str:
    """As JSON, in which a changed type or line break shows."""
    return (
        "(left out)" if value is _LEFT_OUT else json.dumps(value, ensure_ascii=False, default=str)
    )
