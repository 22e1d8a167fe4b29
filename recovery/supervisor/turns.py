"""How a call relates to the earlier runs on its thread."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from recovery.engines.langgraph.workflow import Workflow, continues
from recovery.errors import UsageError
from recovery.runtime.escalations import describe_call
from recovery.runtime.progress import Progress
from recovery.store.journal import Entry, Journal
from recovery.values import Decision, RunSummary, Status


def progress_of(journal: Journal, run_id: str) -> Progress:
    return Progress.model_validate(journal.load_progress(run_id)[0])


class Turns:
    """Asked while the thread's lock is held."""

    def __init__(self, journal: Journal, workflow: Workflow, name: str, *, observing: bool) -> None:
        self._journal = journal
        self._workflow = workflow
        self._name = name
        self._observing = observing

    @cached_property
    def last(self) -> RunSummary | None:
        if self._workflow.thread_id is None:
            return None
        runs = self._journal.runs(name=self._name, thread_id=self._workflow.thread_id, limit=1)
        return runs[0] if runs else None

    def to_continue(self) -> RunSummary | None:
        """The unfinished run that this call goes on with."""
        last = self.last
        if last is None or not last.status.resumable:
            return None
        return last if self._workflow.nested or self._refers_to(last) else None

    def _refers_to(self, run: RunSummary) -> bool:
        """Whether the call brings no new input, and the thread is as this run left it."""
        if not continues(self._workflow.call.input):
            return False
        progress = progress_of(self._journal, run.id)
        checkpoint = self._workflow.configurable.get("checkpoint_id")
        return checkpoint in (None, progress.thread_head) and not self.has_moved(progress)

    def has_moved(self, progress: Progress) -> bool:
        """Whether something besides this run, or a person's edit, has changed the thread."""
        thread = self._workflow.thread
        if thread is None or progress.committing or self._observing:
            return False
        head = thread.get(self._workflow.ns)
        if head is None:
            # It was deleted, unless it only lived in the memory of a process that is gone.
            return progress.thread_head is not None and not thread.in_memory
        edited = head.metadata.get("source") == "update"
        return head.checkpoint["id"] != progress.thread_head and not edited

    def decision(self) -> Any:
        """Through a server there is no `resume`, so a decision may come as `Command(resume=…)`."""
        answer = getattr(self._workflow.call.input, "resume", None)
        is_one = isinstance(answer, Decision) or (isinstance(answer, dict) and "choice" in answer)
        return answer if is_one and self.last and self.last.status == Status.ESCALATED else None

    def failed_turn_to_repeat(self) -> str | None:
        """The failed run whose input `invoke(None)` means, since the thread never got it.

        Raises `UsageError` if going back over a failed run would repeat one of its effects.
        """
        last = self.last
        if last is None or last.status != Status.FAILED or self._observing:
            return None
        if self._workflow.nested or not self._refers_to(last):
            return None
        progress = progress_of(self._journal, last.id)
        at_its_pause = progress.thread_head != progress.base
        for entry in self._guarded_effects(last):
            # A pause holds the results of reversible calls that the failure has since undone.
            if entry.state != "undone" or at_its_pause:
                raise UsageError(
                    f"Run {last.id} on this thread failed after it had called "
                    f"{describe_call(entry.tool, entry.arguments)}, which is {entry.effect}. Going "
                    "on from here would be a new run, which knows nothing of that call. "
                    f"See `recovery show {last.id}`, then send new input."
                )
        starts_over = self._workflow.call.input is None and not at_its_pause
        return last.id if starts_over and not progress.adopted else None

    def left_behind(self) -> str | None:
        """A warning, if new input passes over an unfinished run that had effects."""
        last = self.last
        if last is None or last.status not in (Status.RUNNING, Status.ESCALATED):
            return None
        if progress_of(self._journal, last.id).committing:
            return None
        tools = {entry.tool for entry in self._guarded_effects(last) if entry.state != "undone"}
        if not tools:
            return None
        called = ", ".join(sorted(tools))
        return (
            f"Run {last.id} on this thread is unfinished and has called {called}. "
            'This new run knows nothing of that. End the old one with the decision "give_up".'
        )

    def _guarded_effects(self, run: RunSummary) -> list[Entry]:
        return [
            entry
            for entry in self._journal.load_entries(run.id)
            if entry.effect in ("reversible", "irreversible") and entry.state != "void"
        ]
