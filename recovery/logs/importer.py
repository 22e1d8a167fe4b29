"""What an importer is: a function from a file's records to the traces in them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import Field

from recovery.values import Failure, Trace


class LoggedTrace(Trace):
    """A trace that was read from a file, with what else the file says of it."""

    failure: Failure | None = None
    """How the run failed, where its supervisor recorded that."""
    warnings: list[str] = Field(default_factory=list)
    """What the file lacks or what was left out of it. A diagnosis repeats them."""


class Found(NamedTuple):
    """One trace of a file. It is built only if it is chosen."""

    id: str
    build: Callable[[], LoggedTrace]
    default: bool = False
    """It is read when the user chooses none, unless another trace says so too."""


Importer = Callable[[list[dict[str, Any]]], list[Found]]
"""Returns nothing when the records are in another format."""
