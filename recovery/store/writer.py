"""Writes one run. `record` runs once for each step, so it does only what has to be done."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from recovery.errors import StoreError, UsageError
from recovery.store import assembly, rows
from recovery.store.connection import Connection, Statement, Transactions
from recovery.store.contents import Cells, Contents, Kind
from recovery.store.encoding import text_cell
from recovery.store.journal import Blob, Entry, Lock
from recovery.store.packing import pack
from recovery.store.pieces import PieceWriter, RunKey
from recovery.store.reader import Reader
from recovery.store.rows import Row
from recovery.store.selection import label_digest
from recovery.values import Attempt, Run, Step, Verdict
from recovery_checkpoints.storage.errors import Unusable
from recovery_checkpoints.storage.sealing import Cipher, WrongKey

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
_INDEX_LABEL = """INSERT INTO label_index SELECT ?, number, id FROM runs WHERE id = ?
    ON CONFLICT DO NOTHING"""


class SqlWriter:
    """Writes one run. Rows are encoded first, so other processes wait only for the SQL."""

    def __init__(
        self,
        database: Transactions,
        run: RunKey,
        cipher: Cipher | None,
        try_lock: Callable[[str], Lock | None],
    ) -> None:
        self._database = database
        self._run_id = run.id
        self._id = text_cell(run.id)
        self._cipher = cipher and _ReportingCipher(cipher)
        self._pieces = PieceWriter(database, run, self._cipher, try_lock)
        self._lock = threading.Lock()
        self._usage: dict[int, Row] = {}
        self._running: dict[_Place, dict[int, tuple[Any, Cells]]] = {}
        self._details: dict[_Place, list[Statement]] = {}
        """What stored the calls and checks of each running step."""
        self._indexed: set[tuple[str, str]] = set()
        # These two are None when only the store knows: after reopening a run, or a failed write.
        self._contents: Contents | None = None
        self._with_details: set[_Place] | None = None
        """The steps that have stored calls or checks."""

    def create(self, run: Run, progress: dict[str, Any], inputs: Blob | None) -> None:
        def statements() -> list[Statement]:
            given = dict(zip(("inputs_type", "inputs"), inputs or (None, None), strict=True))
            given = pack("runs", given, self._cipher, self._pieces, into="packed_inputs")
            own = put("runs", {"id": self._id, **self._run_row(run, progress), **given})
            attempts = (each for attempt in run.attempts for each in self._attempt(attempt))
            return [own, *self._labels(run), *attempts]

        self._write(statements, is_new=True)
        self._contents, self._with_details = Contents([]), set()

    def save(self, run: Run, progress: dict[str, Any], attempts: Sequence[Attempt] = ()) -> None:
        def statements() -> list[Statement]:
            own = _update("runs", self._run_row(run, progress), {"id": self._id})
            changed = (each for attempt in attempts for each in self._attempt(attempt))
            return [own, *self._labels(run), *changed]

        self._write(statements)

    def record(
        self,
        attempt: Attempt,
        steps: Sequence[Step] = (),
        entries: Sequence[Entry] = (),
        *,
        durable: bool = False,
    ) -> None:
        def statements() -> list[Statement]:
            found = self._usage_of(attempt)
            for step in steps:
                found += self._step(attempt.number, step)
            for entry in entries:
                found.append(self._put("ledger", {"run_id": self._id, **rows.entry_row(entry)}))
            return found

        self._write(statements, durable=durable)

    def confirm(self) -> None:
        """A file's lock cannot be taken from a process that lives, but the file can be."""
        with self._database.read() as connection:
            if not self._is_stored(connection):
                raise StoreError(
                    f"Run {self._run_id} is no longer in its store. Stop the processes that use "
                    "a store before you remove or restore it."
                )

    def _write(
        self, encode: Callable[[], list[Statement]], *, durable: bool = False, is_new: bool = False
    ) -> None:
        with self._lock:
            committed = False
            try:
                statements = encode() + self._pieces.statements
                with self._database.write(durable=durable) as connection:
                    if is_new and self._is_stored(connection):
                        raise UsageError(
                            f"The store already has a run {self._run_id!r}. Choose another id, or "
                            "resume that run."
                        )
                    for sql, cells in statements:
                        connection.execute(sql, cells)
                committed = True
            except Unusable as error:
                raise StoreError(f"Run {self._run_id} cannot be stored: {error}") from error
            finally:
                self._pieces.end(committed=committed)
                if not committed:
                    self._forget()

    def _is_stored(self, connection: Connection) -> bool:
        return bool(connection.execute("SELECT 1 FROM runs WHERE id = ?", [self._id]).fetchone())

    def _put(self, table: str, row: Row) -> Statement:
        return put(table, pack(table, row, self._cipher, self._pieces))

    def _run_row(self, run: Run, progress: dict[str, Any]) -> Row:
        row = {**rows.run_row(run, progress), "encrypted": int(self._cipher is not None)}
        return pack("runs", row, self._cipher, self._pieces)

    def _labels(self, run: Run) -> list[Statement]:
        """A run's labels are only ever added to."""
        new, self._indexed = run.labels.items() - self._indexed, set(run.labels.items())
        return [(_INDEX_LABEL, (label_digest(*label), self._id)) for label in sorted(new)]

    def _checks(self, key: Row, verdicts: list[Verdict]) -> list[Statement]:
        return [
            self._put("checks", {**key, "position": position, **rows.check_row(verdict)})
            for position, verdict in enumerate(verdicts)
        ]

    def _forget(self) -> None:
        """After a write that failed, assume nothing of what is stored."""
        self._usage, self._running, self._details, self._indexed = {}, {}, {}, set()
        self._contents = self._with_details = None

    def _attempt(self, attempt: Attempt) -> list[Statement]:
        key = {"run_id": self._id, "attempt": attempt.number}
        row = rows.attempt_row(attempt)
        self._usage[attempt.number] = {name: row[name] for name in rows.usage_row(attempt.usage)}
        return [
            self._put("attempts", key | row),
            self._put("attempt_states", key | rows.attempt_state_row(attempt)),
            (
                "DELETE FROM checks WHERE run_id = ? AND attempt = ? AND step IS NULL",
                (self._id, attempt.number),
            ),
            *self._checks({**key, "step": None}, attempt.trace.checks),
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
        statements = [
            self._put("steps", key | rows.step_row(step, store("input", step.input), output))
        ]
        details = []
        for position, call in enumerate(step.model_calls):
            row = rows.model_call_row(call, store("prompt", call.prompt))
            details.append(self._put("model_calls", {**key, "position": position, **row}))
        for position, tool_call in enumerate(step.tool_calls):
            row = rows.tool_call_row(tool_call)
            details.append(self._put("tool_calls", {**key, "position": position, **row}))
        details += self._checks(key, step.checks)
        stored = self._details.pop(place, [])
        if step.status == "running":
            self._details[place] = details
        if stored and details[: len(stored)] == stored:
            details = details[len(stored) :]
        elif self._with_details is None or place in self._with_details:
            statements += [(sql, (self._id, *place)) for sql in _CLEAR_STEP]
        if details and self._with_details is not None:
            self._with_details.add(place)
        new = [
            self._put("contents", {"run_id": self._id, **c._asdict()}) for c in contents.take_new()
        ]
        return statements + details + new

    def _stored_contents(self) -> Contents:
        with self._database.read() as connection:
            stored = Reader(connection, self._cipher).rows_of_run("contents", self._run_id)
            return Contents(assembly.contents_from(stored))


class _ReportingCipher:
    """The user's cipher, whose failure to encrypt is a fault of the store and not of a step."""

    def __init__(self, cipher: Cipher) -> None:
        self._cipher = cipher

    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]:
        try:
            return self._cipher.encrypt(plaintext)
        except Exception as error:
            raise StoreError(f"The checkpointer's cipher could not encrypt ({error!r}).") from error

    def decrypt(self, name: str, ciphertext: bytes) -> bytes:
        try:
            return self._cipher.decrypt(name, ciphertext)
        except OSError as error:
            raise WrongKey(f"its cipher could not be reached ({error}).") from error


def put(table: str, row: Row) -> Statement:
    """Insert the row; in a table whose rows change, replace the one with its key."""
    # Python's sqlite3 is slow to bind None, and a column that is left out is NULL too.
    given = {column: cell for column, cell in row.items() if cell is not None}
    return _insert_sql(table, tuple(row), tuple(given)), tuple(given.values())


def _update(table: str, row: Row, key: Row) -> Statement:
    return _update_sql(table, tuple(row), tuple(key)), (*row.values(), *key.values())


@cache
def _insert_sql(table: str, columns: tuple[str, ...], given: tuple[str, ...]) -> str:
    sql = f"INSERT INTO {table} ({', '.join(given)}) VALUES ({', '.join('?' * len(given))})"
    if key := _KEYS.get(table):
        changes = ", ".join(f"{name} = excluded.{name}" for name in columns if name not in key)
        sql += f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {changes}"
    return sql


@cache
def _update_sql(table: str, columns: tuple[str, ...], key: tuple[str, ...]) -> str:
    changes = ", ".join(f"{name} = ?" for name in columns)
    return f"UPDATE {table} SET {changes} WHERE {' AND '.join(f'{name} = ?' for name in key)}"
