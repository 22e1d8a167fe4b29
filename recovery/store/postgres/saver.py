"""Checkpoints through LangGraph's `PostgresSaver`, made exact and fenced.

That saver keeps strings, numbers and metadata as JSONB, which has no NUL, NaN or enum and passes
by an encrypting serializer. It stores any other value once per version, so it misses a change
made in place, and it stores a growing list whole at each step. Here it is given only serialized
parts, whose versions are their digests. Where much of a value is new, the value goes to
`SharedValues`, and its parts only point into it.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any, Self, cast

import ormsgpack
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
from recovery.store.postgres.link import Link
from recovery.store.postgres.server import Server, Statements
from recovery.store.postgres.shared_values import SharedValues
from recovery.store.postgres.transactions import Fence
from recovery_checkpoints import CheckpointStoreError, UnserializableValue

_PART_BYTES = 8192
# A list's length is at its start, in a header that grows; the parts after it must not shift.
_HEADER_BYTES = {b"\xdc": 3, b"\xdd": 5}
_WORTH_SHARING = 16_384
_POINTER = "shared"
"""The type of a part that is packed as its own type, a root, a start and an end."""
_FIELDS, _METADATA = "__checkpoint__", "__metadata__"
_FORMAT = 4
_MOST_REMEMBERED = 256

MIGRATIONS = PostgresSaver.MIGRATIONS


class FencedSaver(BaseCheckpointSaver[str]):
    """A checkpointer for sync graphs. `fence_of` gives the fence for writes to a thread."""

    def __init__(
        self, server: Server, fence_of: Callable[[str], Fence], shared: SharedValues
    ) -> None:
        super().__init__()
        self._server = server
        self._fence_of = fence_of
        self._shared = shared
        self._versions = _Statements()
        self._stored: dict[tuple[str, str], tuple[str, dict[str, str]]] = {}
        """The last checkpoint put in each namespace, and its parts."""

    def __copy__(self) -> Self:
        saver = type(self)(self._server, self._fence_of, self._shared)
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
        dumped = {channel: self._dump(channel, value) for channel, value in whole}
        by_channel = {
            channel: {f"{text_cell(channel)}#{n}": part for n, part in enumerate(_cut(blob))}
            for channel, blob in dumped.items()
        }
        parts = {name: part for named in by_channel.values() for name, part in named.items()}
        digests = {name: _digest(part) for name, part in parts.items()}
        address = _address(config)
        place = address["thread_id"], address["checkpoint_ns"]
        last_id, last = self._stored.get(place, (None, {}))
        known = last if last_id == address.get("checkpoint_id") else {}
        new: Any = {name: digest for name, digest in digests.items() if known.get(name) != digest}
        large = {
            channel: bytes(dumped[channel][1])
            for channel, named in by_channel.items()
            if sum(len(named[name][1]) for name in named.keys() & new.keys()) >= _WORTH_SHARING
        }
        with self._faults(), self._shared.adding(address["thread_id"], large) as (roots, adding):
            for channel, root in roots.items():
                parts.update(_pointers(by_channel[channel], root))
            outline = {
                "v": _FORMAT,
                "id": checkpoint["id"],
                "channel_values": parts,
                "channel_versions": digests,
            }
            inner = _Statements()
            stored = inner.put({"configurable": address}, cast(Checkpoint, outline), {}, new)
            self._commit(address["thread_id"], adding + inner.statements)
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
            saved = self._server.read(lambda link: _Statements(link).get_tuple(at))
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
        most = None if wanted else limit
        with self._faults():
            found = self._server.read(
                lambda link: [*_Statements(link).list(config, before=before, limit=most)]
            )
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
        parts = saved.checkpoint["channel_values"]
        if missing := saved.checkpoint["channel_versions"].keys() - parts.keys():
            raise CheckpointStoreError(
                f"{self._server.address.shown} is damaged (checkpoint {saved.checkpoint['id']} "
                f"lacks {min(missing)}). Restore a backup."
            )

        load_shared = cache(self._shared.load)

        def resolved(part: Blob) -> Blob:
            if part[0] != _POINTER:
                return part
            kind, root, start, end = ormsgpack.unpackb(part[1])
            with self._faults():
                return kind, load_shared(root)[start:end]

        def value(channel: str) -> Any:
            own: list[Blob] = []
            while part := parts.get(f"{text_cell(channel)}#{len(own)}"):
                own.append(resolved(part))
            return self.serde.loads_typed((own[0][0], b"".join(data for _, data in own)))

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
    """Parts of a fixed size, so that a list which only grew shares all but its first and last."""
    kind, data = blob
    if len(data) <= _PART_BYTES:
        return [blob]
    header = _HEADER_BYTES.get(bytes(data[:1]), 1)
    starts = range(header, len(data), _PART_BYTES)
    return [(kind, data[:header]), *(("", data[at : at + _PART_BYTES]) for at in starts)]


def _pointers(parts: dict[str, Blob], root: bytes) -> Iterator[tuple[str, Blob]]:
    start = 0
    for name, (kind, data) in parts.items():
        yield name, (_POINTER, ormsgpack.packb((kind, root, start, start + len(data))))
        start += len(data)


def _digest(part: Blob) -> str:
    return hashlib.blake2b(part[0].encode() + b"\0" + part[1], digest_size=12).hexdigest()
