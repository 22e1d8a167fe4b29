"""Zeroes the unused space inside a SQLite file's pages.

`secure_delete` zeroes a row where it stands. But when SQLite rebalances a tree it can leave copies
of rows in the unused middle of other pages, where they outlast their deletion. SQLite's own remedy
is `VACUUM`, which rewrites the whole file and locks every writer out meanwhile.

No byte that SQLite reads is changed here, so the work can be cut off anywhere. The layout is that
of https://sqlite.org/fileformat.html, under "B-tree Pages" and "Pointer Map or Ptrmap Pages".
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from mmap import mmap

FIRST_MAP = 2
"""The number of the first pointer map. Page 1 holds only the schema."""

_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
"""By the first byte of a tree's page: two kinds of interior page, and two of leaf."""
_TREE_ROLES = (1, 5)
_MAP_ENTRY_BYTES = 5
_LOCK_BYTE = 0x40000000
_LARGEST_PAGE = 65536

_read_header = struct.Struct(">BHHH").unpack_from
_read_free_block = struct.Struct(">HH").unpack_from


def wipe(file: mmap, first_map: int) -> Iterator[int]:
    """Wipe the pages of one pointer map after another, and yield the number of each next map.

    The file must have `auto_vacuum` on, its log must be empty, and the caller holds the write lock.
    """
    size = int.from_bytes(file[16:18])
    size = _LARGEST_PAGE if size == 1 else size
    usable, pages = size - file[20], len(file) // size
    span = usable // _MAP_ENTRY_BYTES + 1
    for due in range(first_map, pages + 1, span):
        # A map that would fall on the page of the lock bytes comes after it.
        number = due + (due == _LOCK_BYTE // size + 1)
        start, mapped = (number - 1) * size, min(due + span - 1, pages) - number
        roles = file[start : start + mapped * _MAP_ENTRY_BYTES : _MAP_ENTRY_BYTES]
        starts = [start + size * at for at, role in enumerate(roles, 1) if role in _TREE_ROLES]
        _wipe_pages(file, starts, usable)
        yield due + span


def _wipe_pages(file: mmap, starts: list[int], usable: int) -> None:
    is_zero = bytes(usable).startswith
    for page in starts:
        kind, block, cells, content = _read_header(file, page)
        content = content or _LARGEST_PAGE
        if kind not in _HEADER_BYTES or content > usable:
            continue  # A damaged page is left as it is, for whoever recovers the file.
        start, end = page + _HEADER_BYTES[kind] + 2 * cells, page + content
        if not is_zero(file[start:end]):
            file[start:end] = bytes(end - start)
        # Free blocks hold old rows in a file that was written without `secure_delete`.
        while content <= block <= usable - 4:
            following, length = _read_free_block(file, page + block)
            start, end = page + block + 4, page + block + length
            if block + length <= usable and not is_zero(file[start:end]):
                file[start:end] = bytes(end - start)
            content, block = block + max(length, 4), following
