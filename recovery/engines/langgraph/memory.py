"""Undoes a run's writes to the long-term `Store`, and makes them again.

Each write is a ledger entry that holds the `PutOp` and the item's earlier value. `landed` in its
detail orders the writes as they reached the store. An entry without it was held back by an earlier
release, and has yet to be made. Every step here compares before it writes, so it is safe to repeat
after a crash.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from langgraph.store.base import BaseStore, GetOp, Item, PutOp

from recovery.engines.langgraph.backends import backend_call
from recovery.runtime import crash_points, escalations
from recovery.runtime.halt import Halt
from recovery.runtime.recorder import Services
from recovery.store.journal import Entry
from recovery.values import Step
from recovery.values.plain import digest, plain

Address = tuple[tuple[str, ...], str]
"""An item's namespace and key."""


class Version(NamedTuple):
    """An item at one moment. A missing item has no value."""

    value: Any
    updated_at: str | None = None

    @classmethod
    def of(cls, item: Any) -> Version:
        return cls(item.value, str(item.updated_at)) if isinstance(item, Item) else cls(None)

    def holds(self, value: Any) -> bool:
        return bool(plain(self.value) == plain(value))


def look_up(op: PutOp) -> GetOp:
    """A read of the item that does not prolong its life."""
    return GetOp(op.namespace, op.key, refresh_ttl=False)


