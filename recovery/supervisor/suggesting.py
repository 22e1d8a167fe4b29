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
from recovery.values import Run
from recovery.values.plain import plain


def suggest(
    job_for: Callable[[Any], Job],
    config: Mapping[str, Any] | None,
    context: Any,
    settings: Settings,
    open_journal: Callable[[], Journal],
    selection: Selection,
    limits: Limits,
) -> Generator[Work, None, Suggestions]:
    """`job_for` makes a call of the supervisor from a config."""
    if not isinstance(config, Mapping | None):
        raise UsageError(f"suggest: `config` is {config!r}. Give the graph's config, or none.")
    shared = dict(config or {})
    if configurable := shared.get("configurable"):
        # Each trial is on the thread of its own run.
        shared["configurable"] = {k: v for k, v in configurable.items() if k != "thread_id"}

    def load(run_id: str) -> Run:
        return job_for(shared).load(run_id)

    def trial(start: Start, policy: Policy, tokens: int) -> Generator[Work, None, Trial]:
        where: dict[str, Any] = {"attempt": start.attempt, "steps": start.steps}
        return run_trial(job_for(shared), start.run_id, policy=policy, tokens=tokens, **where)

    name = settings.name or job_for(config).open_unstored(None).name
    runs = StoredRuns(open_journal(), selection | {"name": name}, load)
    search = Search(runs, settings.policy, settings.judge, trial, limits)
    yield from search.run(plain([shared.get("configurable"), context]))
    return search.found
