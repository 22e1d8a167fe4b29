"""Large cells, stored as trees of pieces that the runs of one thread share.

Each turn of a conversation has the whole history in its input and its output, and one image may be
in five cells of a run. A cell is cut where its content decides, so equal stretches become equal
pieces wherever they stand. A piece has data or children, and is stored once under its digest.

Pieces are shared within a *scope*: a thread, or a run that has none. `piece_roots` says which
trees each run needs, and `sweep` deletes the rest of a scope. A writer that counts on pieces being
there holds the scope's lock, as `sweep`'s caller does. An encrypted run's digests are keyed with a
secret from `piece_keys`, so they confirm no guess.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from recovery.store.connection import Connection, Statement, Transactions
from recovery.store.encoding import text_cell
from recovery.store.journal import Lock
from recovery_checkpoints.storage.boundaries import chunk_end
from recovery_checkpoints.storage.sealing import Cipher, WrongKey, seal, unseal

_DIGEST_BYTES = 16
_COARSENESS = 4
"""Pieces hold about 2 kB."""
_MOST_CHILDREN = 32
_DIGESTS_PER_QUERY = 500
_KEY_MARK = b"piece key:"

_ADD_PIECE = "INSERT INTO pieces VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
_ADD_ROOT = "INSERT INTO piece_roots VALUES (?, ?, ?) ON CONFLICT DO NOTHING"


class RunKey(NamedTuple):
    """A run's id, with the workflow and the thread that it belongs to."""

    id: str
    name: str
    thread_id: str | None


def lock_name(scope: bytes) -> str:
    return f"pieces/{scope.hex()}"


class PieceWriter:
    """Prepares one run's pieces, a transaction at a time. Not thread-safe."""

    def __init__(
        self,
        database: Transactions,
        run: RunKey,
        cipher: Cipher | None,
        try_lock: Callable[[str], Lock | None],
    ) -> None:
        self._database = database
        self._run = run
        self._cipher = cipher
        self._try_lock = try_lock
        shared_by = [run.id] if run.thread_id is None else [run.name, run.thread_id]
        self._scope = _digest(json.dumps(shared_by).encode(), b"")
        self._lock: Lock | None = None
        self._key: bytes | None = None
        self._roots: dict[bytes, bytes] = {}
        """By the digest of a whole cell, for the cells that this run has stored."""
        self._added: set[bytes] = set()
        self.statements: list[Statement] = []
        """What the current transaction must also execute."""

    def add(self, data: bytes) -> bytes | None:
        """The root of `data`'s tree. None while the scope is busy: keep it in its cell then."""
        whole = _digest(data, b"")
        if whole not in self._roots:
            if self._run.thread_id is not None:
                self._lock = self._lock or self._try_lock(lock_name(self._scope))
                if self._lock is None:
                    return None
            self._roots[whole] = self._add_tree(data)
        return self._roots[whole]

    def end(self, *, committed: bool) -> None:
        """Call it after each transaction."""
        self.statements, self._added = [], set()
        if not committed:
            self._roots, self._key = {}, None
        lock, self._lock = self._lock, None
        if lock is not None:
            lock.release()

    def _add_tree(self, data: bytes) -> bytes:
        key = self._key = self._key or self._find_or_create_key()
        root, leaves, groups = _tree(data, key)
        missing: list[bytes] = []
        level = {root}
        with self._database.read() as connection:
            # A piece that is stored has all its descendants, so only new branches are followed.
            while level := level - self._added:
                level -= {digest for (digest,) in _select(connection, "digest", level)}
                missing += level
                self._added |= level
                level = {child for digest in level for child in _split(groups.get(digest))}
        for digest in missing:
            sealed = seal(leaves[digest], self._cipher, digest) if digest in leaves else None
            self.statements.append((_ADD_PIECE, (digest, self._scope, groups.get(digest), sealed)))
        self.statements.append((_ADD_ROOT, (text_cell(self._run.id), root, self._scope)))
        return root

    def _find_or_create_key(self) -> bytes:
        """The scope is part of every key, so that no two scopes have a piece in common."""
        if self._cipher is None:
            return self._scope
        with self._database.read() as connection:
            query = "SELECT sealed FROM piece_keys WHERE scope = ?"
            stored = connection.execute(query, [self._scope]).fetchall()
        for (sealed,) in stored:
            with suppress(WrongKey):
                if (plain := unseal(sealed, self._cipher)).startswith(_KEY_MARK):
                    return self._scope + plain.removeprefix(_KEY_MARK)
        secret = os.urandom(32)
        cells = (self._scope, seal(_KEY_MARK + secret, self._cipher))
        self.statements.append(("INSERT INTO piece_keys VALUES (?, ?)", cells))
        return self._scope + secret


