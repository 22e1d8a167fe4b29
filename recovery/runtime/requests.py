"""A call that asks to run, and how it compares with the calls in the ledger."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from recovery.runtime.effect_spec import EffectSpec
from recovery.store.journal import Entry
from recovery.values import ModelCall, Step
from recovery.values.plain import digest

_QUANTITY_OR_TEXT = re.compile(
    r"(?<![a-z])(?:amount|total|price|cents|cost|sum|value|quantity|qty|count|text|body|message"
    r"|content|memo|note|title|subject|summary|description|reason|comment)",
    re.I,
)
_MADE_UP_FOR_THE_CALL = re.compile(r"idempoten|nonce|(?:request|call|correlation)_?id", re.I)


@dataclass(frozen=True)
class Request:
    """A call of a tool, or the first act of a node, before it is let through."""

    kind: str
    name: str
    key: str
    """The fingerprint of what identifies the call: its `key`, or else all its arguments."""
    arguments: Any
    spec: EffectSpec
    step: Step
    check_may_go_on: Callable[[], None]
    owner: str | None = None
    """For a method, the fingerprint of its object."""
    guided: bool = False
    """A repair changes the model calls that are made inside it."""
    replayable: bool = True
    """False where the call is not ours to make, so that no recorded result can stand for it."""
    reply: ModelCall | None = None
    """The reply that asks for it, if that is not on the trace yet."""

    @cached_property
    def fingerprint(self) -> str:
        """What a person's decision is about: this very call."""
        return digest([self.key, self.arguments]) if self.spec.key else self.key

    def is_named_by(self, decision: object) -> bool:
        return decision is not None and decision in (self.fingerprint, self.key)

    def is_same_call(self, entry: Entry) -> bool:
        if entry.key == self.key:
            return True
        # The stored fingerprint knows nothing of `ignore`, nor of a `key` that was added since.
        if self.spec.key:
            return set(self.spec.key).isdisjoint(self._unequal(entry))
        same_owner = entry.detail.get("owner") == self.owner
        return bool(self.spec.ignore) and same_owner and not self.differences(entry)

    def differences(self, entry: Entry) -> list[str]:
        """The arguments that matter and are not those of `entry`."""
        # A node is given the whole state, and does the same if the part that it reads is the same.
        read = self.step.reads if self.kind == "node" else None
        return [
            name
            for name in self._unequal(entry)
            if name not in self.spec.ignore and (read is None or name in read)
        ]

    def _unequal(self, entry: Entry) -> list[str]:
        old, new = _by_name(entry.arguments), _by_name(self.arguments)
        return [name for name in {**old, **new} if digest(old.get(name)) != digest(new.get(name))]

    def may_repeat(self, entry: Entry) -> bool:
        """False only if this call is plainly about something else than `entry` was.

        With no `key` to say so, that takes another subject: by convention the first argument,
        if it is an id or an address and not a quantity or a text that a model could reword.
        """
        if self.spec.key:
            return self.is_same_call(entry)
        if entry.detail.get("own"):
            return bool(entry.detail["lane"] == self.step.lane)
        name, subject = next(iter(_by_name(entry.arguments).items()), ("", None))
        now = _by_name(self.arguments).get(name)
        is_text = _QUANTITY_OR_TEXT.search(name) and not name.lower().endswith("id")
        if is_text or _MADE_UP_FOR_THE_CALL.search(name):
            return True
        return not (_is_id(subject) and _is_id(now)) or _bare(subject) == _bare(now)


def _by_name(arguments: Any) -> dict[str, Any]:
    return arguments if isinstance(arguments, dict) else {"": arguments}


def _is_id(value: object) -> bool:
    return type(value) is int or (isinstance(value, str) and len(value.split()) == 1)


def _bare(identifier: object) -> str:
    """`#ORD-1` and `ord1` are one id."""
    return re.sub(r"[\W_]", "", str(identifier)).casefold()
