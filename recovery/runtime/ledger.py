"""The run's ledger: what was done, and which step of the current branch accounts for it.

An entry is *claimed* by the step that made or replayed it. When a rewind discards that step, the
entry is *unclaimed* until the same call comes again.
"""

from __future__ import annotations

import copy
import threading
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Protocol

from recovery.runtime.session import Session
from recovery.store.journal import Blob, Entry
from recovery.values import EffectRecord, Step, Trace


class Serializer(Protocol):
    """The part of a checkpointer's serializer that stores live values."""

    def dumps_typed(self, obj: Any) -> Blob: ...

    def loads_typed(self, data: Blob) -> Any: ...


class Ledger:
    """Every entry of one run. Callers hold the session's lock."""

    def __init__(self, session: Session, entries: Iterable[Entry], serializer: Serializer) -> None:
        self._session = session
        self._serializer = serializer
        self.entries = {entry.id: entry for entry in entries}
        self._named: dict[tuple[str, str], list[Entry]] = defaultdict(list)
        for entry in self.entries.values():
            self._named[entry.kind, entry.tool].append(entry)
        self._claimed: dict[int, int] = {}
        """Entry id to step index."""
        self._unclaimed: dict[int, Entry] = {}
        self._live: dict[int, dict[str, Any]] = {}
        self.in_flight: set[int] = set()
        self.changed = threading.Condition(session.lock)
        self.follow(session.attempt.trace)

    def follow(self, trace: Trace) -> None:
        """Take the branch that this trace is on as the current one."""
        pairs = ((id, step.index) for step in trace.steps for id in step.site.get("entries", ()))
        self._claimed = dict(sorted(pairs))
        self._unclaimed = {
            id: entry for id, entry in self.entries.items() if id not in self._claimed
        }

    def add(self, step: Step | None, **fields: Any) -> Entry:
        entry = Entry(id=len(self.entries) + 1, attempt=self._session.attempt.number, **fields)
        self.entries[entry.id] = self._unclaimed[entry.id] = entry
        self._named[entry.kind, entry.tool].append(entry)
        self._session.touch_entry(entry)
        if step is not None:
            self.claim(entry, step)
        return entry

    def update(self, entry: Entry, state: Any = None, **detail: Any) -> None:
        entry.state = state or entry.state
        entry.detail = {**entry.detail, **detail}
        self._session.touch_entry(entry)
        self.changed.notify_all()

    def claim(self, entry: Entry, step: Step) -> None:
        self._claimed[entry.id] = step.index
        del self._unclaimed[entry.id]
        step.site = {**step.site, "entries": [*step.site.get("entries", ()), entry.id]}
        self._session.touch_step(step)
        self.changed.notify_all()

    def claim_with_inner(self, entry: Entry, step: Step) -> None:
        """A replayed call also accounts for the calls and memory writes made inside it."""
        self.claim(entry, step)
        for id in entry.detail.get("inner", ()):
            if id in self._unclaimed:
                self.claim(self._unclaimed[id], step)

    def release(self, step: Step, *, by_the_graph: bool = False) -> None:
        """`by_the_graph`: the bare graph would run the step again too, as after a pause."""
        for id in step.site.get("entries", ()):
            if by_the_graph and self.entries[id].attempt == self._session.attempt.number:
                self.update(self.entries[id], rerun_in=self._session.attempt.number)
            self.unclaim(self.entries[id])

    def unclaim(self, entry: Entry) -> None:
        if entry.id in self._claimed:
            step = self._session.attempt.trace.steps[self._claimed.pop(entry.id)]
            others = [id for id in step.site["entries"] if id != entry.id]
            # A kept step shares its `site` with the attempt that it came from.
            step.site = {**step.site, "entries": others}
            self._unclaimed[entry.id] = entry
            self._session.touch_step(step)

    def is_claimed(self, entry: Entry) -> bool:
        return entry.id in self._claimed

    def named(self, kind: str, name: str) -> list[Entry]:
        return self._named.get((kind, name), [])

    def unclaimed(self, kind: str, name: str) -> list[Entry]:
        """Oldest first."""
        found = (e for e in self._unclaimed.values() if e.tool == name and e.kind == kind)
        return sorted(found, key=lambda entry: entry.id)

    def rewound(self) -> list[Entry]:
        """Every entry that no step accounts for."""
        return list(self._unclaimed.values())

    def claimed(self, kind: str) -> list[Entry]:
        """In the order in which the branch came to them."""
        return [self.entries[id] for id in self._claimed if self.entries[id].kind == kind]

    def effects(self) -> list[EffectRecord]:
        """A sealed run makes no call, so only those that it has been answered count."""
        is_sealed = self._session.is_sealed
        listed = (entry for entry in self.entries.values() if entry.is_listed)
        return [entry.record() for entry in listed if not is_sealed or self.is_claimed(entry)]

    @property
    def is_as_inherited(self) -> bool:
        """Whether this is a rerun that has neither acted nor undone an act of its parent."""
        acts = (entry for entry in self.entries.values() if entry.is_act)
        unchanged = all(entry.stands == bool(entry.detail.get("inherited")) for entry in acts)
        progress = self._session.progress
        return progress.is_half_made or (unchanged and progress.inheritance is not None)

    def standing(self) -> list[Entry]:
        """The calls that changed the world, or may have, and were not undone."""
        return list(filter(self.may_have_acted, self.entries.values()))

    @staticmethod
    def may_have_acted(entry: Entry) -> bool:
        return entry.is_act and entry.stands

    def keep(self, entry: Entry, **values: Any) -> None:
        """Remember live values: exactly for this process, and serialised for the next owner."""
        live = self._live[entry.id] = {**self.values(entry), **_copied(values)}
        try:
            entry.payload = self._serializer.dumps_typed(live)
        except Exception:
            entry.payload = self._serializer.dumps_typed(
                {name: value for name, value in live.items() if self._serialisable(value)}
            )
        self._session.touch_entry(entry)

    def values(self, entry: Entry) -> dict[str, Any]:
        """A fresh copy of what was kept, less what did not survive a restart."""
        if entry.id in self._live:
            return _copied(self._live[entry.id])
        return dict(self._serializer.loads_typed(entry.payload)) if entry.payload else {}

    def _serialisable(self, value: Any) -> bool:
        try:
            self._serializer.dumps_typed(value)
        except Exception:
            return False
        return True


def _copied(values: dict[str, Any]) -> dict[str, Any]:
    """The workflow may go on to mutate what it was given."""
    copies = {}
    for name, value in values.items():
        try:
            copies[name] = copy.deepcopy(value)
        except Exception:
            copies[name] = value
    return copies
