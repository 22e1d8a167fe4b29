"""Finds the runs that need a person, among those that their writers marked `in_inbox`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any

from recovery.errors import RunBusy, StoreError
from recovery.store import assembly, listing
from recovery.store.encoding import from_text, text_cell
from recovery.store.journal import Locking, own_run
from recovery.store.reader import Reader
from recovery.store.selection import Selection, condition
from recovery.values import EffectRecord, InboxItem, Status
from recovery_checkpoints.storage.sealing import WrongKey

_CRASHED = "Its process ended before it did."
_CANCELLED = "It was cancelled."


def inbox_items(
    reading: Callable[[], AbstractContextManager[Reader]], locks: Locking, selection: Selection
) -> Iterator[InboxItem]:
    """The newest first. Each is read only when it is asked for."""
    test, cells = condition(selection)
    query = f"SELECT id, status FROM runs WHERE in_inbox = 1 AND {test} ORDER BY number DESC"
    with reading() as reader:
        marked = reader.connection.execute(query, cells).fetchall()
    for stored_id, status in marked:
        run_id = from_text(stored_id)
        if status == Status.RUNNING and _has_owner(locks, run_id):
            continue
        # Read after the owner was found gone, which it may be because the run has just ended.
        with reading() as reader:
            item = _item(reader, run_id)
        if item and (item.status != Status.RUNNING or status == Status.RUNNING):
            yield item


def _has_owner(locks: Locking, run_id: str) -> bool:
    try:
        # No lock can be taken on a read-only copy, whose runs nobody owns.
        with ExitStack() as owned, suppress(StoreError):
            own_run(locks, run_id, owned)
    except RunBusy:
        return True
    return False


def _item(reader: Reader, run_id: str) -> InboxItem | None:
    test, cells = "id = ? AND in_inbox = 1", (text_cell(run_id),)
    if not (found := listing.summaries(reader, (test, cells), 1)):
        return None
    [run], effects = found, _standing_effects(reader, run_id)
    fields: dict[str, Any] = {**dict(run), "effects": effects or []}
    if run.status == Status.ESCALATED:
        return InboxItem(need="escalated", **fields)
    if run.status == Status.RUNNING:
        [row] = reader.select(f"SELECT cancelled FROM runs WHERE {test}", *cells)
        fields["reason"] = _CANCELLED if row["cancelled"] else _CRASHED
        if not row["cancelled"]:
            return InboxItem(need="crashed", **fields)
    return None if effects == [] else InboxItem(need="effects_stand", **fields)


def _standing_effects(reader: Reader, run_id: str) -> list[EffectRecord] | None:
    """None for a run whose key is not at hand."""
    try:
        entries = [assembly.entry_from(row) for row in reader.rows_of_run("ledger", run_id)]
    except WrongKey:
        return None
    entries.sort(key=lambda entry: entry.id)
    return [entry.record() for entry in entries if entry.is_listed and entry.stands]
