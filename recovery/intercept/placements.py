"""Puts guidance into a conversation, at a place where it stays in the calls that follow.

A provider's prompt cache matches an exact prefix, and Anthropic refuses a thinking block once
anything before it has changed.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, Literal, NamedTuple
from weakref import WeakKeyDictionary

from recovery.intercept.edits import extend
from recovery.intercept.pairing import ANTHROPIC, Dialect
from recovery.intercept.prompts import role
from recovery.values import Message

Spot = Literal["end", "user_or_system", "system"]
"""Where guidance may go. `user_or_system` is the end only if a user's message is there."""


class Placement(NamedTuple):
    """Guidance, and how many messages the conversation had when it was given."""

    length: int
    text: str


_given: WeakKeyDictionary[object, list[tuple[list[Message], str]]] = WeakKeyDictionary()
"""For each run, the prompts at whose end guidance was put."""
_lock = threading.Lock()


def place(run: object, prompt: list[Message], guidance: str | None) -> list[Placement]:
    """The guidance in the conversation that `prompt` continues, oldest first.

    `guidance` joins it at the end, unless it is there already.
    """
    if guidance is None and run not in _given:
        return []
    with _lock:
        # The same prompt is sent again after a rewind, which discards what it was given before.
        given = _given[run] = [each for each in _given.get(run, ()) if each[0] != prompt]
        found = [Placement(len(old), text) for old, text in given if prompt[: len(old)] == old]
        if guidance and all(placement.text != guidance for placement in found):
            given.append((prompt, guidance))
            found.append(Placement(len(prompt), guidance))
    return sorted(found)


def guide(
    messages: Sequence[Any], placements: Sequence[Placement], dialect: Dialect, spot: Spot
) -> list[Any]:
    """A copy of the messages with the guidance in it."""
    guided = list(messages)
    for_system: list[str] = []
    # Going backwards, an added message moves no position that is still needed.
    for length, text in reversed(placements):
        last = _last_heard(messages[:length], spot)
        if last is None:
            for_system.insert(0, text)
        # Anthropic's tool results are blocks of a user's message, which text may follow.
        elif role(messages[last]) == "user" or dialect is ANTHROPIC:
            guided[last] = extend(guided[last], text)
        else:
            # Inside the result it would be a tool's data, which models are trained not to obey.
            guided.insert(last + 1, dialect.user(text))
    if not for_system:
        return guided
    if guided and role(guided[0]) == "system":
        return [extend(guided[0], "\n\n".join(for_system)), *guided[1:]]
    return [dialect.system("\n\n".join(for_system)), *guided]


def instruct(messages: Sequence[Any], text: str, dialect: Dialect) -> list[Any]:
    """A copy of the messages with standing guidance where every later turn will have it too.

    That is the end of the system prompt, or else of the first user message: some models refuse a
    system message, and others drop their default one for it.
    """
    roles = [role(message) for message in messages]
    leading = len(list(takewhile("system".__eq__, roles)))
    if not leading and "user" not in roles:
        return [*messages, dialect.user(text)]
    at = leading - 1 if leading else roles.index("user")
    return [*messages[:at], extend(messages[at], text), *messages[at + 1 :]]


def _last_heard(messages: Sequence[Any], spot: Spot) -> int | None:
    """The message that guidance follows. The model's own words stay last: they may be a prefill."""
    if spot == "end":
        backwards = reversed(range(len(messages)))
        return next((at for at in backwards if role(messages[at]) in ("user", "tool")), None)
    follows_user = spot == "user_or_system" and messages and role(messages[-1]) == "user"
    return len(messages) - 1 if follows_user else None
