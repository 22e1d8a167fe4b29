"""Checkpoints through LangGraph's `PostgresSaver`, made exact and fenced.

That saver keeps strings, numbers and metadata as JSONB, which has no NUL, NaN or enum and passes
by an encrypting serializer. It stores any other value once per version, so it misses a change
made in place, and it stores a growing list whole at each step. Here it is given only serialized
pieces, whose versions are their digests.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Self, cast

import psycopg
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg.rows import dict_row

from recovery.errors import StoreError
from recovery.store.encoding import from_text, text_cell
from recovery.store.journal import Blob
from recovery.store.postgres.server import Link, Server
from recovery.store.postgres.transactions import Fence, Statements
from recovery_checkpoints import CheckpointStoreError, UnserializableValue

_PIECE_BYTES = 8192
# A list's length is at its start, in a header that grows; the pieces after it must not shift.
_HEADER_BYTES = {b"\xdc": 3, b"\xdd": 5}
_FIELDS, _METADATA = "__checkpoint__", "__metadata__"
_FORMAT = 4
_MOST_REMEMBERED = 256

MIGRATIONS = PostgresSaver.MIGRATIONS


class FencedSaver(BaseCheckpointSaver[str]):
    """Sync only. `fence_of` gives the fence for writes to a thread."""

    def __init__(self, server: Server, fence_of: Callable[[str], Fence]) -> None:
        super().__init__()
        self._server = server
        self._fence_of = fence_of
        self._versions = _Statements()
        self._stored: dict[tuple[str, str], tuple[str, dict[str, str]]] = {}
        """The last checkpoint put in each namespace, and its pieces."""

    def __copy__(self) -> Self:
        saver = type(self)(self._server, self._fence_of)
        saver.serde = self.serde
        return saver

    def get_next_version(self, current: Any, channel: None = None) -> str:
        return self._versions.get_next_version(current, channel)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Store a checkpoint as it stands now, whatever `new_versions` says has changed."""
        values = checkpoint["channel_values"]
        whole = [
            (_FIELDS, {**checkpoint, "channel_values": list(values)}),
            (_METADATA, get_checkpoint_metadata(config, metadata)),
            *values.items(),
        ]
        pieces = {
            f"{text_cell(channel)}#{number}": piece
            for channel, value in whole
            for number, piece in enumerate(_cut(self._dump(channel, value)))
        }
        digests = {name: _digest(piece) for name, piece in pieces.items()}
        address = _address(config)
        place = address["thread_id"], address["checkpoint_ns"]
        last_id, last = self._stored.get(place, (None, {}))
        known = last if last_id == address.get("checkpoint_id") else {}
        new: Any = {name: digest for name, digest in digests.items() if known.get(name) != digest}
        outline = {
            "v": _FORMAT,
            "id": checkpoint["id"],
            "channel_values": pieces,
            "channel_versions": digests,
        }
        inner = _Statements()
        stored = inner.put({"configurable": address}, cast(Checkpoint, outline), {}, new)
        self._commit(address["thread_id"], inner.statements)
        if len(self._stored) >= _MOST_REMEMBERED:
            self._stored = {}
        self._stored[place] = checkpoint["id"], digests
        return stored

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        dumped: Any = [(text_cell(name), self._dump(name, each, task_id)) for name, each in writes]
        address, inner = _address(config), _Statements()
        inner.put_writes({"configurable": address}, dumped, task_id, task_path)
        self._commit(address["thread_id"], inner.statements)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        at: RunnableConfig = {"configurable": _address(config)}
        with self._faults():
            saved = self._server.repeating(lambda link: _Statements(link).get_tuple(at))
        return self._load(saved) if saved else None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        wanted = (filter or {}).items()
        with self._faults(), self._server.link() as link:
            found = [
                *_Statements(link).list(config, before=before, limit=None if wanted else limit)
            ]
        loaded = map(self._load, found)
        return islice((s for s in loaded if all(s.metadata.get(k) == v for k, v in wanted)), limit)

    def delete_thread(self, thread_id: str) -> None:
        self.delete_threads([thread_id])

    def delete_threads(self, thread_ids: Iterable[str]) -> None:
        inner = _Statements()
        for thread_id in thread_ids:
            inner.delete_thread(thread_id)
        self._stored = {}
        with self._faults():
            Fence(self._server).commit(inner.statements)

    def _commit(self, thread_id: str, statements: Statements) -> None:
        with self._faults():
            self._fence_of(thread_id).commit(statements, repeatable=True)

    def _dump(self, channel: str, value: Any, task_id: str | None = None) -> Blob:
        try:
            return self.serde.dumps_typed(value)
        except Exception as error:
            raise UnserializableValue(channel, str(error) or repr(error), task_id) from error

    def _load(self, saved: CheckpointTuple) -> CheckpointTuple:
        pieces = saved.checkpoint["channel_values"]
        if missing := saved.checkpoint["channel_versions"].keys() - pieces.keys():
            raise CheckpointStoreError(
                f"{self._server.address.shown} is damaged (checkpoint {saved.checkpoint['id']} "
                f"lacks {min(missing)}). Restore a backup."
            )

        def value(channel: str) -> Any:
            parts: list[Blob] = []
            while piece := pieces.get(f"{text_cell(channel)}#{len(parts)}"):
                parts.append(piece)
            return self.serde.loads_typed((parts[0][0], b"".join(data for _, data in parts)))

        checkpoint = value(_FIELDS)
        checkpoint["channel_values"] = {name: value(name) for name in checkpoint["channel_values"]}
        writes = [
            (task, from_text(channel), self.serde.loads_typed(blob))
            for task, channel, blob in saved.pending_writes or ()
        ]
        return saved._replace(
            checkpoint=checkpoint, metadata=value(_METADATA), pending_writes=writes
        )

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            with self._server.faults():
                yield
        except StoreError as error:
            raise CheckpointStoreError(str(error)) from None


