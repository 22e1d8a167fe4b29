"""Byte strings stored as trees of content-addressed chunks.

A chunk has data, children or both, and stands for `data[:HEAD] + children + data[HEAD:]`. A
value's root keeps the two parts that change as the value grows: the head, where serializers put
lengths, and the tail past the last boundary. So an append writes a new root and little else.

Every method runs inside a transaction, whose lock also guards the caches.
"""

from __future__ import annotations

import hashlib
import os
import sqlite3
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import ormsgpack
from langgraph.checkpoint.serde.base import CipherProtocol

from recovery_checkpoints._cache import Cache
from recovery_checkpoints.storage.boundaries import chunk_end, group_is_complete
from recovery_checkpoints.storage.collector import MOST_UNCOUNTED, child_ids, count_new
from recovery_checkpoints.storage.errors import Unusable, corrupt
from recovery_checkpoints.storage.sealing import seal, unseal

Slot = bytes | int
"""A small value itself, sealed, or the id of a larger one's root chunk."""

_HEAD = 16
_MAX_INLINE = 768
_WRITTEN_CACHE_BYTES = 16 << 20
_READ_CACHE_BYTES = 8 << 20
_BYTES_PER_REMEMBERED_CHUNK = 100
_KEY_MARK = b"digest key:"


class ValueHint(NamedTuple):
    """Where a value belongs. Only a hint, for finding an earlier value that is much like it."""

    thread_id: str
    namespace: str
    name: str


@dataclass(slots=True)
class _Tree:
    """A value as it was last stored."""

    data: bytes = b""
    root: int = 0
    leaves: list[int] = field(default_factory=list)
    offsets: list[int] = field(default_factory=lambda: [_HEAD])
    """Leaf i is `data[offsets[i]:offsets[i + 1]]`."""
    groups: dict[tuple[int, ...], int] = field(default_factory=dict)
    ungrouped: list[list[int]] = field(default_factory=list)
    """For each level, leaves first, the ids after its last complete group."""
    collections: int = -1
    """How many garbage collections the store had seen when `root` was known to exist."""


