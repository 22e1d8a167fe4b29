"""Deletes the chunks that nothing refers to.

References from one chunk to another are counted here, late and in batches, so that saving a
checkpoint seldom updates old chunks. The work is proportional to what was added and removed since
the last collection, and each transaction leaves the counts consistent.
"""

from __future__ import annotations

import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

import ormsgpack

from recovery_checkpoints.storage.errors import corrupt

THREAD_TABLES = ("checkpoint_states", "checkpoint_task_writes", "checkpoint_transcripts")
"""The tables whose rows belong to a thread. Deleting a row releases its chunks."""
MOST_UNCOUNTED = 1000
"""A writer counts new chunks once there are this many, so that no deletion inherits a backlog."""

_BATCH = 10_000


def collect(write: Callable[[], AbstractContextManager[sqlite3.Connection]]) -> None:
    """`write` begins a transaction."""
    while True:
        with write() as connection:
            # A chunk that is not counted yet may be the only one that refers to an older one.
            finished = count_new(connection) and _delete_unreferenced(connection)
        if finished:
            break
        time.sleep(0.02)  # Other processes poll for the lock: give them a turn.


def child_ids(chunk_id: int, packed: bytes) -> list[int]:
    with suppress(ValueError, TypeError):
        children: list[int] = ormsgpack.unpackb(packed)
        # Children are older than their parent, which rules out cycles.
        if isinstance(children, list) and max(children, default=0) < chunk_id:
            return children
    raise corrupt(f"chunk {chunk_id} has invalid children")


def count_new(connection: sqlite3.Connection) -> bool:
    """Count the references of a batch of new chunks, and say whether that was the last."""
    rows = connection.execute(
        """SELECT id, children FROM checkpoint_chunks
        WHERE id > (SELECT counted_through FROM checkpoint_collector) ORDER BY id LIMIT ?""",
        (_BATCH,),
    ).fetchall()
    if rows:
        changes = _references(rows)
        changes.subtract(chunk_id for chunk_id, _ in rows)
        _adjust(connection, changes, +1)
        connection.execute("UPDATE checkpoint_collector SET counted_through = ?", (rows[-1][0],))
    return len(rows) < _BATCH


def _delete_unreferenced(connection: sqlite3.Connection) -> bool:
    """Delete a batch of chunks, and say whether that was the last."""
    room = _BATCH
    query = "SELECT id, children FROM checkpoint_chunks WHERE refs = 0 LIMIT ?"
    while rows := connection.execute(query, (room,)).fetchall():
        connection.executemany("DELETE FROM checkpoint_chunks WHERE id = ?", [r[:1] for r in rows])
        _adjust(connection, _references(rows), -1)
        connection.execute("UPDATE checkpoint_collector SET collections = collections + 1")
        room -= len(rows)
    return room > 0


def _references(rows: list[tuple[int, bytes]]) -> Counter[int]:
    return Counter(child for row in rows for child in child_ids(*row))


def _adjust(connection: sqlite3.Connection, counts: Counter[int], sign: int) -> None:
    connection.executemany(
        "UPDATE checkpoint_chunks SET refs = refs + ? WHERE id = ?",
        [(sign * count, chunk_id) for chunk_id, count in sorted(counts.items()) if count],
    )
