"""Storage for TranscriptChannel, by the rules that LangGraph gives on `_TranscriptWrite`.

Each transcript is one chunked value holding all of its entries. A fork shares its parent's chunks
and needs nothing else of it, so transcripts are copied and deleted one by one.
"""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import ormsgpack
from langgraph.checkpoint import base
from langgraph.checkpoint.serde import types

from recovery_checkpoints._chunks import Chunks
from recovery_checkpoints._schema import AT_CHECKPOINT, IN_NAMESPACE
from recovery_checkpoints._states import Key

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef, _TranscriptWrite

# Older releases of LangGraph have no transcripts, so their names are looked up only when used.
_KINDS = (
    (types._TranscriptWrite, types._TranscriptRef) if hasattr(types, "_TranscriptWrite") else ()
)

Entry = list[Any]
"""A message's id and its encoded value."""


class Change(NamedTuple):
    """What one channel of a checkpoint says about a transcript."""

    channel: str
    write: _TranscriptWrite
    entries: list[Entry]
    is_bare_pointer: bool


class _Stored(NamedTuple):
    """A transcript's entries, and where it forked from its parent."""

    parent_id: str | None
    fork_seq: int | None
    entries: list[Entry]


def is_transcript(value: object) -> bool:
    return isinstance(value, _KINDS)


def change_of(channel: str, value: Any, encode: Callable[[Any, str], bytes]) -> Change:
    if isinstance(value, types._TranscriptRef):
        write = types._TranscriptWrite(value.transcript_id, value.head, value.head)
        return Change(channel, write, [], True)
    for entry in value.entries:
        _require(
            isinstance(entry.message_id, str) and entry.message_id,
            value,
            f"entry {entry.seq} needs a message_id",
        )
    entries = [[entry.message_id, encode(entry.value, channel)] for entry in value.entries]
    return Change(channel, value, entries, False)


def apply(
    chunks: Chunks,
    key: Key,
    parent_id: str | None,
    changes: list[Change],
    versioned: Collection[str],
) -> dict[str, _TranscriptRef]:
    """Store the changes of one checkpoint, and give the pointer that each channel keeps."""
    replayed = _pointers(chunks, key)
    inherited = _pointers(chunks, key._replace(checkpoint_id=parent_id or "")) or {}
    parent_heads = dict(inherited.values())
    pointers, written = {}, set()
    for change in changes:
        write = change.write
        transcript_id = write.transcript_id
        if change.is_bare_pointer and (original := _original(chunks, key, change)):
            transcript_id = _adopt(chunks, key, write, original)
        elif replayed is not None:
            _check_replay(chunks, key, change, replayed)
        else:
            _require(transcript_id not in written, write, "one checkpoint writes it twice")
            written.add(transcript_id)
            _append(chunks, key, change, parent_heads, change.channel in versioned)
        pointers[change.channel] = types._TranscriptRef(transcript_id, write.head)
    return pointers


def read(chunks: Chunks, key: Key, ref: _TranscriptRef) -> tuple[list[Entry], bool]:
    """The entries through `ref.head`, and whether the transcript has later ones of its own."""
    stored = _load(chunks, key, ref.transcript_id) or _Stored(None, None, [])
    count = len(stored.entries)
    _require(0 <= ref.head <= count, ref, f"it has {count} entries, not {ref.head}")
    return stored.entries[: ref.head], count > max(ref.head, stored.fork_seq or 0)


def decoded(
    ref: _TranscriptRef, entries: list[Entry], has_later: bool, decode: Callable[[bytes], Any]
) -> _Transcript:
    values = [
        types._TranscriptEntry(seq, message_id, decode(value))
        for seq, (message_id, value) in enumerate(entries, 1)
    ]
    return types._Transcript(ref.transcript_id, values, has_later)


def trim(chunks: Chunks, thread_id: str, namespace: str) -> None:
    """Drop the entries that no checkpoint of a namespace points at any more."""
    key, heads = Key(thread_id, namespace, ""), dict[str, int]()
    execute = chunks.connection.execute
    query = f"SELECT transcripts FROM checkpoint_states WHERE {IN_NAMESPACE}"
    for [pointers] in execute(f"{query} AND transcripts IS NOT NULL", key[:2]):
        for transcript_id, head in json.loads(pointers).values():
            heads[transcript_id] = max(head, heads.get(transcript_id, 0))
    rows = f"FROM checkpoint_transcripts WHERE {IN_NAMESPACE}"
    for [transcript_id] in execute(f"SELECT transcript_id {rows}", key[:2]).fetchall():
        if (head := heads.get(transcript_id)) is None:
            execute(f"DELETE {rows} AND transcript_id = ?", (*key[:2], transcript_id))
        elif (stored := _load(chunks, key, transcript_id)) and len(stored.entries) > head:
            _save(chunks, key, transcript_id, stored._replace(entries=stored.entries[:head]))


def check_copy(chunks: Chunks, source: str, target: str) -> None:
    """Refuse a copy that would overwrite entries which the target thread added by itself."""
    shared = chunks.connection.execute(
        """SELECT theirs.transcript_id, ours.entries, theirs.entries
        FROM checkpoint_transcripts ours JOIN checkpoint_transcripts theirs
        USING (namespace, transcript_id) WHERE ours.thread_id = ? AND theirs.thread_id = ?""",
        (source, target),
    ).fetchall()
    for transcript_id, *slots in shared:
        copied, replaced = (ormsgpack.unpackb(chunks.load(slot)) for slot in slots)
        if copied[: len(replaced)] != replaced:
            raise ValueError(
                f"Thread {target!r} has its own entries in transcript {transcript_id}. "
                "Delete that thread first, or copy to a new one."
            )


