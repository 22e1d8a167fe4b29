"""Tells a run's own messages from those that other code has added to a shared object meanwhile."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from recovery.values import Run
from recovery.values.plain import plain

_TEXT_KEYS = ("content", "text", "output", "parts")
_TELLING = 12
"""A text of this many characters counts even as a part of a longer one."""


class RunTexts:
    """What a run was given, has sent to its models, and has heard from them."""

    def __init__(self, run: Run) -> None:
        self._traces = [attempt.trace for attempt in run.attempts]

    @cached_property
    def _texts(self) -> set[str]:
        calls = [call for trace in self._traces for s in trace.steps for call in s.model_calls]
        # The prompts of a conversation share their messages.
        sent = {id(message): message for call in calls for message in call.prompt}
        given = self._traces[0].inputs
        inputs = list(given.values()) if isinstance(given, dict) else given
        return set(_texts_in([inputs, *sent.values(), *(call.reply for call in calls)]))

    def has(self, messages: Iterable[Any]) -> bool:
        """Whether at least half of their texts are the run's. Code may reword what it keeps."""
        known = [self._is_known(text) for text in _texts_in([*map(plain, messages)])]
        return any(known) and 2 * sum(known) >= len(known)

    def _is_known(self, text: str) -> bool:
        if text in self._texts:
            return True
        return len(text) >= _TELLING and any(text in whole for whole in self._texts)


def _texts_in(value: Any) -> Iterator[str]:
    """Without system prompts, which every user's conversation has alike."""
    if isinstance(value, str) and value.strip():
        yield value.strip()
    elif isinstance(value, list):
        for each in value:
            yield from _texts_in(each)
    elif isinstance(value, dict):
        kind = str(value.get("role") or value.get("part_kind"))
        if not kind.startswith(("system", "developer")):
            yield from _texts_in([value.get(key) for key in _TEXT_KEYS])
