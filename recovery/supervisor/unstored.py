"""Stands in for a database that cannot be used, so that its failure does not end a run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

from recovery.errors import StoreError
from recovery.store.journal import Journal

if TYPE_CHECKING:
    from recovery_checkpoints import RecoverySaver


class Unstored:
    """A journal that knows no run, grants every lock and keeps checkpoints in memory.

    It is also its one run's writer, which fails as the database did. So a declared effect, whose
    intent must be stored, does not run.
    """

    def __init__(self, fault: StoreError) -> None:
        self._fault = fault
        self._saver: RecoverySaver | None = None

    def as_journal(self) -> Journal:
        return cast(Journal, self)

    def checkpointer(self) -> RecoverySaver:
        from recovery_checkpoints import RecoverySaver

        self._saver = self._saver or RecoverySaver(":memory:")
        return self._saver

    def close(self) -> None:
        if self._saver is not None:
            self._saver.close()

    def runs(self, **filters: Any) -> list[Any]:
        return []

    outlines = runs

    def try_lock(self, name: str) -> Unstored:
        return self

    def release(self) -> None:
        """No lock is held."""

    def create(self, *run: Any) -> Unstored:
        return self

    def record(self, *changes: Any, **options: Any) -> None:
        raise StoreError(str(self._fault))

    save = confirm = record


class Scratch(Unstored):
    """A journal for a run that nobody is to find again. Earlier runs are read from a real one."""

    def __init__(self, real: Journal | None) -> None:
        super().__init__(StoreError("This run is stored nowhere."))
        self._real = real

    def outlines(self, **filters: Any) -> list[Any]:
        return self._real.outlines(**filters) if self._real else []

    def load(self, run_id: str) -> Any:
        assert self._real is not None
        return self._real.load(run_id)

    def record(self, *changes: Any, **options: Any) -> None:
        """Nothing is kept."""

    save = confirm = record
