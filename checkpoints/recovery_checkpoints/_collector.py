"""Deletes the chunks that nothing refers to.

References from one chunk to another are counted here, late, so that saving a checkpoint never
updates old chunks. The work is proportional to what was added and removed since the last
collection, and each transaction leaves the counts consistent.
"""

from __future__ import annotations

import sqlite3
import time
from collections import Counter

from recovery_checkpoints._chunks import child_ids
from recovery_checkpoints._database import Database

_BATCH = 10_000


def collect(database: Database) -> None:
    while True:
        with database.transaction(write=True) as connection:
            # A chunk that is not counted yet may be the only one that refers to an older one.
            finished = _count_new(connection) and _delete_unreferenced(connection)
        if finished:
            break
        time.sleep(0.02)  # Other processes poll for the lock: give them a turn.
    database.release_space()


def _count_new(connection: sqlite3.Connection) -> bool:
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
