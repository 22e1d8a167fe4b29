"""Copying and deleting rows. The collector frees their chunks afterwards."""

from __future__ import annotations

import sqlite3
from collections.abc import Collection, Iterable

from langgraph.checkpoint.serde.base import SerializerProtocol

from recovery_checkpoints import _deltas, _states, _transcripts
from recovery_checkpoints._chunks import Chunks
from recovery_checkpoints._schema import AT_CHECKPOINT, IN_NAMESPACE
from recovery_checkpoints._states import Key
from recovery_checkpoints.storage.collector import THREAD_TABLES


def delete_threads(connection: sqlite3.Connection, thread_ids: Collection[str]) -> None:
    for table in THREAD_TABLES:
        connection.executemany(f"DELETE FROM {table} WHERE thread_id = ?", zip(thread_ids))


def copy_thread(chunks: Chunks, source: str, target: str) -> None:
    _transcripts.check_copy(chunks, source, target)
    connection = chunks.connection
    for table in THREAD_TABLES:
        _thread_id, *others = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
        connection.execute(
            f"""INSERT OR REPLACE INTO {table}
            SELECT ?, {", ".join(others)} FROM {table} WHERE thread_id = ?""",
            (target, source),
        )


def keep_latest(chunks: Chunks, serde: SerializerProtocol, thread_id: str) -> None:
    latest = chunks.connection.execute(
        """SELECT namespace, max(checkpoint_id) FROM checkpoint_states
        WHERE thread_id = ? GROUP BY namespace""",
        (thread_id,),
    ).fetchall()
    for namespace, latest_id in latest:
        # Writes past the latest checkpoint belong to one that is about to arrive.
        older = chunks.connection.execute(
            f"""SELECT checkpoint_id FROM checkpoint_states WHERE {IN_NAMESPACE}
            UNION SELECT checkpoint_id FROM checkpoint_task_writes WHERE {IN_NAMESPACE}""",
            (thread_id, namespace) * 2,
        )
        doomed = {checkpoint_id for [checkpoint_id] in older if checkpoint_id < latest_id}
        _delete_unless_needed(chunks, serde, thread_id, namespace, doomed)


def delete_runs(chunks: Chunks, serde: SerializerProtocol, run_ids: Iterable[str]) -> None:
    doomed: dict[tuple[str, str], set[str]] = {}
    query = "SELECT thread_id, namespace, checkpoint_id FROM checkpoint_states WHERE run_id = ?"
    for run_id in run_ids:
        for thread_id, namespace, checkpoint_id in chunks.connection.execute(query, (run_id,)):
            doomed.setdefault((thread_id, namespace), set()).add(checkpoint_id)
    for (thread_id, namespace), checkpoint_ids in doomed.items():
        _delete_unless_needed(chunks, serde, thread_id, namespace, checkpoint_ids)


def _delete_unless_needed(
    chunks: Chunks, serde: SerializerProtocol, thread_id: str, namespace: str, doomed: set[str]
) -> None:
    links = chunks.connection.execute(
        f"SELECT checkpoint_id, parent_id FROM checkpoint_states WHERE {IN_NAMESPACE}",
        (thread_id, namespace),
    ).fetchall()
    # A survivor reaches doomed ancestors only through a survivor whose own parent is doomed.
    orphans = [child for child, parent in links if parent in doomed and child not in doomed]
    for orphan in orphans:
        if row := _states.find(chunks, Key(thread_id, namespace, orphan)):
            doomed = doomed.difference(_deltas.needed_ancestors(chunks, serde, row))
    keys = [Key(thread_id, namespace, checkpoint_id) for checkpoint_id in doomed]
    for table in ("checkpoint_states", "checkpoint_task_writes"):
        chunks.connection.executemany(f"DELETE FROM {table} WHERE {AT_CHECKPOINT}", keys)
    _transcripts.trim(chunks, thread_id, namespace)
