"""What the journal does alike in every database."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from recovery.errors import StoreError, UnknownRun, UsageError
from recovery.store import assembly
from recovery.store.connection import Connection, Transactions
from recovery.store.encoding import count_cell, from_json, from_text, text_cell, to_json
from recovery.store.journal import Blob, Entry, Lock, RunWriter, branch_thread
from recovery.store.rows import Row
from recovery.store.schema import RUN_TABLES
from recovery.store.writer import SqlWriter, put
from recovery.values import Run, RunSummary, Status
from recovery_checkpoints import CheckpointStoreError

# Each run of a batch takes one open file, for its lock.
_PRUNE_BATCH = 100


class SqlJournal(ABC):
    _database: Transactions
    _place: str
    """Names the store in messages."""

    def create(self, run: Run, progress: dict[str, Any], inputs: Blob | None) -> RunWriter:
        writer = self._writer(run.id)
        writer.create(run, progress, inputs)
        return writer

    def writer(self, run_id: str) -> RunWriter:
        with self._database.read() as connection:
            self._run_row(connection, run_id, "id")
        return self._writer(run_id)

    def load(self, run_id: str, *, deferred: bool = False) -> Run:
        with self._database.read() as connection:
            return assembly.run_from(
                self._run_row(connection, run_id, "*"),
                lambda table: _rows_of_run(connection, table, run_id),
                deferred=deferred,
            )

    def load_progress(self, run_id: str) -> tuple[dict[str, Any], Blob | None]:
        with self._database.read() as connection:
            row = self._run_row(connection, run_id, "progress, inputs_type, inputs")
            inputs = None if row["inputs"] is None else (row["inputs_type"], row["inputs"])
            return from_json(row["progress"]), inputs

    def load_entries(self, run_id: str) -> list[Entry]:
        with self._database.read() as connection:
            self._run_row(connection, run_id, "id")
            entries = map(assembly.entry_from, _rows_of_run(connection, "ledger", run_id))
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
        query = f"SELECT * FROM run_summaries WHERE {where} ORDER BY number DESC"
        if limit is not None:
            query += f" LIMIT {count_cell(max(limit, 0)):d}"
        with self._database.read() as connection:
            return list(map(assembly.summary_from, _select(connection, query, *given.values())))

    def outlines(
        self, *, name: str | None = None, status: Status | None = None, limit: int | None = None
    ) -> list[Run]:
        filters = {"name": name, "status": status}
        given = {column: text_cell(str(v)) for column, v in filters.items() if v is not None}
        where = " AND ".join(f"{column} = ?" for column in given) or "1 = 1"
        chosen = "SELECT number, id, name, thread_id, status, reason, repairs, started_at, "
        chosen += f"updated_at FROM runs WHERE {where} ORDER BY number DESC"
        if limit is not None:
            chosen += f" LIMIT {count_cell(max(limit, 0)):d}"
        query = f"""SELECT chosen.*, attempt, repair, failure, diagnosis, model_calls,
            input_tokens, output_tokens, cost_usd FROM ({chosen}) AS chosen
            JOIN attempts ON run_id = chosen.id ORDER BY number DESC, attempt"""
        with self._database.read() as connection:
            return assembly.outlines_from(_select(connection, query, *given.values()))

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
        row = {"run_id": text_cell(run_id), "options": to_json(options)}
        with self._database.write() as connection:
            connection.execute(*put("launches", row))

    def load_launch(self, run_id: str) -> dict[str, Any] | None:
        with self._database.read() as connection:
            found = _rows_of_run(connection, "launches", run_id)
            return dict(from_json(found[0]["options"])) if found else None

    @abstractmethod
    def try_lock(self, name: str) -> Lock | None: ...

    def ranked(self, run_id: str, rank: int) -> Self:
        return self

    @abstractmethod
    def checkpointer(self) -> Any: ...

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
        now = datetime.now(UTC)
        finished = [
            run
            for run in self.runs()
            if not run.status.resumable and (not statuses or run.status in statuses)
        ]
        chosen = [
            run.id
            for run in finished[keep:]
            if older_than is None or now - run.updated_at >= older_than
        ]
        pruned: list[str] = []
        for start in range(0, len(chosen), _PRUNE_BATCH):
            with ExitStack() as held:
                batch = []
                for run_id in chosen[start : start + _PRUNE_BATCH]:
                    if lock := self.try_lock(f"run/{run_id}"):
                        held.callback(lock.release)
                        batch.append(run_id)
                pruned += batch if dry_run else self._delete(batch)
        if not dry_run:
            self._tidy()
        return pruned

    def _writer(self, run_id: str) -> SqlWriter:
        return SqlWriter(self._database, run_id)

    @abstractmethod
    def _delete_checkpoints(self, threads: list[str]) -> None: ...

    @abstractmethod
    def _tidy(self) -> None:
        """After a prune: free space, and clear away the locks of dead processes."""

    def _delete(self, run_ids: list[str]) -> list[str]:
        """Checkpoints go first: a prune that is killed leaves runs that the next one finds."""
        finished, threads = [], []
        with self._database.read() as connection:
            for run_id in run_ids:
                # It may have changed between the listing and the lock.
                found = _select(
                    connection, "SELECT status FROM runs WHERE id = ?", text_cell(run_id)
                )
                if found and not Status(found[0]["status"]).resumable:
                    finished.append(run_id)
                    # A crash can leave the next attempt's checkpoints without its row.
                    last = len(_rows_of_run(connection, "attempts", run_id)) + 1
                    threads += [branch_thread(run_id, number) for number in range(1, last + 1)]
        if threads:
            with checkpoint_faults():
                self._delete_checkpoints(threads)
        ids = [(text_cell(run_id),) for run_id in finished]
        with self._database.write() as connection:
            for table in RUN_TABLES:
                connection.executemany(f"DELETE FROM {table} WHERE run_id = ?", ids)
            connection.executemany("DELETE FROM runs WHERE id = ?", ids)
        return finished

    def _run_row(self, connection: Connection, run_id: str, columns: str) -> Row:
        query = f"SELECT {columns} FROM runs WHERE id = ?"
        if found := _select(connection, query, text_cell(str(run_id))):
            return found[0]
        raise self._unknown(run_id)

    def _unknown(self, run_id: str) -> UnknownRun:
        return UnknownRun(f"{self._place} has no run {run_id!r}. `recovery runs` lists its runs.")


def _rows_of_run(connection: Connection, table: str, run_id: str) -> list[Row]:
    return _select(connection, f"SELECT * FROM {table} WHERE run_id = ?", text_cell(run_id))


def _select(connection: Connection, query: str, *cells: Any) -> list[Row]:
    cursor = connection.execute(query, cells)
    columns = [column[0] for column in cursor.description]
    return [dict(zip(columns, row, strict=True)) for row in cursor]


@contextmanager
def checkpoint_faults() -> Iterator[None]:
    try:
        yield
    except CheckpointStoreError as error:
        raise StoreError(str(error)) from error
