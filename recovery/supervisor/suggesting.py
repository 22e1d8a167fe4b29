"""Gives the search for suggestions a supervisor's runs, and the means to try them again."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from typing import Any

from recovery.errors import UsageError
from recovery.policy import Policy
from recovery.store.journal import Journal
from recovery.store.selection import Selection
from recovery.suggestions import Suggestions
from recovery.suggestions.mistakes import Start
from recovery.suggestions.search import Limits, Search
from recovery.suggestions.stored_runs import StoredRuns
from recovery.supervisor.drivers import Work
from recovery.supervisor.job import Job
from recovery.supervisor.settings import Settings
from recovery.supervisor.trial import Trial, run_trial


def suggest(
    job_for: Callable[[Any], Job],
    config: Mapping[str, Any] | None,
    settings: Settings,
    open_journal: Callable[[], Journal],
    selection: Selection,
    limits: Limits,
) -> Generator[Work, None, Suggestions]:
    """`job_for` makes a call of the supervisor from a config."""
    if not isinstance(config, Mapping | None):
        raise UsageError(f"suggest: `config` is {config!r}. Give the graph's config, or none.")
    config = config or {}
    # Each trial is on the thread of its own run.
    shared = {k: v for k, v in config.get("configurable", {}).items() if k != "thread_id"}

    def job(**configurable: str) -> Job:
        return job_for({**config, "configurable": shared | configurable})

    def trial(start: Start, policy: Policy, tokens: int) -> Generator[Work, None, Trial]:
        where: dict[str, Any] = {"attempt": start.attempt, "steps": start.steps}
        return run_trial(job(), start.run_id, policy=policy, tokens=tokens, **where)

    # A factory of graphs may count on a thread's id.
    name = settings.name or job(thread_id="suggest").open_unstored(None, None).name
    runs = StoredRuns(open_journal(), selection | {"name": name}, lambda id: job().load(id))
    search = Search(runs, settings.policy, settings.judge, trial, limits)
    yield from search.run()
    return search.found
