"""Turns one run's channel values into what its checkpoints store, and back."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langgraph.checkpoint.serde.base import SerializerProtocol

from recovery.engines.langgraph.packing import (
    ABSENT,
    is_packed,
    needs_packing,
    pack,
    pack_each,
    tagged,
    unpack,
)
from recovery.engines.langgraph.state import without_keys
from recovery.runtime.snapshots import shared_prefix
from recovery.values.classes import loaded_class
from recovery.values.plain import fingerprint

_RECHECKED = 3
"""A conversation's last messages are checked again at each step, to see edits in place."""


@dataclass
class _Live:
    """An object that no checkpoint can hold, which the run keeps in memory."""

    value: Any
    fingerprint: str | None
    """How it looked when it entered the state, if a repair may be handed it."""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    in_use: bool = True


@dataclass
class Findings:
    """What packing or unpacking one channel's value met with."""

    new: bool = False
    """A live object entered the state."""
    refused: str | None = None
    """The type of a live object that the serializer cannot store in any form."""
    gone: str | None = None
    """The type of a live object that is no longer in memory."""
    changed: str | None = None
    """The type of a live object that has been changed in place."""
    classes_gone: list[str] = field(default_factory=list)


class StateCodec:
    """Packs values, and holds the run's live objects and classes, which are stored by reference."""

    def __init__(self, serde: Callable[[], SerializerProtocol]) -> None:
        self._serde = serde
        self._lock = threading.RLock()
        self._findings = Findings()
        self._live: dict[str, _Live] = {}
        self._live_by_id: dict[int, _Live] = {}
        self._classes: dict[tuple[str, ...], type] = {}
        self._class_names: dict[type, list[str]] = {}
        self._kept_by_serde: set[type] = set()
        self._checked_messages: dict[str, list[Any]] = {}
        self._from_node = False
        self._node_wrote_live = False
        self._repairs_start_earlier = False

    # Whole values

    def encode(
        self, value: Any, channel: str | None = None, *, from_node: bool = False
    ) -> tuple[Any, Findings | None]:
        """`channel` names a value that is likely to extend the last one of that name."""
        if not self._needs_packing(value, channel):
            return value, None
        with self._lock:
            self._findings, self._from_node = Findings(), from_node
            packed = pack_each(value, self) if type(value) is list else self._each_part(value, pack)
            return packed, self._findings

    def encode_input(self, value: Any, untracked: Collection[str]) -> tuple[Any, Findings | None]:
        """LangGraph checkpoints a graph's whole input, untracked keys and all."""
        rest = without_keys(value, untracked)
        if rest is value:
            return self.encode(value)
        packed, findings = self.encode(rest)
        with self._lock:
            return tagged(
                "reference", self._keep(value, private=True).token, "", [packed]
            ), findings

    def decode(self, value: Any) -> tuple[Any, Findings | None]:
        inner = value.value if _is_snapshot(value) else value
        if not (any(map(is_packed, inner)) if type(inner) is list else is_packed(inner)):
            return value, None
        with self._lock:
            self._findings = Findings()
            return self._each_part(value, unpack), self._findings

    def _each_part(self, value: Any, convert: Callable[[Any, StateCodec], Any]) -> Any:
        """Lists and a delta channel's snapshots keep their outer form, which savers look for."""
        if _is_snapshot(value):
            return value._replace(value=self._each_part(value.value, convert))
        if type(value) is list:
            return [convert(item, self) for item in value]
        return convert(value, self)

    def _needs_packing(self, value: Any, channel: str | None) -> bool:
        if not (channel and type(value) is list and value and isinstance(value[0], BaseMessage)):
            return needs_packing(value)
        same = shared_prefix(value, self._checked_messages.get(channel, []))
        if needs_packing(value[max(0, same - _RECHECKED) :]):
            return True
        self._checked_messages[channel] = value[:]
        return False

    def superstep_ended(self) -> None:
        """Let go of the live objects that have left the state and that no repair will need.

        A repair starts no later than the first node that wrote one, and so makes the rest anew.
        """
        if not self._live:
            return
        with self._lock:
            for live in [*self._live.values()]:
                if live.fingerprint is None and not live.in_use:
                    del self._live[live.token], self._live_by_id[id(live.value)]
                live.in_use = False
            self._repairs_start_earlier = self._node_wrote_live

    def attempt_began(self) -> None:
        self._node_wrote_live = self._repairs_start_earlier = False

    # What has no packed form

    def pack_other(self, value: Any) -> Any:
        kind = type(value)
        if kind in self._kept_by_serde:
            return value
        is_kept, stand_in = False, []
        # A model or a tool is a client, and its fields may hold credentials.
        if not isinstance(value, Runnable):
            with suppress(Exception):
                is_kept, stand_in = type(through(self._serde(), value)) is kind, [value]
        if not stand_in:
            self._findings.refused = kind.__name__
        if is_kept and kind not in (list, dict):
            self._kept_by_serde.add(kind)
            return value
        self._findings.new |= id(value) not in self._live_by_id
        self._node_wrote_live |= self._from_node
        return tagged("reference", self._keep(value).token, kind.__name__, stand_in)

    def pack_private(self, value: Any) -> Any:
        if value is None or type(value) is bool:
            return value
        return tagged("reference", self._keep(value, private=True).token, "", [])

    def _keep(self, value: Any, *, private: bool = False) -> _Live:
        if (live := self._live_by_id.get(id(value))) is None:
            made_anew = self._from_node and self._repairs_start_earlier
            live = _Live(value, "" if private else None if made_anew else fingerprint(value))
            self._live[live.token] = self._live_by_id[id(value)] = live
        live.in_use = True
        return live

    def unpack_reference(self, *parts: Any) -> Any:
        """A private value has no `kind`. `stand_in` holds the serializer's form, if any."""
        token, kind, stand_in = parts
        if (live := self._live.get(token)) is not None:
            if live.fingerprint and live.fingerprint != fingerprint(live.value):
                self._findings.changed = kind
            return live.value
        if stand_in:
            return unpack(stand_in[0], self)
        if kind:
            self._findings.gone = kind
            return None
        return ABSENT

    def name_of(self, cls: type) -> list[str]:
        """A function can make many classes of one name, so each also gets a token."""
        if (name := self._class_names.get(cls)) is None:
            is_local = "<locals>" in cls.__qualname__ or (
                loaded_class(cls.__module__, cls.__qualname__, object) is not cls
            )
            name = [cls.__module__, cls.__qualname__, uuid.uuid4().hex[:8] if is_local else ""]
            self._class_names[cls], self._classes[tuple(name)] = name, cls
        return name

    def class_named(self, name: list[str], base: type) -> Any:
        if (cls := self._classes.get(tuple(name))) is None:
            cls = loaded_class(name[0], name[1], base)
            if cls is None or not self._is_allowed(cls):
                self._findings.classes_gone.append(name[1])
                return None
            self._classes[tuple(name)] = cls
        return cls

    def _is_allowed(self, cls: type) -> bool:
        """A strict serializer lists the classes that stored data may name."""
        serde = self._serde()
        allowed = getattr(getattr(serde, "serde", serde), "_allowed_msgpack_modules", True)
        is_stock = cls.__module__.partition(".")[0] in (
            "collections",
            "langchain_core",
            "langgraph",
        )
        return allowed is True or is_stock or (cls.__module__, cls.__name__) in (allowed or ())


def through(serde: SerializerProtocol, value: Any) -> Any:
    """The value as a checkpointer with this serializer would give it back."""
    return serde.loads_typed(serde.dumps_typed(value))


def _is_snapshot(value: Any) -> bool:
    return type(value).__name__ == "_DeltaSnapshot"
