"""What an importer is: a function from a file's records to the traces in them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from recovery.values import Trace


class Found(NamedTuple):
    """One trace of a file. It is built only if it is chosen."""

    id: str
    build: Callable[[], Trace]


Importer = Callable[[list[dict[str, Any]]], list[Found]]
"""Returns nothing when the records are in another format."""
