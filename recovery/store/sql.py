"""What the journal does alike in every database."""

from __future__ import annotations

import copy
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

from recovery.errors import StoreError, UnknownRun, UsageError
from recovery.store import assembly
from recovery.store.connection import Transactions
from recovery.store.deletion import Deletion
from recovery.store.encoding import count_cell, from_json, from_text, text_cell, to_json
from recovery.store.encryption import HOW_TO_READ, UNREADABLE, cipher_of
from recovery.store.journal import Blob, EncryptedRun, Entry, Lock, RunWriter
from recovery.store.packing import pack
from recovery.store.pieces import RunKey
from recovery.store.reader import Reader
from recovery.store.rows import Row
from recovery.store.writer import SqlWriter, put
from recovery.values import Run, RunSummary, Status
from recovery_checkpoints import CheckpointStoreError
from recovery_checkpoints.storage.errors import Unusable
from recovery_checkpoints.storage.sealing import Cipher, WrongKey

_FINISHED = f"status IN ({', '.join(repr(str(s)) for s in Status if not s.resumable)})"


class SqlJournal(ABC):
    """The `Journal`, but for its locks, its checkpointer and its connections."""

    location: Path | str
    _database: Transactions
    _place: str
    """Names the store in messages."""
    _cipher: Cipher | None = None
    _serde: Any = None
    """The serializer that `_cipher` is from."""

    def encrypted_like(self, serde: Any) -> Self:
        cipher = cipher_of(serde)
        if cipher is None and self._cipher is None:
            return self
        view = copy.copy(self)
        view._cipher, view._serde = cipher, cipher and serde
        return view

    def create(self, run: Run, progress: dict[str, Any], inputs: Blob | None) -> RunWriter:
        writer = self._writer(RunKey(run.id, run.name, run.thread_id))
        writer.create(run, progress, inputs)
        return writer

    def writer(self, run_id: str) -> RunWriter:
        with self._reading(run_id) as reader:
            row = self._run_row(reader, run_id, "name, thread_id, encrypted, packed")
        key = RunKey(run_id, from_text(row["name"]), from_text(row["thread_id"]))
        if row["encrypted"] and self._cipher is None:
            raise EncryptedRun(
                f"Run {run_id} is encrypted, and would go on in clear. Resume it with a graph "
                "whose checkpointer has the serializer that it began with.",
                key.thread_id,
            )
        return self._writer(key)

    def load(self, run_id: str, *, deferred: bool = False) -> Run:
        with self._reading(run_id) as reader:
            row = self._run_row(reader, run_id, f"{assembly.RUN_COLUMNS}, packed")
            return assembly.run_from(
                row, lambda table: reader.rows_of_run(table, run_id), deferred=deferred
            )

    def load_progress(self, run_id: str) -> tuple[dict[str, Any], Blob | None]:
        columns = "progress, inputs_type, inputs, packed, packed_inputs"
        with self._reading(run_id) as reader:
            row = self._run_row(reader, run_id, columns)
            inputs = None if row["inputs"] is None else (row["inputs_type"], row["inputs"])
            return from_json(row["progress"]), inputs

    def load_entries(self, run_id: str) -> list[Entry]:
        with self._reading(run_id) as reader:
            self._run_row(reader, run_id, "id")
            entries = map(assembly.entry_from, reader.rows_of_run("ledger", run_id))
            return sorted(entries, key=lambda entry: entry.id)

    def runs(
        self,
        *,
        name: str | None = None,
        thread_id: str | None = None,
        status: Status | None = None,
        limit: int | None = None,
    ) -> list[RunSummary]:
        filters = {"name": name, "thread_id": thread_id, "status": status}
        given = {column: text_cell(str(v)) for column, v in filters.items() if v is not None}
        where = " AND ".join(f"{column} = ?" for column in given) or "1 = 1"
        packed = "SELECT packed FROM runs WHERE number = run_summaries.number AND encrypted = 1"
        query = f"SELECT *, ({packed}) AS packed FROM run_summaries WHERE {where}"
        query += " ORDER BY number DESC"
        if limit is not None:
            query += f" LIMIT {count_cell(max(limit, 0)):d}"
        with self._reading() as reader:
            rows = reader.select(query, *given.values())
            return [assembly.summary_from(_for_listing(reader, row)) for row in rows]

    def outlines(
        self, *, name: str | None = None, status: Status | None = None, limit: int | None = None
    ) -> list[Run]:
        filters = {"name": name, "status": status}
        given = {column: text_cell(str(v)) for column, v in filters.items() if v is not None}
        where = " AND ".join(f"{column} = ?" for column in given) or "1 = 1"
        chosen = "SELECT number, id, name, thread_id, status, reason, repairs, started_at, "
        chosen += "updated_at, CASE WHEN encrypted = 1 THEN packed END AS packed_run "
        chosen += f"FROM runs WHERE {where} ORDER BY number DESC"
        if limit is not None:
            chosen += f" LIMIT {count_cell(max(limit, 0)):d}"
        query = f"""SELECT chosen.*, attempt, repair, failure, diagnosis, model_calls,
            input_tokens, output_tokens, cost_usd, packed FROM ({chosen}) AS chosen
            JOIN attempts ON run_id = chosen.id ORDER BY number DESC, attempt"""
        with self._reading() as reader:
            rows = reader.select(query, *given.values())
            return assembly.outlines_from(_for_listing(reader, row) for row in rows)

    def find(self, prefix: str) -> str:
        query = "SELECT id FROM runs WHERE id >= ? ORDER BY id LIMIT 6"
        start = text_cell(prefix) or ""
        with self._database.read() as connection:
            following = connection.execute(query, [start])
            found = [str(from_text(id_)) for (id_,) in following if id_.startswith(start)]
        if not found or not prefix:
            raise self._unknown(prefix)
        if len(found) > 1 and found[0] != prefix:
            listed = ", ".join(found[:5]) + (", …" if found[5:] else "")
            raise UsageError(f"Several runs begin with {prefix!r}: {listed}. Give more of the id.")
        return found[0]

    def save_launch(self, run_id: str, options: dict[str, Any]) -> None:
        cipher = self._cipher
        if cipher is None:
            try:
                with self._reading(run_id) as reader, suppress(UnknownRun):
                    if self._run_row(reader, run_id, "encrypted, packed")["encrypted"]:
                        cipher = reader.cipher
            except EncryptedRun:
                return
        row = {"run_id": text_cell(run_id), "options": to_json(options)}
        statement = put("launches", pack("launches", row, cipher))
        with self._database.write() as connection:
            connection.execute(*statement)

    def load_launch(self, run_id: str) -> dict[str, Any] | None:
        with self._reading(run_id) as reader:
            found = reader.rows_of_run("launches", run_id)
            return dict(from_json(found[0]["options"])) if found else None

    @abstractmethod
    def try_lock(self, name: str) -> Lock | None: ...

    def ranked(self, run_id: str, rank: int) -> Self:
        return self

    def checkpointer(self) -> Any:
        saver = self._checkpointer()
        if self._cipher is not None:
            saver = copy.copy(saver)
            saver.serde = self._serde
        return saver

    def prune(
        self,
        *,
        older_than: timedelta | None = None,
        statuses: Sequence[Status] = (),
        keep: int | None = None,
        dry_run: bool = False,
    ) -> list[str]:
        if keep is not None and keep < 0:
            raise UsageError(f"keep is {keep}. Give 0 or more.")
        condition = f"{_FINISHED} OR (status = 'running' AND cancelled = 1)"
        if Status.RUNNING in statuses:
            condition = f"{_FINISHED} OR status = 'running'"
        query = f"SELECT id, status, updated_at FROM runs WHERE {condition} ORDER BY number DESC"
        now = datetime.now(UTC)
        with self._reading() as reader:
            ended = [r for r in reader.select(query) if not statuses or r["status"] in statuses]
            chosen = [
                from_text(row["id"])
                for row in ended[keep:]
                if older_than is None
                or now - datetime.fromisoformat(row["updated_at"]) >= older_than
            ]
        pruned = self._deletion(condition).apply(chosen, dry_run=dry_run)
        if not dry_run:
            self._tidy()
        return pruned

    def delete_thread(self, name: str, thread_id: str, *, but: Sequence[str] = ()) -> list[str]:
        query = """SELECT id, thread_id FROM runs
            WHERE name = ? AND (thread_id = ? OR thread_id BETWEEN ? AND ?) ORDER BY number"""
        # The range holds all that begins with the thread and "|", which "}" follows.
        cells = map(text_cell, (name, thread_id, f"{thread_id}|", f"{thread_id}}}"))
        with self._reading() as reader:
            found = reader.select(query, *cells)
        ids = [from_text(r["id"]) for r in found if _is_on(from_text(r["thread_id"]), thread_id)]
        # The oldest go first, so a deletion that is killed leaves the run that shows it is due.
        if deleted := self._deletion("1 = 1").apply([id for id in ids if id not in but]):
            self._tidy()
        return deleted

    @abstractmethod
    def _writer(self, run: RunKey) -> SqlWriter: ...

    @abstractmethod
    def _checkpointer(self) -> Any: ...

    @abstractmethod
    def _delete_checkpoints(self, threads: list[str]) -> None: ...

    @abstractmethod
    def _tidy(self) -> None:
        """After a deletion: free space, and clear away the locks of dead processes."""

    def _deletion(self, condition: str) -> Deletion:
        delete_checkpoints = checkpoint_faults()(self._delete_checkpoints)
        return Deletion(self._database, self.try_lock, delete_checkpoints, condition)

    @contextmanager
    def _reading(self, run_id: str = "") -> Iterator[Reader]:
        with self._database.read() as connection:
            reader = Reader(connection, self._cipher)
            try:
                yield reader
            except WrongKey as error:
                given = "the key that was given is another" if reader.cipher else "no key was given"
                raise EncryptedRun(
                    f"Run {run_id} is encrypted like its graph's checkpointer, and {given}. "
                    + HOW_TO_READ,
                    from_text(self._run_row(reader, run_id, "thread_id")["thread_id"]),
                ) from error
            except Unusable as error:
                raise StoreError(f"{self._place} cannot be read: {error}") from error

    def _run_row(self, reader: Reader, run_id: str, columns: str) -> Row:
        query = f"SELECT {columns} FROM runs WHERE id = ?"
        if found := reader.select(query, text_cell(str(run_id))):
            return reader.unpacked(found[0])
        raise self._unknown(run_id)

    def _unknown(self, run_id: str) -> UnknownRun:
        return UnknownRun(f"{self._place} has no run {run_id!r}. `recovery runs` lists its runs.")


def _is_on(stored: str, thread_id: str) -> bool:
    """A run that is a node of another graph is stored under its thread, its node and its task."""
    return bool(re.fullmatch(r"(\|[^|]*:[0-9a-f-]{36}.*)?", stored.removeprefix(thread_id)))


def _for_listing(reader: Reader, row: Row) -> Row:
    """A run that cannot be decrypted is listed all the same, and its reason says so."""
    return reader.unpacked_if_possible(row) or {**row, "reason": UNREADABLE}


@contextmanager
def checkpoint_faults() -> Iterator[None]:
    try:
        yield
    except CheckpointStoreError as error:
        raise StoreError(str(error)) from error
