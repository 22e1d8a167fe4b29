"""The runs that suggestions are drawn from and tested on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from recovery.errors import StoreError, UnknownRun
from recovery.store.journal import Journal
from recovery.store.selection import Selection
from recovery.values import Run, RunSummary, Status

MOST_LISTED = 5000
MOST_READ = 100
"""Of the runs with a failure, and of the passed ones, so many may be read whole."""
_FINISHED = (Status.SUCCEEDED, Status.RECOVERED, Status.FAILED)


class StoredRuns:
    """A workflow's latest runs, as far back as those with a failure can all be read."""

    def __init__(self, journal: Journal, selection: Selection, load: Callable[[str], Run]) -> None:
        self.name = selection["name"]
        self._load = load
        listed = journal.runs(limit=MOST_LISTED, **(selection | {"status": _FINISHED}))
        # A rerun answers a person's complaint, which no check would make again in a trial.
        runs = [run for run in listed if run.parent is None]
        troubled = [at for at, run in enumerate(runs) if run.status != Status.SUCCEEDED]
        self._runs = runs[: troubled[MOST_READ]] if troubled[MOST_READ:] else runs
        self.count, self.troubled_count = len(self._runs), min(len(troubled), MOST_READ)
        self.unreadable: dict[str, str] = {}
        """Why, by the run's id."""

    def troubled(self) -> Iterator[Run]:
        return self._loaded(run for run in self._runs if run.status != Status.SUCCEEDED)

    def passed(self) -> Iterator[Run]:
        return self._loaded([r for r in self._runs if r.status == Status.SUCCEEDED][:MOST_READ])

    def _loaded(self, summaries: Iterable[RunSummary]) -> Iterator[Run]:
        for summary in summaries:
            try:
                yield self._load(summary.id)
            except (UnknownRun, StoreError) as error:
                self.unreadable[summary.id] = str(error)