class _AsIs:
    """A serializer for values that are serialized already."""

    def dumps_typed(self, obj: Any) -> Blob:
        return cast(Blob, obj)

    def loads_typed(self, data: Blob) -> Any:
        return data


class _Statements(PostgresSaver):
    """Reads through `link`. Without one it collects its writes, for a fence to send."""

    def __init__(self, link: Link | None = None) -> None:
        super().__init__(cast(Any, link), serde=_AsIs())
        self._link = link
        self.statements: Statements = []

    @contextmanager
    def _cursor(self, *, pipeline: bool = False) -> Iterator[Any]:
        if self._link is None:
            yield self
            return
        with psycopg.Cursor(self._link, row_factory=dict_row) as cursor:
            cursor.format = psycopg.pq.Format.BINARY
            yield cursor

    def execute(self, sql: str, cells: Sequence[Any]) -> None:
        self.statements.append((sql, cells))

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self.statements += [(sql, cells) for cells in rows]


def _address(config: RunnableConfig) -> dict[str, Any]:
    """No more than the address, since the saver would copy the rest into its metadata."""
    given = config["configurable"]
    return {
        "thread_id": str(given["thread_id"]),
        "checkpoint_ns": given.get("checkpoint_ns") or "",
        "checkpoint_id": given.get("checkpoint_id"),
    }


def _cut(blob: Blob) -> list[Blob]:
    """Pieces of a fixed size, so that a list which only grew shares all but its first and last."""
    kind, data = blob
    if len(data) <= _PIECE_BYTES:
        return [blob]
    header = _HEADER_BYTES.get(bytes(data[:1]), 1)
    starts = range(header, len(data), _PIECE_BYTES)
    return [(kind, data[:header]), *(("", data[at : at + _PIECE_BYTES]) for at in starts)]


def _digest(piece: Blob) -> str:
    return hashlib.blake2b(piece[0].encode() + b"\0" + piece[1], digest_size=12).hexdigest()
