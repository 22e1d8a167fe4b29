"""Tells the wording that a check always uses from the values that one run put into it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import groupby
from typing import Any

from recovery.learning.words import COMMON
from recovery.masking import mask
from recovery.values import Trace
from recovery.values.plain import digest

GAP = "…"
_LONGEST_MESSAGE = 600
_MOST_DATA = 100_000
"""Characters of each kind of a run's data that are searched for a message's values."""
_FIELD_WORDS = 3
"""A text of at most this many words is a field's value, such as a name, and is no prose."""
_ECHO_WORDS = 3
"""This many words in a row from a reply or a tool's result are a quotation."""
_QUOTES = "'\"`"
_WORD = r"\w(?:[\w@./:+'-]*\w)?"
_TOKEN = re.compile(rf"(?<!\w)([{_QUOTES}])[^\n]{{1,200}}?\1(?!\w)|{_WORD}|\S")
_CLAUSE_END = re.compile(r"(?<=[,;:.!?])\s+")


@dataclass(frozen=True)
class Token:
    """A word, a quotation or a mark."""

    text: str
    after_space: bool
    opens_sentence: bool

    @cached_property
    def words(self) -> list[str]:
        return words_of(self.text)

    @property
    def has_figures(self) -> bool:
        """Whether it could be a number, an id, an address or a path."""
        return bool(self.words and re.search(r"[\d@/]", self.text))

    @property
    def looks_like_value(self) -> bool:
        if not self.words:
            return False
        is_name = self.text.istitle() and not self.opens_sentence and self.words[0] not in COMMON
        return self.has_figures or is_name or self.text[0] in _QUOTES


def words_of(text: str) -> list[str]:
    return re.findall(_WORD, text.casefold())


def tokens_of(text: str) -> list[Token]:
    tokens: list[Token] = []
    for found in _TOKEN.finditer(text):
        after_space = text[max(found.start() - 1, 0) : found.start()].isspace()
        tokens.append(Token(found[0], after_space, not tokens or tokens[-1].text in ".!?"))
    return tokens


class RunData:
    """The words that one attempt was given, was told by its tools, and said."""

    def __init__(self, trace: Trace, besides: Any = None) -> None:
        """`besides` is what the run had that its trace does not show, such as its labels."""
        steps = trace.steps
        results = [call.result for step in steps for call in step.tool_calls]
        calls = [call for step in steps for call in step.model_calls]
        said = [[call.reply, [each.arguments for each in call.tool_requests]] for call in calls]
        given = _texts([besides, trace.inputs, [step.input for step in steps[:1]]])
        told = _texts(results)
        written = _texts([said, [step.output for step in steps]])
        self.task = digest(trace.inputs)
        self.words = {word for text in (*given, *told, *written) for word in words_of(text)}
        fields = (words for text in (*given, *told) if len(words := words_of(text)) <= _FIELD_WORDS)
        self.fields = {word for words in fields for word in words} - COMMON
        self._quotable = " | ".join(" ".join(words_of(text)) for text in (*told, *_texts(said)))

    def has(self, token: Token) -> bool:
        return bool(token.words) and self.words.issuperset(token.words)

    def has_phrase(self, words: Sequence[str]) -> bool:
        return f" {' '.join(words)} " in f" {self._quotable} "


def _texts(data: Any) -> list[str]:
    texts, room = [], _MOST_DATA
    for text in dict.fromkeys(_leaves(data)):
        if room > 0:
            texts.append(text[:room])
        room -= len(text)
    return texts


def _leaves(data: Any) -> Iterator[str]:
    """Keys and roles are left out: they come from the workflow's code."""
    if isinstance(data, dict):
        data = [value for key, value in data.items() if key not in ("role", "type")]
    if isinstance(data, list | tuple):
        for item in data:
            yield from _leaves(item)
    elif data is not None and not isinstance(data, bool):
        yield str(data)