class Chunks:
    """Reads and writes values under one cipher, or none."""

    def __init__(
        self, connection: sqlite3.Connection, cipher: CipherProtocol | None, epoch: int
    ) -> None:
        self.connection = connection
        self.cipher = cipher
        self.epoch = epoch
        self._written: Cache[ValueHint, _Tree] = Cache(_WRITTEN_CACHE_BYTES)
        self._last_place: Cache[str, ValueHint] = Cache(1 << 20)
        # Ids are never reused, so what was read under an id cannot go stale.
        self._read: Cache[int, bytes] = Cache(_READ_CACHE_BYTES)
        self._digest_key: bytes | None = None
        self._last_id: int | None = None
        self._collections = 0
        self._counted_through = 0

    def begin(self) -> None:
        """Note a new transaction: other connections may have written since the last."""
        self._last_id = None

    def finish(self) -> None:
        """Call it at the end of a write transaction, when every new chunk is referred to."""
        if (self._last_id or 0) - self._counted_through >= MOST_UNCOUNTED:
            count_new(self.connection)

    def store(self, data: bytes, place: ValueHint) -> Slot:
        return seal(data, self.cipher) if len(data) <= _MAX_INLINE else self.root_of(data, place)

    def root_of(self, data: bytes, place: ValueHint) -> int:
        old = self._earlier(place)
        if old.root and old.data == data:
            tree = old
        else:
            tree = _Tree(data, collections=self._collections)
            self._cut(tree, old)
            self._finish(tree, old, data[:_HEAD] + data[tree.offsets[-1] :])
        self._remember(place, tree)
        return tree.root

    def concatenate(self, roots: list[int], place: ValueHint) -> int | None:
        if len(roots) < 2:
            return roots[0] if roots else None
        old = self._earlier(place)
        if old.leaves == roots:
            return old.root
        tree = _Tree(leaves=roots, collections=self._collections)
        self._finish(tree, old, b"")
        self._remember(place, tree)
        return tree.root

    def load(self, slot: Slot) -> bytes:
        if not isinstance(slot, int):
            return unseal(slot, self.cipher)
        return self._content(slot)

    def _content(self, chunk_id: int) -> bytes:
        if (content := self._read.get(chunk_id)) is not None:
            return content
        row = self.connection.execute(
            "SELECT children, data FROM checkpoint_chunks WHERE id = ?", (chunk_id,)
        ).fetchone()
        if row is None or not isinstance(row[0], bytes):
            raise corrupt(f"chunk {chunk_id} is missing")
        content = unseal(row[1], self.cipher, covering=row[0])
        if children := child_ids(chunk_id, row[0]):
            content = b"".join((content[:_HEAD], *map(self._content, children), content[_HEAD:]))
        if len(content) <= _READ_CACHE_BYTES // 64:  # Larger ones would push out their own parts.
            self._read.put(chunk_id, content, len(content))
        return content

    def _earlier(self, place: ValueHint) -> _Tree:
        """A stored value to compare with; a new thread or namespace borrows another's."""
        self._read_counters()
        tree = self._written.get(place)
        if tree is None and (other := self._last_place.get(place.name)):
            tree = self._written.get(other)
        if tree is None:
            return _Tree()
        if tree.collections != self._collections:
            # A root that survived a collection kept all of its descendants alive.
            query = "SELECT 1 FROM checkpoint_chunks WHERE id = ?"
            if not self.connection.execute(query, (tree.root,)).fetchone():
                return _Tree()
            tree.collections = self._collections
        return tree

    def _remember(self, place: ValueHint, tree: _Tree) -> None:
        size = len(tree.data) + _BYTES_PER_REMEMBERED_CHUNK * (len(tree.leaves) + 8)
        self._written.put(place, tree, size)
        self._last_place.put(place.name, place, len(place.name))

    def _cut(self, tree: _Tree, old: _Tree) -> None:
        """Fill in the leaves, cutting and hashing only where the data differs from `old`."""
        data, leaves, offsets = tree.data, tree.leaves, tree.offsets
        index: int | None = 0  # The leaf of `old` that should come next, while the two agree.
        positions: dict[int, int] = {}
        while True:
            if index is not None and (count := _shared_leaves(data, offsets[-1], old, index)):
                shift = offsets[-1] - old.offsets[index]
                ends = old.offsets[index + 1 : index + count + 1]
                offsets += [end + shift for end in ends] if shift else ends
                leaves += old.leaves[index : index + count]
                index += count
            if (end := chunk_end(data, offsets[-1])) is None:
                return
            leaf = self._intern(data[offsets[-1] : end], ())
            leaves.append(leaf)
            offsets.append(end)
            if index != len(old.leaves):
                positions = positions or {old_id: i for i, old_id in enumerate(old.leaves, 1)}
                index = positions.get(leaf)

    def _finish(self, tree: _Tree, old: _Tree, root_data: bytes) -> None:
        """Group the leaves, level upon level, and store the root."""
        done = 0
        if tree.leaves[: len(old.leaves)] == old.leaves:
            done = len(old.leaves)
            tree.groups = old.groups.copy()
            tree.ungrouped = [level.copy() for level in old.ungrouped]
        levels = tree.ungrouped
        for chunk_id in tree.leaves[done:]:
            for level in levels:
                level.append(chunk_id)
                if not group_is_complete(level):
                    break
                group = tuple(level)
                level.clear()
                chunk_id = tree.groups[group] = old.groups.get(group) or self._intern(b"", group)
            else:
                levels.append([chunk_id])
        tree.root = self._intern(root_data, [i for level in reversed(levels) for i in level])

    def _intern(self, data: bytes, children: Sequence[int]) -> int:
        """The id of the chunk with this content, which is stored if it is new."""
        packed = ormsgpack.packb(children)
        digest = hashlib.blake2b(packed + data, digest_size=20, key=self._key()).digest()
        query = "SELECT id FROM checkpoint_chunks WHERE digest = ?"
        if row := self.connection.execute(query, (digest,)).fetchone():
            return int(row[0])
        self._last_id = self._read_counters() + 1
        # The first reference is the collector's, which drops it once it has counted the children.
        self.connection.execute(
            "INSERT INTO checkpoint_chunks VALUES (?, 1, ?, ?, ?)",
            (self._last_id, digest, packed, seal(data, self.cipher, covering=packed)),
        )
        return self._last_id

    def _read_counters(self) -> int:
        """The highest id ever given out, deleted chunks included."""
        if self._last_id is None:
            row = self.connection.execute(
                """SELECT max(counted_through, (SELECT ifnull(max(id), 0) FROM checkpoint_chunks)),
                    collections, counted_through FROM checkpoint_collector"""
            ).fetchone()
            if row is None:
                raise corrupt("the collector's counters are missing")
            self._last_id, self._collections, self._counted_through = int(row[0]), row[1], row[2]
        return self._last_id

    def _key(self) -> bytes:
        """Under a cipher, digests are keyed: they confirm no guess, and keys share no chunk."""
        if self._digest_key is None:
            self._digest_key = self._find_or_create_key() if self.cipher else b""
        return self._digest_key

    def _find_or_create_key(self) -> bytes:
        query = "SELECT sealed FROM checkpoint_digest_keys ORDER BY rowid"
        for [sealed] in self.connection.execute(query).fetchall():
            with suppress(Unusable):  # Another cipher's key.
                if (plain := unseal(sealed, self.cipher)).startswith(_KEY_MARK):
                    return plain.removeprefix(_KEY_MARK)
        key = os.urandom(32)
        self.connection.execute(
            "INSERT INTO checkpoint_digest_keys VALUES (?)", (seal(_KEY_MARK + key, self.cipher),)
        )
        return key


def _shared_leaves(data: bytes, position: int, old: _Tree, index: int) -> int:
    """How many of the leaves of `old`, from `index` on, are found at `position` in `data`."""
    view, start = memoryview(old.data), old.offsets[index]

    def differs(count: int) -> bool:
        return not data.startswith(view[start : old.offsets[index + count]], position)

    remaining = len(old.leaves) - index
    if not differs(remaining):
        return remaining
    return bisect_left(range(1, remaining), True, key=differs)