def _append(
    chunks: Chunks, key: Key, change: Change, parent_heads: Mapping[str, int], versioned: bool
) -> None:
    write = change.write
    fork = (write.parent_transcript_id, write.fork_seq)
    seqs = [entry.seq for entry in write.entries]
    _require(fork.count(None) != 1, write, "parent_transcript_id and fork_seq go together")
    _require(
        write.base <= write.head and seqs == list(range(write.base + 1, write.head + 1)),
        write,
        f"its entries must be numbered {write.base + 1} to {write.head}",
    )
    stored = _load(chunks, key, write.transcript_id)
    if stored is not None:
        _require(fork in ((None, None), stored[:2]), write, "it was forked somewhere else")
    if not versioned:
        _require(not seqs, write, f"channel {change.channel!r} has entries but no new version")
        _require(stored and len(stored.entries) >= write.head, write, "its head is not stored")
        return
    if stored is None:
        stored = _Stored(*fork, _inherited_entries(chunks, key, write, parent_heads))
        _require(write.base == len(stored.entries), write, "its base must be fork_seq, or 0")
    else:
        _require(
            parent_heads.get(write.transcript_id) == write.base,
            write,
            f"the parent checkpoint does not point at its entry {write.base}",
        )
        if not seqs:
            return
        if len(stored.entries) > write.base:
            raise base.TranscriptConflictError(
                f"Transcript {write.transcript_id} already has an entry {write.base + 1}."
            )
    stored.entries.extend(change.entries)
    _save(chunks, key, write.transcript_id, stored)


def _inherited_entries(
    chunks: Chunks, key: Key, write: _TranscriptWrite, parent_heads: Mapping[str, int]
) -> list[Entry]:
    parent_id, fork_seq = write.parent_transcript_id, write.fork_seq
    if parent_id is None or fork_seq is None:
        return []
    _require(
        0 <= fork_seq <= parent_heads.get(parent_id, -1),
        write,
        f"the parent checkpoint does not hold entry {fork_seq} of {parent_id}",
    )
    return read(chunks, key, types._TranscriptRef(parent_id, fork_seq))[0]


def _check_replay(chunks: Chunks, key: Key, change: Change, pointers: Mapping[str, Any]) -> None:
    write = change.write
    ref = types._TranscriptRef(write.transcript_id, write.head)
    _require(pointers.get(change.channel) == list(ref), write, "a replay moves its pointer")
    message_ids = {seq: entry[0] for seq, entry in enumerate(read(chunks, key, ref)[0], 1)}
    if any(message_ids.get(entry.seq) != entry.message_id for entry in write.entries):
        raise base.TranscriptConflictError(
            f"A replay of checkpoint {key.checkpoint_id} changes transcript {write.transcript_id}."
        )


def _original(chunks: Chunks, key: Key, change: Change) -> _Stored | None:
    """The transcript in the thread that this checkpoint is being copied from, if it is."""
    transcript_id = change.write.transcript_id
    threads = chunks.connection.execute(
        """SELECT thread_id FROM checkpoint_transcripts
        WHERE transcript_id = ? AND namespace = ? AND thread_id != ?""",
        (transcript_id, key.namespace, key.thread_id),
    ).fetchall()
    for [thread_id] in threads:
        twin = key._replace(thread_id=thread_id)
        pointers = _pointers(chunks, twin) or {}
        if pointers.get(change.channel) == [transcript_id, change.write.head]:
            return _load(chunks, twin, transcript_id)
    return None


def _adopt(chunks: Chunks, key: Key, write: _TranscriptWrite, original: _Stored) -> str:
    """Bring a copied checkpoint's entries along, under a new id if this thread's own differ."""
    transcript_id, entries = write.transcript_id, original.entries[: write.head]
    if own := _load(chunks, key, transcript_id):
        if own.entries[: len(entries)] == entries:
            return transcript_id
        if entries[: len(own.entries)] != own.entries:
            transcript_id = str(uuid.uuid4())
    _save(chunks, key, transcript_id, _Stored(None, None, entries))
    return transcript_id


def _pointers(chunks: Chunks, key: Key) -> dict[str, Any] | None:
    """Each channel's `[transcript id, head]`, or None if the checkpoint is not stored."""
    query = f"SELECT transcripts FROM checkpoint_states WHERE {AT_CHECKPOINT}"
    row = chunks.connection.execute(query, key).fetchone()
    return json.loads(row[0] or "{}") if row else None


def _load(chunks: Chunks, key: Key, transcript_id: str) -> _Stored | None:
    row = chunks.connection.execute(
        f"""SELECT parent_id, fork_seq, entries FROM checkpoint_transcripts
        WHERE {IN_NAMESPACE} AND transcript_id = ?""",
        (*key[:2], transcript_id),
    ).fetchone()
    return _Stored(row[0], row[1], ormsgpack.unpackb(chunks.load(row[2]))) if row else None


def _save(chunks: Chunks, key: Key, transcript_id: str, stored: _Stored) -> None:
    slot = chunks.store(ormsgpack.packb(stored.entries), key.place(f"transcript:{transcript_id}"))
    chunks.connection.execute(
        "INSERT OR REPLACE INTO checkpoint_transcripts VALUES (?, ?, ?, ?, ?, ?)",
        (*key[:2], transcript_id, stored.parent_id, stored.fork_seq, slot),
    )


def _require(condition: object, about: _TranscriptWrite | _TranscriptRef, problem: str) -> None:
    if not condition:
        raise ValueError(f"Transcript {about.transcript_id}: {problem}.")
