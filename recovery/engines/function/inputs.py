"""Arguments that are used up by reading them: files, which are wound back, and iterators."""

from __future__ import annotations

import io
import itertools
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from typing import Any

from recovery.intercept.agents import Rewindable

_ENDLESS = (itertools.count, itertools.cycle, itertools.repeat)


def file_in(value: Any) -> io.IOBase | None:
    """The value if it is a file, or the one that it wraps, as a web framework's upload does."""
    fields = getattr(value, "__dict__", {})
    found = (value, fields.get("file"), fields.get("stream"))
    return next((each for each in found if isinstance(each, io.IOBase)), None)


def _can_wind_back(file: io.IOBase) -> bool:
    try:
        file.tell()
        return file.readable() and file.seekable()
    except Exception:
        return False


def position_of(file: io.IOBase) -> Rewindable | None:
    """None unless there is something to read. What the function only writes to is left alone."""
    if not _can_wind_back(file):
        return None
    if file.writable():
        start, end = file.tell(), file.seek(0, io.SEEK_END)
        if file.seek(start) == end:
            return None

    def tell() -> int | None:
        # A text file cannot tell while a loop over its lines is under way.
        with suppress(OSError):
            return file.tell()
        return None

    return Rewindable(f"file {id(file)}", tell, file.seek)


def is_read_once(value: Any) -> bool:
    """Whether another attempt would find only what the first one has left of it."""
    if isinstance(value, io.IOBase):
        return not value.closed and value.readable() and not _can_wind_back(value)
    # A database's cursor starts afresh with each query.
    is_reusable = isinstance(value, _ENDLESS) or hasattr(type(value), "execute")
    return isinstance(value, Iterator | AsyncIterator) and not is_reusable
