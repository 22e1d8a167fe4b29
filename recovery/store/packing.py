"""Cells that are not kept in their columns: an encrypted run's, and large ones.

Such a column is NULL, and the row's `packed` holds a sealed pair of maps by column: the cells
themselves, and for large ones the root of their pieces.
"""

from __future__ import annotations

import ormsgpack

from recovery.store import pieces
from recovery.store.connection import Connection
from recovery.store.pieces import PieceWriter
from recovery.store.rows import Row
from recovery_checkpoints.storage.sealing import Cipher, WrongKey, seal, unseal

LARGE = 8192
"""Characters or bytes from which a cell is worth sharing."""

# Any other text is encrypted, so a column that is added later cannot leak by oversight.
_CLEAR = {"run_id", "status", "state", "kind", "effect", "outcome", "kept_from"}
_CLEAR_IN_RUNS = {
    "id",
    "name",
    "thread_id",
    "parent",
    "family",
    "status",
    "started_at",
    "updated_at",
}
# Replies, arguments, results and diagnoses stay in their columns, where SQL can read them.
_SHAREABLE = {
    "runs": ("inputs", "output"),
    "attempt_states": ("inputs", "output"),
    "contents": ("data",),
    "model_calls": ("recording",),
    "tool_calls": ("recording",),
    "ledger": ("payload",),
}
# A cipher that does not authenticate gives noise for a wrong key, which this tells from data.
_MARK = b"cells:"


def pack(
    table: str,
    row: Row,
    cipher: Cipher | None,
    writer: PieceWriter | None = None,
    into: str = "packed",
) -> Row:
    """Changes `row` to what is stored, and returns it."""
    cells, roots = {}, {}
    for column in _SHAREABLE.get(table, ()):
        cell = row.get(column)
        if writer is not None and cell is not None and len(cell) >= LARGE:
            is_text = isinstance(cell, str)
            if root := writer.add(cell.encode() if is_text else bytes(cell)):
                roots[column], row[column] = (root, is_text), None
    if cipher is not None:
        clear = _CLEAR_IN_RUNS if table == "runs" else _CLEAR
        for column, cell in row.items():
            if cell is not None and not isinstance(cell, int | float) and column not in clear:
                cells[column], row[column] = cell if isinstance(cell, str) else bytes(cell), None
    row[into] = seal(_MARK + ormsgpack.packb((cells, roots)), cipher) if cells or roots else None
    return row


def unpack(connection: Connection, row: Row, cipher: Cipher | None) -> Row:
    """The reverse of `pack`, for the columns that were selected."""
    for column in [column for column in row if column.startswith("packed")]:
        if (packed := row.pop(column)) is None:
            continue
        if not (plain := unseal(packed, cipher)).startswith(_MARK):
            raise WrongKey
        cells, roots = ormsgpack.unpackb(plain.removeprefix(_MARK))
        row.update((name, cell) for name, cell in cells.items() if name in row)
        for name, (root, is_text) in roots.items():
            if name in row:
                data = pieces.load(connection, root, cipher)
                row[name] = data.decode() if is_text else data
    return row
