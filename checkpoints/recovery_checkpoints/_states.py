"""The rows of checkpoints and of their writes. Values here are already encoded.

A checkpoint's *outline* holds its own fields, its short values, and the lengths of the others,
which are concatenated in its *bulk*. So a channel that did not change costs a reference at most.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import ormsgpack
from langgraph.checkpoint.base import WRITES_IDX_MAP

from recovery_checkpoints._chunks import Chunks, Slot, ValueHint
from recovery_checkpoints._schema import AT_CHECKPOINT, IN_NAMESPACE
from recovery_checkpoints.storage.errors import corrupt

_MAX_IN_OUTLINE = 128


class Key(NamedTuple):
    """A checkpoint's address."""

    thread_id: str
    namespace: str
    checkpoint_id: str

    def place(self, name: str) -> ValueHint:
        return ValueHint(self.thread_id, self.namespace, name)


class Row(NamedTuple):
    """A checkpoint's row, whose slots have not been read."""

    key: Key
    parent_id: str | None
    metadata: Slot
    outline: Slot
    bulk: int | None


class Outline(NamedTuple):
    """A checkpoint's own fields, and for each channel its short value or its length in the bulk."""

    fields: bytes
    channels: dict[str, bytes | int]


class Write(NamedTuple):
    """What one task wrote to one channel."""

    task_id: str
    channel: str
    value: bytes


def insert(
    chunks: Chunks,
    key: Key,
    *,
    parent_id: str | None,
    run_id: str | None,
    transcripts: str | None,
    metadata: bytes,
    fields: bytes,
    values: Mapping[str, bytes],
) -> None:
    channels: dict[str, bytes | int] = dict(values)
    roots = []
    for channel, value in values.items():
        if len(value) > _MAX_IN_OUTLINE:
            channels[channel] = len(value)
            roots.append(chunks.root_of(value, key.place(f"value:{channel}")))
    slots = (
        chunks.store(metadata, key.place("metadata")),
        chunks.store(ormsgpack.packb((fields, channels)), key.place("outline")),
        chunks.concatenate(roots, key.place("bulk")),
    )
    chunks.connection.execute(
        "INSERT OR REPLACE INTO checkpoint_states VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (*key, parent_id, run_id, transcripts, *slots),
    )


def find(chunks: Chunks, key: Key) -> Row | None:
    """The row of `key`; with an empty checkpoint id, the latest of its namespace."""
    where, arguments = (AT_CHECKPOINT, key[:]) if key.checkpoint_id else (IN_NAMESPACE, key[:2])
    row = chunks.connection.execute(
        f"""SELECT checkpoint_id, parent_id, metadata, outline, bulk FROM checkpoint_states
        WHERE {where} ORDER BY checkpoint_id DESC LIMIT 1""",
        arguments,
    ).fetchone()
    return Row(Key(key.thread_id, key.namespace, row[0]), *row[1:]) if row else None


def ancestors(chunks: Chunks, row: Row) -> Iterator[Row]:
    """The parent, its parent and so on, as far as they are stored."""
    seen = {row.key.checkpoint_id}
    while row.parent_id and row.parent_id not in seen:
        seen.add(row.parent_id)
        if (parent := find(chunks, row.key._replace(checkpoint_id=row.parent_id))) is None:
            return
        yield (row := parent)


def read_outline(chunks: Chunks, row: Row) -> Outline:
    return Outline(*ormsgpack.unpackb(chunks.load(row.outline)))


def read_values(chunks: Chunks, row: Row, outline: Outline) -> dict[str, bytes]:
    bulk = b"" if row.bulk is None else chunks.load(row.bulk)
    values, position = {}, 0
    for channel, value in outline.channels.items():
        if isinstance(value, int):
            values[channel] = bulk[position : position + value]
            position += value
        else:
            values[channel] = value
    if position != len(bulk):
        raise corrupt(f"the values of checkpoint {row.key.checkpoint_id} have the wrong length")
    return values


def insert_writes(chunks: Chunks, key: Key, writes: Sequence[Write], task_path: str) -> None:
    # As in SqliteSaver, a task's first result is kept, while an error or interrupt is replaced.
    conflict = "REPLACE" if all(write.channel in WRITES_IDX_MAP for write in writes) else "IGNORE"
    rows = [
        (
            *key,
            task_id,
            WRITES_IDX_MAP.get(channel, index),
            task_path,
            channel,
            chunks.store(value, key.place(f"write:{channel}")),
        )
        for index, (task_id, channel, value) in enumerate(writes)
    ]
    chunks.connection.executemany(
        f"INSERT OR {conflict} INTO checkpoint_task_writes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows
    )


def read_writes(chunks: Chunks, key: Key, channels: Collection[str] | None = None) -> list[Write]:
    rows = chunks.connection.execute(
        f"""SELECT task_id, channel, value FROM checkpoint_task_writes
        WHERE {AT_CHECKPOINT} ORDER BY task_path, task_id, idx""",
        key,
    ).fetchall()
    return [
        Write(task_id, channel, chunks.load(slot))
        for task_id, channel, slot in rows
        if channels is None or channel in channels
    ]
