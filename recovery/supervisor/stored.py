"""A stored run, opened in order to go back into it."""

from __future__ import annotations

import sys
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from recovery.engines.past import Held
from recovery.engines.protocol import Execution
from recovery.errors import UsageError
from recovery.runtime.progress import Progress
from recovery.runtime.session import Session
from recovery.store.journal import Entry, Journal
from recovery.supervisor.controller import Controller
from recovery.supervisor.opening import Opener
from recovery.supervisor.settings import Settings
from recovery.supervisor.unstored import Scratch
from recovery.values import Attempt, Run, Trace

_SPARE_BREAKPOINTS = 10


@dataclass(frozen=True)
class StoredRun:
    """A run as its journal holds it, with the opener of a call on its thread."""

    run: Run
    progress: Progress
    entries: list[Entry]
    opener: Opener

    @property
    def journal(self) -> Journal:
        return self.opener.journal

    def attempt(self, number: int | None) -> Attempt:
        """By default the one that the run ended with."""
        attempts = self.run.attempts
        if number is None:
            number = self.progress.kept_result or len(attempts)
        if type(number) is not int or not 1 <= number <= len(attempts):
            raise UsageError(
                f"Run {self.run.id} has no attempt {number!r}. Give 1 to {len(attempts)}."
            )
        return attempts[number - 1]

    def held(self, attempt: Attempt) -> Held:
        """A view for reading, in which this attempt is the last."""
        settings = self.opener.settings
        session = Session(self.run, self.progress, None, settings.policy, _unheard(settings).hooks)
        session.must_store = True
        return Held(session.as_of(attempt), self.journal)

    def warnings(self) -> list[str]:
        """What the run was given and this call was not."""
        given = self.opener.workflow.given()
        lacking = ", ".join(name for name in self.progress.given if name not in given)
        remedy = "These are not stored, so give them again."
        return [f"The stored run had {lacking}, and this call has not. {remedy}"] * bool(lacking)

    def require_way_back(self, attempt: Attempt, verb: str) -> None:
        """Raise `UsageError` unless today's workflow can go on from inside this attempt."""
        if why := self._obstacle(attempt):
            raise UsageError(f"Run {self.run.id} cannot be {verb}: {why}.")

    def _obstacle(self, attempt: Attempt) -> str | None:
        run, progress, opener = self.run, self.progress, self.opener
        if run.name != opener.name:
            return (
                f"it belongs to the workflow {run.name!r}, and this is {opener.name!r}, which is "
                "another or whose shape has changed. Use the code that made it, or start a new run"
            )
        if progress.nested:
            return "it was a step of another graph. Go back into that graph's run"
        if progress.safeguards is not None and progress.safeguards.observing:
            return "it was only observed, so it has no checkpoints. Start a new run"
        if progress.checkpoints_lost:
            return f"it lost its checkpoints ({progress.checkpoints_lost}). Start a new run"
        if not attempt.trace.steps:
            return "no step of it had run. Start a new run"
        why = opener.workflow.past().obstacle(self.held(attempt))
        return why and f"{why}. Use the code and the checkpointer that made it, or start a new run"


def in_memory(opener: Opener, **changes: Any) -> Opener:
    """An opener whose runs are stored nowhere and tell no listener, with these other settings."""
    scratch = opener.owned.enter_context(closing(Scratch(opener.journal)))
    settings = replace(_unheard(opener.settings), **changes)
    return replace(opener, settings=settings, journal=scratch.as_journal())


def seal(controller: Controller, began: datetime | None, ended: datetime | None = None) -> None:
    """From now on the run leaves the world as it is. The times are those of the stored run."""
    controller.session.is_sealed = True
    # A function may use LangGraph's backends too, but only if something has imported them.
    if "langgraph" in sys.modules:
        from recovery.engines.langgraph.shield import shield

        shield(controller.session, began, ended)


def _unheard(settings: Settings) -> Settings:
    return replace(settings, hooks=replace(settings.hooks, listeners=(), is_quiet=True))


def pass_breakpoints(controller: Controller, recorded: Trace) -> Generator[Execution, None, None]:
    """Executions to run, for as long as each pauses with no question and so needs only a go-ahead.

    A graph can pause for ever, so there are no more than the recorded steps could account for.
    """
    for _ in range(2 * len(recorded.steps) + _SPARE_BREAKPOINTS):
        execution = controller.begin_execution()
        try:
            yield execution
        finally:
            execution.fence_off()
        steps = controller.session.attempt.trace.steps
        asks = any(len(s.site.get("asked", ())) > s.site.get("answered", 0) for s in steps)
        if asks or not execution.paused or execution.error or execution.recorder.cause:
            return
        controller.start, controller.input = "answer", None
