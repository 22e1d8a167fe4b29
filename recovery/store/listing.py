"""Lists runs, the most recently created first, without reading their steps."""

from __future__ import annotations

from recovery.store import assembly
from recovery.store.connection import Statement
from recovery.store.encoding import count_cell
from recovery.store.encryption import UNREADABLE
from recovery.store.reader import Reader
from recovery.store.rows import Row
from recovery.values import Run, RunSummary

_ENCRYPTED_CELLS = "CASE WHEN encrypted = 1 THEN packed END"


def summaries(reader: Reader, where: Statement, limit: int | None) -> list[RunSummary]:
    chosen = _newest(f"number, labels, parent, {_ENCRYPTED_CELLS} AS packed", where[0], limit)
    query = f"""SELECT * FROM ({chosen}) AS chosen JOIN run_summaries USING (number)
        ORDER BY number DESC"""
    return [assembly.summary_from(_legible(reader, row)) for row in reader.select(query, *where[1])]


def outlines(reader: Reader, where: Statement, limit: int | None) -> list[Run]:
    columns = "number, id, name, thread_id, status, reason, repairs, started_at, updated_at, "
    columns += f"labels, decisions, parent, {_ENCRYPTED_CELLS} AS packed_run"
    query = f"""SELECT chosen.*, attempt, repair, failure, diagnosis, model_calls, input_tokens,
        output_tokens, cost_usd, packed FROM ({_newest(columns, where[0], limit)}) AS chosen
        JOIN attempts ON run_id = chosen.id ORDER BY number DESC, attempt"""
    return assembly.outlines_from(_legible(reader, row) for row in reader.select(query, *where[1]))


def _newest(columns: str, condition: str, limit: int | None) -> str:
    query = f"SELECT {columns} FROM runs WHERE {condition} ORDER BY number DESC"
    return query if limit is None else f"{query} LIMIT {count_cell(max(limit, 0)):d}"


def _legible(reader: Reader, row: Row) -> Row:
    """A run that cannot be decrypted is listed all the same, and its reason says so."""
    return reader.unpacked_if_possible(row) or {**row, "reason": UNREADABLE}
