"""What the journal does alike in every database."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path
from typing import Any, Self, Unpack

from recovery.errors import StoreError, UnknownRun, UsageError
from recovery.store import assembly, listing
from recovery.store.connection import Statement, Transactions
from recovery.store.deletion import Deletion
from recovery.store.encoding import from_json, from_text, text_cell, to_json
from recovery.store.encryption import HOW_TO_READ, cipher_of
from recovery.store.inbox import inbox_items
from recovery.store.journal import Blob, Deleted, EncryptedRun, Entry, Lock, RunWriter, own_run
from recovery.store.labels import Labels
from recovery.store.packing import pack
from recovery.store.pieces import RunKey
from recovery.store.reader import Reader
from recovery.store.rows import Row
from recovery.store.selection import Selection, condition, is_on, near_thread
from recovery.store.writer import SqlWriter, put
from recovery.values import InboxItem, Run, RunSummary, Status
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

    def runs(self, *, limit: int | None = None, **selection: Unpack[Selection]) -> list[RunSummary]:
        with self._reading() as reader:
            return listing.summaries(reader, condition(selection), limit)

    def outlines(self, *, limit: int | None = None, **selection: Unpack[Selection]) -> list[Run]:
        with self._reading() as reader:
            return listing.outlines(reader, condition(selection), limit)

    def inbox(self, *, limit: int | None = None, **selection: Unpack[Selection]) -> list[InboxItem]:
        return list(islice(inbox_items(self._reading, self, selection), limit and max(limit, 0)))

    def dismiss(self, run_id: str, *, by: str | None = None, note: str | None = None) -> Run:
        with self.amending(run_id) as (run, _):
            if run.status != Status.FAILED:
                raise UsageError(
                    f"Run {run.id} is {run.status}, and only a failed run can be dismissed. "
                    f"`recovery show {run.id}` says what can be done with it."
                )
            run.record_decision("dismiss", by=by, note=note)
        return run

    @contextmanager
    def amending(self, run_id: str) -> Iterator[tuple[Run, dict[str, Any]]]:
        with ExitStack() as owned:
            own_run(self, run_id, owned)
            run, (progress, _) = self.load(run_id, deferred=True), self.load_progress(run_id)
            yield run, progress
            view = copy.copy(self)
            view._cipher = self._cipher_for(run_id)
            view.writer(run_id).save(run, progress)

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
        try:
            cipher = self._cipher_for(run_id)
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
        ended = f"{_FINISHED} OR (status = 'running' AND cancelled = 1)"
        if Status.RUNNING in statuses:
            ended = f"{_FINISHED} OR status = 'running'"
        query = f"SELECT id, status, updated_at FROM runs WHERE {ended} ORDER BY number DESC"
        now = datetime.now(UTC)
        with self._reading() as reader:
            found = [r for r in reader.select(query) if not statuses or r["status"] in statuses]
            chosen = [
                from_text(row["id"])
                for row in found[keep:]
                if older_than is None
                or now - datetime.fromisoformat(row["updated_at"]) >= older_than
            ]
        pruned = self._deletion(ended).apply(chosen, dry_run=dry_run).deleted
        if not dry_run:
            self._tidy()
        return pruned

    def delete(
        self,
        run_ids: Sequence[str] | None = None,
        *,
        thread_id: str | None = None,
        labels: Labels | None = None,
        dry_run: bool = False,
    ) -> Deleted:
        if not (run_ids or labels or thread_id is not None):
            raise UsageError("Say which runs to delete: give their ids, a thread or a label.")
        named = [run_ids] if isinstance(run_ids, str) else dict.fromkeys(run_ids or ())
        labelled, cells = condition({"labels": labels})
        each_run = [(f"id = ? AND {labelled}", (text_cell(str(id)), *cells)) for id in named]
        ids = self._ids([(labelled, cells)] if run_ids is None else each_run, thread_id)
        outcome = self._deletion("1 = 1").apply(ids, dry_run=dry_run)
        # Even if nothing went just now: a deletion that was killed may have left bytes behind.
        if not dry_run and not self._tidy():
            raise StoreError(
                f"The runs are deleted, but their bytes stay in {self._place} while another "
                "process has a transaction open on it. End that, and repeat this deletion."
            )
        return outcome

    def delete_thread(self, name: str, thread_id: str, *, but: Sequence[str] = ()) -> list[str]:
        ids = [id for id in self._ids([condition({"name": name})], thread_id) if id not in but]
        if deleted := self._deletion("1 = 1").apply(ids).deleted:
            self._tidy()
        return deleted

    @abstractmethod
    def _writer(self, run: RunKey) -> SqlWriter: ...

    @abstractmethod
    def _checkpointer(self) -> Any: ...

    @abstractmethod
    def _checkpoint_tables(self) -> Sequence[str]:
        """The checkpointer's tables whose rows have a `thread_id`; none until it has been used."""

    @abstractmethod
    def _tidy(self) -> bool:
        """After a deletion: free space, and clear away the locks of dead processes.

        False if another process's transaction keeps deleted bytes in the store's files.
        """

    def _deletion(self, condition: str) -> Deletion:
        return Deletion(self._database, self.try_lock, self._checkpoint_tables, condition)

    def _ids(self, alternatives: list[Statement], thread_id: str | None) -> list[str]:
        """The runs that meet one of these conditions and are on the thread, if one is given.

        The oldest come first, so a deletion that is killed leaves the run that shows it is due.
        """
        near, more = ("1 = 1", ()) if thread_id is None else near_thread(str(thread_id))
        query = "SELECT id, thread_id FROM runs WHERE {} AND {} ORDER BY number"
        with self._reading() as reader:
            return [
                from_text(row["id"])
                for test, cells in alternatives
                for row in reader.select(query.format(test, near), *cells, *more)
                if thread_id is None or is_on(from_text(row["thread_id"]), str(thread_id))
            ]

    def _cipher_for(self, run_id: str) -> Cipher | None:
        """What to write this run with. Raises `EncryptedRun` if its key is not at hand."""
        if self._cipher is None:
            with self._reading(run_id) as reader, suppress(UnknownRun):
                if self._run_row(reader, run_id, "encrypted, packed")["encrypted"]:
                    return reader.cipher
        return self._cipher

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
        return UnknownRun(
            f"{self._place} has no run {run_id!r}. `recovery runs` lists its runs, less those "
            "that were pruned or deleted."
        )


@contextmanager
def checkpoint_faults() -> Iterator[None]:
    try:
        yield
    except CheckpointStoreError as error:
        raise StoreError(str(error)) from error