class Message:
    """A failure's message, beside the data of the attempt that failed."""

    def __init__(self, text: str, data: RunData) -> None:
        text = mask(text[: 10 * _LONGEST_MESSAGE])[:_LONGEST_MESSAGE]
        text = re.sub(r"(?<=[^\s,;:.!?])[ \t\r]*\n", "; ", text.strip())
        self.text = "".join(char if char.isprintable() else " " for char in text)
        self.data = data
        self.tokens = tokens_of(self.text)

    @cached_property
    def from_data(self) -> set[int]:
        """The positions of the tokens that the attempt's own data accounts for."""
        data, found = self.data, set()
        worded = [(at, token) for at, token in enumerate(self.tokens) if token.words]
        for start, (at, token) in enumerate(worded):
            if data.has(token) and (token.looks_like_value or data.fields.issuperset(token.words)):
                found.add(at)
            row = worded[start : start + _ECHO_WORDS]
            phrase = [word for _, each in row for word in each.words]
            if len(phrase) >= _ECHO_WORDS and data.has_phrase(phrase):
                found.update(position for position, _ in row)
        return found

    @cached_property
    def wording(self) -> list[str]:
        """Its words, less those that may be values."""
        return [
            token.words[0]
            for at, token in enumerate(self.tokens)
            if token.words and not token.looks_like_value and at not in self.from_data
        ]


def in_common(messages: Sequence[Message]) -> str:
    """What all these messages say, with a gap for each value. Empty if that tells nothing.

    A token that they share is still a value if the data of every run accounts for it, as with one
    customer's id. A figure is taken for the check's own only if it stays when the task changes.
    """
    first = messages[0]
    texts = [token.text for token in first.tokens]
    shared, values = set(range(len(texts))), set(first.from_data)
    for other in messages[1:]:
        matcher = SequenceMatcher(None, texts, [each.text for each in other.tokens], autojunk=False)
        pairs = {a + k: b + k for a, b, size in matcher.get_matching_blocks() for k in range(size)}
        shared &= pairs.keys()
        values = {at for at in values if pairs.get(at) in other.from_data}
    if len({each.data.task for each in messages}) == 1:
        values |= {at for at, token in enumerate(first.tokens) if token.has_figures}
    return _telling_clauses(_with_gaps(first.tokens, shared - values))


def _with_gaps(tokens: Sequence[Token], kept: set[int]) -> str:
    parts = []
    for is_kept, positions in groupby(range(len(tokens)), kept.__contains__):
        row = [tokens[at] for at in positions]
        shown = [(each, each.text) for each in row] if is_kept else [(row[0], GAP)]
        parts += [" " * token.after_space + text for token, text in shown]
    return re.sub(rf"{GAP}(?:\W*{GAP})+", GAP, "".join(parts))


def _telling_clauses(text: str) -> str:
    """`got …` only distracts, and `expected …, got …` says nothing."""

    def tells(clause: str) -> bool:
        return not COMMON.issuperset(words_of(clause))

    clauses = [each for each in _CLAUSE_END.split(text) if GAP not in each or tells(each)]
    return " ".join(clauses).strip(",;: ") if any(map(tells, clauses)) else ""


def values_in(text: str, messages: Iterable[Message], general: str) -> list[str]:
    """The values of single runs that `text` repeats. `general` is what their messages share."""
    allowed = set(words_of(general))
    known: set[str] = set()
    values: set[str] = set()
    for message in messages:
        known |= message.data.words | set(words_of(message.text))
        values |= message.data.fields
        named = (token for token in message.tokens if token.looks_like_value)
        values.update(token.words[0] for token in named if len(token.words) == 1)
    found = (
        token.text
        for token in tokens_of(text)
        if token.words and not allowed.issuperset(token.words)
        if values.issuperset(token.words)
        or (token.looks_like_value and known.issuperset(token.words))
    )
    return list(dict.fromkeys(found))