class Memory:
    """A run's writes to one store. Methods that reach the store block."""

    def __init__(self, store: BaseStore | None, services: Services) -> None:
        self._store = store
        self._session = services.session
        self._ledger = services.ledger
        self._bridge = services.bridge

    # Recording

    def intend(self, step: Step, op: PutOp, before: Version) -> Entry:
        """Note a write that the step is about to make. The caller holds the session's lock."""
        made_by = {"task": step.site["task"], "lane": step.lane, "turn": step.turn}
        entry = self._ledger.add(step, kind="memory", tool="/".join(op.namespace), detail=made_by)
        self._ledger.keep(entry, **op._asdict(), before=before.value)
        self._ledger.update(entry, landed=[entry.id, 0], before_at=before.updated_at)
        return entry

    def already_stands(self, step: Step, op: PutOp) -> bool:
        """Whether a rewound write that could not be undone stands for this one.

        Raises `Halt` if that write had another value, as for any irreversible call that changes.
        """
        arguments = _arguments(op)
        with self._session.lock:
            rewound = [
                entry
                for name in ("store.put", "store.delete")
                for entry in self._ledger.unclaimed("tool", name)
                if entry.state == "done"
                and {**entry.arguments, "value": arguments["value"]} == arguments
            ]
            for entry in rewound:
                if digest(arguments) in (digest(entry.arguments), entry.detail.get("stands_for")):
                    self._ledger.claim(entry, step)
                    return True
            if rewound:
                self._ledger.update(rewound[0], wanted=digest(arguments))
                raise Halt.ask(escalations.changed_effect(rewound[0], arguments, ()))
        return False

    def confirm(self, entry: Entry, op: PutOp, after: Version) -> None:
        """The time of the write tells it from another writer's write of the same value."""
        with self._session.lock:
            at = after.updated_at if after.holds(op.value) else None
            self._ledger.update(entry, "done", updated_at=at)

    # Asking

    def _writes(self) -> list[Entry]:
        with self._session.lock:
            return [entry for entry in self._ledger.entries.values() if entry.kind == "memory"]

    def in_force(self) -> list[Entry]:
        """The writes that have reached the store and were not undone, oldest first."""
        landed = (e for e in self._writes() if "landed" in e.detail)
        standing = (e for e in landed if e.state in ("done", "unknown"))
        return sorted(standing, key=lambda entry: entry.detail["landed"])

    def made_by(self, steps: Iterable[Step]) -> set[int]:
        """These steps' writes, with those of their earlier tries and of the calls they replayed."""
        steps = list(steps)
        claimed = {id for step in steps for id in step.site.get("entries", ())}
        tasks = {(step.site["task"], step.attempt) for step in steps}
        return {
            entry.id
            for entry in self._writes()
            if entry.id in claimed or (entry.detail.get("task"), entry.attempt) in tasks
        }

    def owed(self) -> list[Entry]:
        """Writes that the branch counts on and the store lacks: held, or inside a replayed call."""
        attempt = self._session.attempt
        with self._session.lock:
            missing = [entry for entry in self._ledger.claimed("memory") if _is_missing(entry)]
            if not missing:
                return []
            ran = self.made_by(s for s in attempt.trace.steps if s.attempt == attempt.number)
        return [entry for entry in missing if entry.id in ran or "landed" not in entry.detail]

    # Changing the store

    def catch_up(self) -> None:
        for entry in self.owed() if self._store is not None else ():
            self._redo(entry)

    def leave_only(self, wanted: Collection[int]) -> None:
        """Undo every other write of the run, and make again those of these that were undone."""
        if self._store is None:
            return
        by_item: dict[Address, list[Entry]] = defaultdict(list)
        for entry in self.in_force():
            op = self._op(entry)
            by_item[op.namespace, op.key].append(entry)
        for writes in by_item.values():
            # A write that lies under a wanted one no longer shows, so it is left as it is.
            kept = max((at + 1 for at, e in enumerate(writes) if e.id in wanted), default=0)
            if writes[kept:]:
                self._undo(writes[kept:], writes[kept - 1] if kept else None)
        for entry in self._writes():
            if entry.id in wanted and _is_missing(entry):
                self._redo(entry)

    def _undo(self, writes: list[Entry], beneath: Entry | None) -> None:
        """Take back one item's latest writes, as far as nobody else has written since."""
        op = self._op(writes[0])
        now = target = self._read(op)
        left = writes[:]
        while left:
            if any(self._wrote(entry, target) for entry in left):
                target = self._before(left.pop())
                continue
            untouched = [at for at, e in enumerate(left) if target.holds(self._before(e).value)]
            if not untouched:
                break
            del left[untouched[0] :]
        if not now.holds(target.value):
            # A store does not say how an item was indexed or when it expires. This write's own
            # settings are the best guess, since the same code usually wrote the item before.
            self._write(op._replace(value=target.value))
        crash_points.reached("after_memory_undo")
        with self._session.lock:
            if beneath is not None and self._wrote(beneath, target):
                self._ledger.update(beneath, updated_at=None)
            for entry in writes[len(left) :]:
                self._ledger.update(entry, "undone" if entry.state == "done" else "void")
        for entry in left:
            self._make_irreversible(entry)
        self._session.flush()

    def _make_irreversible(self, entry: Entry) -> None:
        op = self._op(entry)
        with self._session.lock:
            self._ledger.update(entry, "abandoned")
            self._ledger.add(
                None,
                kind="tool",
                tool="store.delete" if op.value is None else "store.put",
                effect="irreversible",
                arguments=_arguments(op),
                state="done",
                detail={name: entry.detail[name] for name in ("lane", "turn")},
            )
        self._session.warn(
            f"The write to {_name(op)} in the store was not undone: another writer has changed "
            "that item since."
        )

    def _redo(self, entry: Entry) -> None:
        op = self._op(entry)
        now = self._read(op)
        if "landed" in entry.detail and not self._may_replace(now, entry):
            with self._session.lock:
                self._ledger.update(entry, "void")
            if not now.holds(op.value):
                self._session.warn(
                    f"The write to {_name(op)} in the store was undone, and is not made again: "
                    "another writer has changed that item since."
                )
            return
        with self._session.lock:
            latest = max((e.detail["landed"] for e in self.in_force()), default=[0, 0])
            order = [len(self._ledger.entries), latest[1] + 1]
            self._ledger.keep(entry, before=now.value)
            made_by = {"lane": "", "turn": 0, **entry.detail}
            entry.detail = {**made_by, "landed": order, "before_at": now.updated_at}
            self._ledger.update(entry, "unknown", updated_at=None, redoing=True)
        self._session.flush()
        self._write(op)
        with self._session.lock:
            self._ledger.update(entry, redoing=False)
        self.confirm(entry, op, self._read(op))
        self._session.flush()

    def _may_replace(self, now: Version, entry: Entry) -> bool:
        """Whether the item is as this write found it, or as the run itself has left it."""
        key = self._op(entry).key
        ours = (e for e in self.in_force() if e.tool == entry.tool and self._op(e).key == key)
        return now.holds(self._before(entry).value) or any(self._wrote(e, now) for e in ours)

    def _wrote(self, entry: Entry, version: Version) -> bool:
        at = entry.detail.get("updated_at")
        return version.holds(self._op(entry).value) and at in (None, version.updated_at)

    def _op(self, entry: Entry) -> PutOp:
        with self._session.lock:
            kept = self._ledger.values(entry)
        return PutOp(tuple(kept["namespace"]), *(kept[name] for name in PutOp._fields[1:]))

    def _before(self, entry: Entry) -> Version:
        with self._session.lock:
            return Version(self._ledger.values(entry)["before"], entry.detail["before_at"])

    def _read(self, op: PutOp) -> Version:
        with backend_call():
            return Version.of(self._bridge.call_either(self._store, "batch", [look_up(op)])[0])

    def _write(self, op: PutOp) -> None:
        self._session.confirm_ownership()
        with backend_call():
            self._bridge.call_either(self._store, "batch", [op])


def _is_missing(entry: Entry) -> bool:
    was_held = entry.state == "done" and "landed" not in entry.detail
    return was_held or entry.state == "undone" or bool(entry.detail.get("redoing"))


def _arguments(op: PutOp) -> Any:
    return plain({"namespace": op.namespace, "key": op.key, "value": op.value})


def _name(op: PutOp) -> str:
    return repr("/".join((*op.namespace, op.key)))
