"""Keeps checkpoints' large values among the journal's pieces, which a thread's runs share.

`PostgresSaver` shares nothing between its threads, and each attempt has one of its own. So every
turn of a conversation would store the whole history again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from recovery.errors import StoreError
from recovery.store import pieces
from recovery.store.encoding import from_text, text_cell
from recovery.store.journal import Lock, run_of_branch
from recovery.store.pieces import PieceWriter, RunKey
from recovery.store.postgres.server import Statements
from recovery.store.postgres.transactions import Transactions, in_dialect
from recovery_checkpoints.storage.errors import Unusable


class SharedValues:
    """Adds and reads values for a checkpointer. They last as long as their run."""

    def __init__(self, database: Transactions, try_lock: Callable[[str], Lock | None]) -> None:
        self._database = database
        self._try_lock = try_lock

    @contextmanager
    def adding(
        self, thread_id: str, values: dict[str, bytes]
    ) -> Iterator[tuple[dict[str, bytes], Statements]]:
        """The roots of those values that can be shared, and statements to commit inside."""
        run = self._run_of(thread_id) if values else None
        if run is None:
            yield {}, []
            return
        writer = PieceWriter(self._database, run, None, self._try_lock)
        try:
            roots = {name: root for name, data in values.items() if (root := writer.add(data))}
            yield roots, [(in_dialect(sql), cells) for sql, cells in writer.statements]
        finally:
            writer.end(committed=False)

    def load(self, root: bytes) -> bytes:
        with self._database.read() as connection:
            try:
                return pieces.load(connection, root, None)
            except Unusable as error:
                raise StoreError(f"A checkpoint cannot be read: {error}") from error

    def _run_of(self, thread_id: str) -> RunKey | None:
        """None also for an encrypted run, whose serializer gives bytes that share nothing."""
        if (run_id := run_of_branch(thread_id)) is None:
            return None
        query = "SELECT name, thread_id FROM runs WHERE id = ? AND encrypted = 0"
        with self._database.read() as connection:
            row = connection.execute(query, [text_cell(run_id)]).fetchone()
        return RunKey(run_id, *map(from_text, row)) if row else None
