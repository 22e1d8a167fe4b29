"""What a rerun, a replay or a trial needs of an engine, besides what every run does."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from recovery.runtime.session import Session
from recovery.store.journal import Entry, Journal


@dataclass(frozen=True)
class Held:
    """A run as it stands at its session's last attempt, and the journal that holds it."""

    session: Session
    journal: Journal


class Past:
    """Goes back into stored runs. The defaults suit a workflow whose trace is all its state."""

    def obstacle(self, source: Held) -> str | None:
        """Why today's workflow cannot go on from the middle of this run, if so."""
        return None

    def copy_checkpoints(self, source: Held, target: Held) -> None:
        """Give the first attempt of `target` all that the last of `source` can see."""

    def thread_head(self) -> str | None:
        return None

    def recorded_input(self, inputs: Any) -> Any:
        """A run's input as values that a fixture can hold."""
        return inputs

    def replayed_input(self, recorded: Any) -> Any:
        """The reverse of `recorded_input`."""
        return recorded

    def store_at_start(self, source: Held, entries: Sequence[Entry]) -> Any:
        """What the run found in the items of the long-term store that it wrote."""
        return None

    def thread_at_start(self, source: Held) -> Any:
        """What the run found in its thread. Raises `Halt` if that is lost."""
        return None

    def shield_store(self, start: Any, *, as_of: datetime | None = None) -> None:
        """From now on the workflow finds `start` in the store, and its writes stay in memory.

        `as_of` also hides the items that were created after that time.
        """

    def replace_thread(self, start: Any, until: ExitStack) -> None:
        """From now on the workflow has a thread in memory, which holds `start`."""
