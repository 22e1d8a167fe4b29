"""Writes one run. `record` runs once for each step, so it does only what has to be done."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

from recovery.errors import StoreError, UsageError
from recovery.store import rows
from recovery.store.connection import Connection, Transactions
from recovery.store.contents import Cells, Content, Contents, Kind
from recovery.store.encoding import text_cell
from recovery.store.journal import Blob, Entry
from recovery.store.rows import Row
from recovery.values import Attempt, Run, Step, Verdict

Statement = tuple[str, tuple[Any, ...]]
_Place = tuple[int, int]
"""An attempt's number and a step's index."""

_STEP = ("run_id", "attempt", "step")
_KEYS = {
    "attempts": ("run_id", "attempt"),
    "attempt_states": ("run_id", "attempt"),
    "steps": _STEP,
    "ledger": ("run_id", "id"),
    "launches": ("run_id",),
}
_CLEAR_STEP = [
    f"DELETE FROM {table} WHERE run_id = ? AND attempt = ? AND step = ?"
    for table in ("model_calls", "tool_calls", "checks")
]


class SqlWriter:
    """Rows are encoded before the transaction begins, so other processes wait only for the SQL."""

    def __init__(self, database: Transactions, run_id: str) -> None:
        self._database = database
        self._run_id = run_id
        self._id = text_cell(run_id)
        self._lock = threading.Lock()
        self._usage: dict[int, Row] = {}
        self._running: dict[_Place, dict[int, tuple[Any, Cells]]] = {}
        # None where the store must be asked. The set has the steps with calls or checks.
        self._contents: Contents | None = None
        self._with_details: set[_Place] | None = None

    def create(self, run: Run, progress: dict[str, Any], inputs: Blob | None) -> None:
        inputs_type, data = inputs or (None, None)
        own = {"id": self._id, **rows.run_row(run, progress)}
        statements = [put("runs", {**own, "inputs_type": inputs_type, "inputs": data})]
        for attempt in run.attempts:
            statements += self._attempt(attempt)
        with self._database.write() as connection:
            if connection.execute("SELECT 1 FROM runs WHERE id = ?", [self._id]).fetchone():
                raise UsageError(
                    f"The store already has a run {self._run_id!r}. Choose another id, or resume "
                    "that run."
                )
            _execute(connection, statements)
        self._contents, self._with_details = Contents([]), set()

    def save(self, run: Run, progress: dict[str, Any], attempts: Sequence[Attempt] = ()) -> None:
        with self._lock:
            try:
                statements = [_update("runs", rows.run_row(run, progress), {"id": self._id})]
                for attempt in attempts:
                    statements += self._attempt(attempt)
                with self._database.write() as connection:
                    _execute(connection, statements)
            except BaseException:
                self._forget()
                raise

    def record(
        self,
        attempt: Attempt,
        steps: Sequence[Step] = (),
        entries: Sequence[Entry] = (),
        *,
        durable: bool = False,
    ) -> None:
        with self._lock:
            try:
                statements = self._usage_of(attempt)
                for step in steps:
                    statements += self._step(attempt.number, step)
                for entry in entries:
                    statements.append(put("ledger", {"run_id": self._id, **rows.entry_row(entry)}))
                with self._database.write(durable=durable) as connection:
                    _execute(connection, statements)
            except BaseException:
                self._forget()
                raise

    def confirm(self) -> None:
        """A file's lock cannot be taken from a process that lives, but the file can be."""
        with self._database.read() as connection:
            if not connection.execute("SELECT 1 FROM runs WHERE id = ?", [self._id]).fetchone():
                raise StoreError(
                    f"Run {self._run_id} is no longer in its store. Stop the processes that use "
                    "a store before you remove or restore it."
                )

    def _forget(self) -> None:
        """After a write that failed, assume nothing of what is stored."""
        self._usage, self._running = {}, {}
        self._contents = self._with_details = None

    def _attempt(self, attempt: Attempt) -> list[Statement]:
        key = {"run_id": self._id, "attempt": attempt.number}
        row = rows.attempt_row(attempt)
        self._usage[attempt.number] = {name: row[name] for name in rows.usage_row(attempt.usage)}
        return [
            put("attempts", key | row),
            put("attempt_states", key | rows.attempt_state_row(attempt)),
            (
                "DELETE FROM checks WHERE run_id = ? AND attempt = ? AND step IS NULL",
                (self._id, attempt.number),
            ),
            *_checks({**key, "step": None}, attempt.trace.checks),
        ]

    def _usage_of(self, attempt: Attempt) -> list[Statement]:
        usage = rows.usage_row(attempt.usage)
        if attempt.number not in self._usage:
            with self._database.read() as connection:
                query = "SELECT 1 FROM attempts WHERE run_id = ? AND attempt = ?"
                if not connection.execute(query, (self._id, attempt.number)).fetchone():
                    return self._attempt(attempt)
        elif usage == self._usage[attempt.number]:
            return []
        self._usage[attempt.number] = usage
        return [_update("attempts", usage, {"run_id": self._id, "attempt": attempt.number})]

    def _step(self, attempt: int, step: Step) -> list[Statement]:
        contents = self._contents = self._contents or self._stored_contents()
        place = (attempt, step.index)
        key = {"run_id": self._id, "attempt": attempt, "step": step.index}
        # A step that loops over a model is written again and again, with all its calls so far.
        written = self._running.pop(place, {})
        if step.status == "running":
            self._running[place] = written

        def store(kind: Kind, value: Any) -> Cells:
            if id(value) not in written:
                written[id(value)] = value, contents.add(kind, value, step.agent or step.node)
            return written[id(value)][1]

        output = contents.add("output", step.output, step.node)
        statements = [put("steps", key | rows.step_row(step, store("input", step.input), output))]
        if self._with_details is None or place in self._with_details:
            statements += [(sql, (self._id, *place)) for sql in _CLEAR_STEP]
        details = _checks(key, step.checks)
        for position, call in enumerate(step.model_calls):
            row = rows.model_call_row(call, store("prompt", call.prompt))
            details.append(put("model_calls", {**key, "position": position, **row}))
        for position, tool_call in enumerate(step.tool_calls):
            row = rows.tool_call_row(tool_call)
            details.append(put("tool_calls", {**key, "position": position, **row}))
        if details and self._with_details is not None:
            self._with_details.add(place)
        new = [put("contents", {"run_id": self._id, **c._asdict()}) for c in contents.take_new()]
        return statements + details + new

    def _stored_contents(self) -> Contents:
        query = "SELECT id, kind, base_id, data FROM contents WHERE run_id = ? ORDER BY id"
        with self._database.read() as connection:
            return Contents([Content(*row) for row in connection.execute(query, [self._id])])


def put(table: str, row: Row) -> Statement:
    """Insert the row; in a table whose rows change, replace the one with its key."""
    return _insert_sql(table, tuple(row)), tuple(row.values())


def _checks(key: Row, verdicts: list[Verdict]) -> list[Statement]:
    return [
        put("checks", {**key, "position": position, **rows.check_row(verdict)})
        for position, verdict in enumerate(verdicts)
    ]


def _update(table: str, row: Row, key: Row) -> Statement:
    return _update_sql(table, tuple(row), tuple(key)), (*row.values(), *key.values())


def _execute(connection: Connection, statements: list[Statement]) -> None:
    for sql, cells in statements:
        connection.execute(sql, cells)


@cache
def _insert_sql(table: str, columns: tuple[str, ...]) -> str:
    sql = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
    if key := _KEYS.get(table):
        changes = ", ".join(f"{name} = excluded.{name}" for name in columns if name not in key)
        sql += f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"
    return sql


@cache
def _update_sql(table: str, columns: tuple[str, ...], key: tuple[str, ...]) -> str:
    changes = ", ".join(f"{name} = ?" for name in columns)
    return f"UPDATE {table} SET {changes} WHERE {' AND '.join(f'{name} = ?' for name in key)}"
