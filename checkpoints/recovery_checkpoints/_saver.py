"""LangGraph's checkpointer interface. Values are serialized outside the database's lock."""

from __future__ import annotations

import json
import os
import random
from asyncio import to_thread
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    PendingWrite,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from recovery_checkpoints import _deltas, _retention, _states, _transcripts
from recovery_checkpoints._chunks import Chunks
from recovery_checkpoints._database import Database
from recovery_checkpoints._encoding import Encoder, decode, split_cipher
from recovery_checkpoints._states import Key, Write
from recovery_checkpoints._threaded import ThreadedSaver

if TYPE_CHECKING:
    from langgraph.checkpoint.serde.types import _Transcript, _TranscriptRef

_THREADS_PER_TRANSACTION = 100
_VERSION_DIGITS = 32
_random = random.SystemRandom()


class RecoverySaver(ThreadedSaver):
    """A checkpointer on a SQLite file that stores unchanged data once.

    It serves sync and async graphs, and threads and processes may share its file.

    Args:
        path: The file, created with its folders if it is missing, or ":memory:".
        serde: The serializer. The default is LangGraph's, which never unpickles.
        synchronous: "NORMAL" survives a killed process; "FULL" also keeps the last
            checkpoints through a power cut, at the cost of a disk flush for each.
        timeout: Seconds to wait for another connection's write before giving up.

    Raises:
        CheckpointStoreError: From here or any method, when the file cannot be used.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        serde: SerializerProtocol | None = None,
        synchronous: Literal["NORMAL", "FULL"] = "NORMAL",
        timeout: float = 120.0,
    ) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"path must be the path of a file, not a {type(path).__name__}.")
        if synchronous not in ("NORMAL", "FULL"):
            raise ValueError(f"synchronous must be 'NORMAL' or 'FULL', not {synchronous!r}.")
        super().__init__(serde=serde)
        self._database = Database(path, synchronous=synchronous, timeout=timeout)
        self._encoder = Encoder()
        # In a list, so that the copies which LangGraph makes for each run share the caches.
        self._latest_chunks: list[Chunks] = []

    @property
    def path(self) -> str:
        """The file's absolute path, or ":memory:"."""
        return self._database.path

    def close(self) -> None:
        """Close the file, also for copies of this saver. Closing twice is harmless."""
        self._database.close()
        self._latest_chunks.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await to_thread(self.close)

    def __repr__(self) -> str:
        return f"RecoverySaver({self.path!r})"

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        """Store a checkpoint as it stands now, whatever `new_versions` says has changed."""
        key = _key(config)._replace(checkpoint_id=checkpoint["id"])
        parent_id = config["configurable"].get("checkpoint_id")
        encode = partial(self._encoder.encode, self.serde, key.thread_id)
        values, changes = {}, []
        for channel, value in checkpoint["channel_values"].items():
            if _transcripts.is_transcript(value):
                changes.append(_transcripts.change_of(channel, value, encode))
            else:
                values[channel] = encode(value, channel)
        fields = encode({**checkpoint, "channel_values": None}, "__checkpoint__")
        metadata = get_checkpoint_metadata(config, metadata)
        encoded_metadata = encode(metadata, "__metadata__")
        run_id = metadata.get("run_id")
        with self._transaction(write=True) as chunks:
            pointers = None
            if changes:
                refs = _transcripts.apply(chunks, key, parent_id, changes, new_versions)
                values.update({channel: encode(ref, channel) for channel, ref in refs.items()})
                pointers = json.dumps(refs)
            _states.insert(
                chunks,
                key,
                parent_id=parent_id,
                run_id=None if run_id is None else str(run_id),
                transcripts=pointers,
                metadata=encoded_metadata,
                fields=fields,
                values=values,
            )
        return _config(key)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        """Store a task's writes. Their checkpoint need not be stored yet."""
        key = _key(config)
        encode = partial(self._encoder.encode, self.serde, key.thread_id)
        encoded = [Write(task_id, name, encode(value, name, task_id)) for name, value in writes]
        with self._transaction(write=True) as chunks:
            _states.insert_writes(chunks, key, encoded, task_path)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """The checkpoint that `config` names, or else its thread's latest."""
        return self._read(_key(config))

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Checkpoints, newest first. Each is read when it is asked for, and no lock is kept."""
        wanted = (config or {}).get("configurable", {})
        bounds = {
            "thread_id = ?": wanted.get("thread_id"),
            "namespace = ?": wanted.get("checkpoint_ns"),
            "checkpoint_id = ?": wanted.get("checkpoint_id") or None,
            "checkpoint_id < ?": (before or {}).get("configurable", {}).get("checkpoint_id"),
        }
        given = {test: str(value) for test, value in bounds.items() if value is not None}
        if limit is not None and limit < 0:
            limit = None
        with self._database.transaction() as connection:
            keys = connection.execute(
                f"""SELECT thread_id, namespace, checkpoint_id FROM checkpoint_states
                WHERE {" AND ".join(given) or "1"} ORDER BY checkpoint_id DESC LIMIT ?""",
                (*given.values(), -1 if filter or limit is None else limit),
            ).fetchall()
        found = (
            self._read(key) for key in map(Key._make, keys) if self._matches(key, filter or {})
        )
        yield from islice((saved for saved in found if saved), limit)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        with self._transaction() as chunks:
            history = _deltas.read_history(chunks, _states.find(chunks, _key(config)), channels)
        result: dict[str, DeltaChannelHistory] = {}
        for channel, writes in history.writes.items():
            result[channel] = {"writes": [*map(self._pending_write, reversed(writes))]}
            if channel in history.seeds:
                result[channel]["seed"] = decode(self.serde, history.seeds[channel])
        return result

    def get_transcript(self, *, config: RunnableConfig, ref: _TranscriptRef) -> _Transcript:
        with self._transaction() as chunks:
            entries, has_later = _transcripts.read(chunks, _key(config), ref)
        return _transcripts.decoded(ref, entries, has_later, partial(decode, self.serde))

    def get_next_version(self, current: Any, channel: None = None) -> Any:
        """A later version of the same type, since a thread may come from another saver.

        New threads get the string form of LangGraph's own savers, so they can move there too.
        Those savers tell branches apart by the random suffix.
        """
        if isinstance(current, int | float):
            return current + 1
        number = (current or "0" * _VERSION_DIGITS).partition(".")[0]
        if number.isdecimal():
            version = f"{int(number) + 1:0{len(number)}}.{_random.getrandbits(32):010}"
            if version > (current or ""):
                return version
        # A form that we cannot count in: keep it as a prefix, and count after it.
        prefix, mark, count = current.rpartition("~")
        if mark and count.isdecimal() and len(count) == _VERSION_DIGITS:
            return f"{prefix}~{int(count) + 1:0{_VERSION_DIGITS}}"
        return f"{current}~{1:0{_VERSION_DIGITS}}"

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread's whole history. The copy shares the original's chunks."""
        if str(source_thread_id) != str(target_thread_id):
            with self._transaction(write=True) as chunks:
                _retention.copy_thread(chunks, str(source_thread_id), str(target_thread_id))

    def delete_thread(self, thread_id: str) -> None:
        self.delete_threads([thread_id])

    def delete_threads(self, thread_ids: Iterable[str]) -> None:
        """Delete threads, and return the space that only they used to the file system.

        Each thread goes whole or not at all. If the call is cut short, repeat it.
        """
        remaining = iter(_ids(thread_ids, "thread_ids"))
        while batch := [*islice(remaining, _THREADS_PER_TRANSACTION)]:
            with self._database.transaction(write=True) as connection:
                _retention.delete_threads(connection, batch)
        self._database.collect()

    async def adelete_threads(self, thread_ids: Iterable[str]) -> None:
        await to_thread(self.delete_threads, thread_ids)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Delete by `metadata["run_id"]`, sparing what a surviving DeltaChannel is rebuilt from."""
        with self._transaction(write=True) as chunks:
            _retention.delete_runs(chunks, self.serde, _ids(run_ids, "run_ids"))
        self._database.collect()

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Keep each namespace's latest checkpoint and what it is rebuilt from, or "delete" all."""
        if strategy == "delete":
            self.delete_threads(thread_ids)
            return
        if strategy != "keep_latest":
            raise ValueError(f"strategy must be 'keep_latest' or 'delete', not {strategy!r}.")
        for thread_id in _ids(thread_ids, "thread_ids"):
            with self._transaction(write=True) as chunks:
                _retention.keep_latest(chunks, self.serde, thread_id)
        self._database.collect()

    @contextmanager
    def _transaction(self, *, write: bool = False) -> Iterator[Chunks]:
        cipher = split_cipher(self.serde)[1]
        with self._database.transaction(write=write) as connection:
            epoch = self._database.epoch
            chunks = next(iter(self._latest_chunks), None)
            if chunks is None or chunks.epoch != epoch or chunks.cipher is not cipher:
                chunks = Chunks(connection, cipher, epoch)
                self._latest_chunks[:] = [chunks]
            chunks.begin()
            yield chunks
            if write:
                chunks.finish()

    def _read(self, key: Key) -> CheckpointTuple | None:
        with self._transaction() as chunks:
            if (row := _states.find(chunks, key)) is None:
                return None
            outline = _states.read_outline(chunks, row)
            values = _states.read_values(chunks, row, outline)
            metadata = chunks.load(row.metadata)
            writes = _states.read_writes(chunks, row.key)
        checkpoint = decode(self.serde, outline.fields)
        checkpoint["channel_values"] = {
            channel: decode(self.serde, value) for channel, value in values.items()
        }
        return CheckpointTuple(
            _config(row.key),
            checkpoint,
            decode(self.serde, metadata),
            _config(key._replace(checkpoint_id=row.parent_id)) if row.parent_id else None,
            [*map(self._pending_write, writes)],
        )

    def _matches(self, key: Key, wanted: Mapping[str, Any]) -> bool:
        if not wanted:
            return True
        with self._transaction() as chunks:
            if (row := _states.find(chunks, key)) is None:
                return False
            encoded = chunks.load(row.metadata)
        metadata = decode(self.serde, encoded)
        return all(_look_up(metadata, name) == value for name, value in wanted.items())

    def _pending_write(self, write: Write) -> PendingWrite:
        return write.task_id, write.channel, decode(self.serde, write.value)


def _key(config: RunnableConfig) -> Key:
    configurable = config.get("configurable") or {}
    if configurable.get("thread_id") is None:
        raise ValueError('A checkpointer needs config={"configurable": {"thread_id": ...}}.')
    return Key(
        str(configurable["thread_id"]),
        configurable.get("checkpoint_ns") or "",
        str(configurable.get("checkpoint_id") or ""),
    )


def _config(key: Key) -> RunnableConfig:
    return {
        "configurable": {
            "thread_id": key.thread_id,
            "checkpoint_ns": key.namespace,
            "checkpoint_id": key.checkpoint_id,
        }
    }


def _ids(ids: Iterable[object], name: str) -> list[str]:
    if isinstance(ids, str):  # Each of its characters would be taken for an id.
        raise TypeError(f"{name} must be a list of ids: pass [{ids!r}].")
    return [str(each) for each in ids]


def _look_up(metadata: Any, name: str) -> Any:
    """A key's value, or None. As in SqliteSaver, "a.b" reaches into a nested dict."""
    if name in metadata:
        return metadata[name]
    for part in name.split("."):
        metadata = metadata.get(part) if isinstance(metadata, dict) else None
    return metadata
