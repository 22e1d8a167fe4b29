"""Finds a reply that degenerates into saying the same thing over and over."""

from __future__ import annotations

import re
from collections.abc import Iterator

from recovery.detect.built_in import BuiltIn
from recovery.detect.replies import texts_in, unmended
from recovery.values import Failure, ModelCall, Trace

_LEAST_LENGTH = 150
_PROBE = 24
_TIMES_IF_CUT_OFF, _TIMES_OF_A_SENTENCE, _TIMES_OF_A_WORD = 5, 15, 60
_ASKED_FOR = re.compile(r"\b(?:\d+|twenty|thirty|fifty|hundred|thousand) (?:times|copies)\b", re.I)
_ADVICE = (
    "Your reply degenerated into repetition: it repeated the same words over and over. "
    "Do not repeat yourself. Say each thing once, and then stop."
)


def repeated_passage(call: ModelCall) -> str | None:
    """The passage whose repeats, one after another, make up half of the reply or end it."""
    text = call.reply.strip()
    if len(text) < _LEAST_LENGTH:
        return None
    end = len(text) if call.cut_off else len(text) * 3 // 4
    # The distance to the probe's previous occurrence is the period, if there is one.
    before = text.rfind(text[end - _PROBE : end], 0, end - 1)
    if before < 0:
        return None
    passage = text[before + _PROBE : end]
    times = _least_times(passage, text, cut_off=call.cut_off)
    if times is None or len(passage) * times > len(text):
        return None
    length = _LEAST_LENGTH if call.cut_off else max(_LEAST_LENGTH, len(text) // 2)
    if passage * max(times, length // len(passage)) not in text:
        return None
    given = texts_in(call.prompt[-4:])
    return (
        None if any(passage * 3 in each or _ASKED_FOR.search(each) for each in given) else passage
    )


def _least_times(passage: str, text: str, *, cut_off: bool) -> int | None:
    """Data, rules and lists of labels repeat by right, so a reply that ended by itself may."""
    if cut_off:
        return _TIMES_IF_CUT_OFF
    if text[0] in "[{" or "```" in text or "|" in passage or not any(map(str.isalpha, passage)):
        return None
    if len(passage.split()) > 2:
        return _TIMES_OF_A_SENTENCE
    return None if "\n" in passage or "," in passage else _TIMES_OF_A_WORD


def _find(trace: Trace) -> Iterator[Failure]:
    for reply in unmended(trace, repeated_passage):
        passage = (repeated_passage(reply.call) or "").strip()[:60]
        ending = " until it was cut off" if reply.call.cut_off else ""
        message = f"The reply of {reply.agent} repeats {passage!r} over and over{ending}."
        limit = " It was cut off at the token limit." if reply.call.cut_off else ""
        yield reply.failure("repetition", message, _ADVICE + limit)


DETECTOR = BuiltIn("repetition", "repair", "A reply that repeats itself over and over.", _find)