def load(connection: Connection, root: bytes, cipher: Cipher | None) -> bytes:
    children: dict[bytes, list[bytes]] = {}
    leaves: dict[bytes, bytes] = {}
    level = {root}
    while level:
        for digest, joined, sealed in _select(connection, "digest, children, data", level):
            if joined is None:
                leaves[digest] = unseal(sealed, cipher, digest)
            else:
                children[digest] = _split(joined)
        below = {child for digest in level for child in children.get(digest, ())}
        level = below.difference(children, leaves)

    def content(digest: bytes) -> bytes:
        return leaves[digest] if digest in leaves else b"".join(map(content, children[digest]))

    return content(root)


def scopes_of(connection: Connection, run_id: str) -> set[bytes]:
    query = "SELECT DISTINCT scope FROM piece_roots WHERE run_id = ?"
    return {scope for (scope,) in connection.execute(query, [text_cell(run_id)])}


def sweep(connection: Connection, scope: bytes, leaving: Collection[str]) -> list[Statement]:
    """Statements that delete the pieces which only the runs that are leaving need."""
    gone = set(map(text_cell, leaving))
    roots = connection.execute("SELECT run_id, root FROM piece_roots WHERE scope = ?", [scope])
    needed = [root for run_id, root in roots if run_id not in gone]
    if not needed:
        return [(f"DELETE FROM {t} WHERE scope = ?", (scope,)) for t in ("pieces", "piece_keys")]
    query = "SELECT digest, children FROM pieces WHERE scope = ?"
    unneeded = dict(connection.execute(query, [scope]).fetchall())
    while needed:
        needed += _split(unneeded.pop(needed.pop(), None))
    return [("DELETE FROM pieces WHERE digest = ?", (digest,)) for digest in unneeded]


def _tree(data: bytes, key: bytes) -> tuple[bytes, dict[bytes, bytes], dict[bytes, bytes]]:
    """The root, each leaf's data, and each group's children, all by digest."""
    groups: dict[bytes, bytes] = {}
    leaves, level, start = {}, [], 0
    while start < len(data):
        end = chunk_end(data, start, _COARSENESS) or len(data)
        level.append(_digest(data[start:end], key))
        leaves[level[-1]], start = data[start:end], end
    while len(level) > 1:
        joined = [*map(b"".join, _grouped(level))]
        level = [_digest(children, key, b"group") for children in joined]
        groups.update(zip(level, joined, strict=True))
    return level[0], leaves, groups


def _grouped(digests: list[bytes]) -> Iterator[list[bytes]]:
    """The digests decide where a group ends, so a change in one group leaves the others alone."""
    group: list[bytes] = []
    for digest in digests:
        group.append(digest)
        if len(group) == _MOST_CHILDREN or (len(group) > 1 and digest[0] % 8 == 0):
            yield group
            group = []
    if group:
        yield group


def _digest(data: bytes, key: bytes, kind: bytes = b"") -> bytes:
    return hashlib.blake2b(data, digest_size=_DIGEST_BYTES, key=key, person=kind).digest()


def _split(children: bytes | None) -> list[bytes]:
    joined = children or b""
    return [joined[at : at + _DIGEST_BYTES] for at in range(0, len(joined), _DIGEST_BYTES)]


def _select(connection: Connection, columns: str, digests: Collection[bytes]) -> list[Any]:
    wanted, rows = list(digests), []
    for start in range(0, len(wanted), _DIGESTS_PER_QUERY):
        batch = wanted[start : start + _DIGESTS_PER_QUERY]
        query = f"SELECT {columns} FROM pieces WHERE digest IN ({', '.join('?' * len(batch))})"
        rows += connection.execute(query, batch).fetchall()
    return rows
