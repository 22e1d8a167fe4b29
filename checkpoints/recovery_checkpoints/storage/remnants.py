"""Zeroes the unused space inside a SQLite file's pages.

`secure_delete` zeroes a row where it stands. But when SQLite rebalances a tree it can leave copies
of rows in the unused middle of other pages, where they outlast their deletion. SQLite's own remedy
is `VACUUM`, which rewrites the whole file and locks every writer out meanwhile.

No byte that SQLite reads is changed here, so the work can be cut off anywhere. The layout is that
of https://sqlite.org/fileformat.html, under "B-tree Pages" and "Pointer Map or Ptrmap Pages".
"""

from __future__ import annotations

import math
import os
import struct
import time
from collections.abc import Iterator
from typing import BinaryIO

FIRST_PAGE = 2
"""Page 1 holds only the schema."""

_HEADER_BYTES = [{2: 12, 5: 12, 10: 8, 13: 8}.get(kind, 0) for kind in range(256)]
"""By the first byte of a tree's page: two kinds of interior page, and two of leaf."""
_TREE_ROLES = (b"\1", b"\5")
_MAP_ENTRY_BYTES = 5
_LOCK_BYTE = 0x40000000
_LARGEST_PAGE = 65536
# Reads of this size stay in the processor's cache.
_BYTES_PER_READ = 120 * 1024

_is_zero = bytes(_LARGEST_PAGE).startswith
_read_free_block = struct.Struct(">HH").unpack_from


class Pages:
    """A file with `auto_vacuum` on and an empty log, whose write lock the caller holds."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        header = self._read(0, 21)
        size = int.from_bytes(header[16:18])
        self._size = _LARGEST_PAGE if size == 1 else size
        self._usable = self._size - header[20]
        self._headers = struct.Struct(f">BHHH{self._size - 7}x").iter_unpack

    def wipe(self, first: int, deadline: float) -> int | None:
        """Go from page `first` until `time.monotonic` has passed. Returns where to go on."""
        count, changed = math.ceil(_BYTES_PER_READ / self._size), False
        try:
            while pages := self._read((first - 1) * self._size, count * self._size):
                for start, end in self._remnants(pages):
                    # Other pages may look like a tree's by chance.
                    if self._is_in_a_tree(first + start // self._size):
                        self._file.seek((first - 1) * self._size + start)
                        self._file.write(bytes(end - start))
                        changed = True
                first += count
                if time.monotonic() > deadline:
                    return first
            return None
        finally:
            if changed:
                os.fsync(self._file.fileno())

    def _remnants(self, pages: bytes) -> list[tuple[int, int]]:
        """The unused stretches that are not zero, if these pages are a tree's."""
        found, page = [], -self._size
        # This loop sees every page of the file, so its usual path does as little as it can.
        for kind, block, cells, content in self._headers(pages):
            page += self._size
            if (header := _HEADER_BYTES[kind]) and content <= self._usable:
                start, end = page + header + 2 * cells, page + (content or self._usable)
                if not _is_zero(pages[start:end]):
                    found.append((start, end))
                if block:
                    found += self._in_free_blocks(pages, page, block, end - page)
        return found

    def _in_free_blocks(
        self, pages: bytes, page: int, block: int, lowest: int
    ) -> Iterator[tuple[int, int]]:
        """These hold old rows in a file that was written without `secure_delete`."""
        while lowest <= block <= self._usable - 4:
            following, length = _read_free_block(pages, page + block)
            start, end = page + block + 4, page + block + length
            if block + length <= self._usable and not _is_zero(pages[start:end]):
                yield start, end
            lowest, block = block + max(length, 4), following

    def _is_in_a_tree(self, number: int) -> bool:
        """As the pointer map says, which is itself a page before those that it tells of."""
        span = self._usable // _MAP_ENTRY_BYTES + 1
        map_page = (number - FIRST_PAGE) // span * span + FIRST_PAGE
        # A map that would fall on the page of the lock bytes comes after it.
        map_page += map_page == _LOCK_BYTE // self._size + 1
        entry = (map_page - 1) * self._size + (number - map_page - 1) * _MAP_ENTRY_BYTES
        return number > map_page and self._read(entry, 1) in _TREE_ROLES

    def _read(self, start: int, length: int) -> bytes:
        self._file.seek(start)
        return self._file.read(length)
