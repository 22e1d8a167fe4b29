"""Rows as they were before `packing`."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from recovery.errors import StoreError
from recovery.store.connection import Connection
from recovery.store.encoding import text_cell
from recovery.store.encryption import cipher_from_environment
from recovery.store.packing import unpack
from recovery.store.rows import Row
from recovery_checkpoints.storage.sealing import Cipher, WrongKey, is_encrypted


class Reader:
    """Queries in one transaction. Without a cipher it tries the environment's on encrypted rows."""

    def __init__(self, connection: Connection, cipher: Cipher | None) -> None:
        self.connection = connection
        self._cipher = cipher

    def select(self, query: str, *cells: Any) -> list[Row]:
        """Rows as they are stored."""
        cursor = self.connection.execute(query, cells)
        columns = [column[0] for column in cursor.description]
        return [dict(zip(columns, row, strict=True)) for row in cursor]

    def rows_of_run(self, table: str, run_id: str) -> list[Row]:
        query = f"SELECT * FROM {table} WHERE run_id = ?"
        return [self.unpacked(row) for row in self.select(query, text_cell(run_id))]

    def unpacked(self, row: Row) -> Row:
        """Fills in the columns that `row` has. Raises `WrongKey` if it cannot be decrypted."""
        cipher = self._cipher
        if cipher is None and any(is_encrypted(row[c]) for c in row if c.startswith("packed")):
            cipher = self.cipher
        try:
            return unpack(self.connection, row, cipher)
        except OSError as error:
            raise StoreError(f"The cipher could not decrypt a run ({error}).") from error

    def unpacked_if_possible(self, row: Row) -> Row | None:
        try:
            return self.unpacked(dict(row))
        except WrongKey:
            return None

    @cached_property
    def cipher(self) -> Cipher | None:
        """The one for encrypted rows."""
        return self._cipher or cipher_from_environment()
