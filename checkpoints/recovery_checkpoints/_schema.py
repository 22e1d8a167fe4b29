"""The tables, and the migrations that build them.

A column without a type is a *slot*: it holds either a sealed value (a blob) or the id of the
chunk at the root of the value's tree (an integer). Triggers count the references from slots.
"""

from __future__ import annotations

import sqlite3

from recovery_checkpoints.storage.errors import Unusable, corrupt
from recovery_checkpoints.storage.file import APPLICATION_ID


def _count_references(table: str, *slots: str) -> list[str]:
    return [
        f"""CREATE TRIGGER {table}_{slot}_{event.lower()} AFTER {event} ON {table}
            WHEN typeof({row}.{slot}) = 'integer' BEGIN
                UPDATE checkpoint_chunks SET refs = refs {sign} 1 WHERE id = {row}.{slot};
            END"""
        for slot in slots
        for event, row, sign in (("INSERT", "new", "+"), ("DELETE", "old", "-"))
    ]


_FORMAT_1 = [
    "CREATE TABLE checkpoint_format (version INTEGER NOT NULL)",
    "INSERT INTO checkpoint_format VALUES (0)",
    """CREATE TABLE checkpoint_chunks (
        id INTEGER PRIMARY KEY,
        refs INTEGER NOT NULL,
        digest BLOB NOT NULL UNIQUE,
        children BLOB NOT NULL,
        data BLOB NOT NULL
    )""",
    "CREATE INDEX checkpoint_chunks_unreferenced ON checkpoint_chunks (id) WHERE refs = 0",
    """CREATE TABLE checkpoint_collector (
        counted_through INTEGER NOT NULL,
        collections INTEGER NOT NULL
    )""",
    "INSERT INTO checkpoint_collector VALUES (0, 0)",
    "CREATE TABLE checkpoint_digest_keys (sealed BLOB NOT NULL)",
    """CREATE TABLE checkpoint_states (
        thread_id TEXT NOT NULL,
        namespace TEXT NOT NULL,
        checkpoint_id TEXT NOT NULL,
        parent_id TEXT,
        run_id TEXT,
        transcripts TEXT,
        metadata NOT NULL,
        outline NOT NULL,
        bulk,
        PRIMARY KEY (thread_id, namespace, checkpoint_id)
    )""",
    "CREATE INDEX checkpoint_states_run ON checkpoint_states (run_id) WHERE run_id IS NOT NULL",
    # Not checkpoint_writes, which is a name that LangGraph's own savers use.
    """CREATE TABLE checkpoint_task_writes (
        thread_id TEXT NOT NULL,
        namespace TEXT NOT NULL,
        checkpoint_id TEXT NOT NULL,
        task_id TEXT NOT NULL,
        idx INTEGER NOT NULL,
        task_path TEXT NOT NULL,
        channel TEXT NOT NULL,
        value NOT NULL,
        PRIMARY KEY (thread_id, namespace, checkpoint_id, task_id, idx)
    )""",
    """CREATE TABLE checkpoint_transcripts (
        thread_id TEXT NOT NULL,
        namespace TEXT NOT NULL,
        transcript_id TEXT NOT NULL,
        parent_id TEXT,
        fork_seq INTEGER,
        entries NOT NULL,
        PRIMARY KEY (thread_id, namespace, transcript_id)
    )""",
    "CREATE INDEX checkpoint_transcripts_id ON checkpoint_transcripts (transcript_id)",
    *_count_references("checkpoint_states", "metadata", "outline", "bulk"),
    *_count_references("checkpoint_task_writes", "value"),
    *_count_references("checkpoint_transcripts", "entries"),
]

# Entry n takes a store from format n to n + 1. Append only: released entries never change.
MIGRATIONS = [_FORMAT_1]

IN_NAMESPACE = "thread_id = ? AND namespace = ?"
AT_CHECKPOINT = f"{IN_NAMESPACE} AND checkpoint_id = ?"


def stored_format(connection: sqlite3.Connection) -> int:
    """The file's format, 0 before the first migration. Refuses a file that we must not touch."""
    [application_id] = connection.execute("PRAGMA application_id").fetchone()
    names = {name for [name] in connection.execute("SELECT name FROM sqlite_master")}
    if application_id != APPLICATION_ID and (names or application_id):
        raise Unusable("it is another application's database. Use a path of its own.")
    if "checkpoint_format" not in names:
        return 0
    [version] = connection.execute("SELECT max(version) FROM checkpoint_format").fetchone()
    if not isinstance(version, int) or version < 1:
        raise corrupt("its format version is missing")
    if version > len(MIGRATIONS):
        raise Unusable(
            f"a newer version wrote it (format {version}; this one reads up to "
            f"{len(MIGRATIONS)}). Upgrade agent-recovery."
        )
    return version


def is_outdated(connection: sqlite3.Connection) -> bool:
    return stored_format(connection) < len(MIGRATIONS)


def migrate(connection: sqlite3.Connection) -> None:
    """Bring the file to the current format, within the caller's write transaction."""
    for migration in MIGRATIONS[stored_format(connection) :]:
        for statement in migration:
            connection.execute(statement)
    connection.execute("UPDATE checkpoint_format SET version = ?", (len(MIGRATIONS),))
