"""How a call relates to the earlier runs on its thread."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from recovery.engines.langgraph.erasure import erase_deleted, follow_deletions, was_deleted
from recovery.engines.langgraph.thread import memory_id
from recovery.engines.langgraph.workflow import Workflow, continues
from recovery.engines.protocol import Turns
from recovery.errors import UsageError
from recovery.runtime.escalations import describe_call
from recovery.runtime.progress import GIVEN_UP, Progress, progress_of, stopped_by_outage
from recovery.store.journal import EncryptedRun, Entry, Journal
from recovery.values import Decision, RunSummary, Status
from recovery.values.plain import plain


class ThreadTurns(Turns):
    """Finds what the last run on a thread means for a call."""

    def __init__(self, journal: Journal, workflow: Workflow, name: str, *, observing: bool) -> None:
        self._journal = journal
        self._workflow = workflow
        self._name = name
        self._observing = observing
        self.has_thread = workflow.thread is not None
        self.is_new_input = not continues(workflow.call.input)
        self.memory_id = memory_id(workflow.saver)

    def follow_deletions(self) -> None:
        follow_deletions(self._workflow.saver, self._journal.location, self._name)

    def was_deleted(self, run_id: str | None = None) -> bool:
        run_id = run_id or (self.last.id if self.last else None)
        return run_id is not None and was_deleted(self._journal, run_id, self._workflow)

    def erase(self) -> None:
        erase_deleted(self._journal, self._name, self._workflow)
        vars(self).pop("last", None)

    @cached_property
    def last(self) -> RunSummary | None:
        if self._workflow.thread_id is None:
            return None
        runs = partial(self._journal.runs, name=self._name, thread_id=self._workflow.thread_id)
        last = next(iter(runs(limit=1)), None)
        if last is None or self._is_a_turn(last):
            return last
        return next((run for run in runs() if self._is_a_turn(run)), None)

    def _is_a_turn(self, run: RunSummary) -> bool:
        with suppress(EncryptedRun):
            if run.parent is not None and progress_of(self._journal, run.id).is_off_thread:
                return False
        return not self._is_of_another_checkpointer(run)

    def _is_of_another_checkpointer(self, run: RunSummary) -> bool:
        """Environments that share our database may use the same thread ids in their own."""
        workflow = self._workflow
        if workflow.thread is None or workflow.nested:
            return False
        try:
            progress = progress_of(self._journal, run.id)
        except EncryptedRun:
            return False
        if progress.checkpointer in (None, workflow.thread.place) or progress.thread_head is None:
            return False
        # A database that was moved, or that another machine opens, still has the checkpoint.
        return workflow.thread.get(workflow.ns, progress.thread_head) is None

    def to_continue(self) -> RunSummary | None:
        last = self.last
        if last is not None and last.status == Status.FAILED:
            return last if self._retries(last) else None
        if last is None or not last.status.resumable:
            return None
        progress = progress_of(self._journal, last.id)
        if progress.checkpoints_lost and progress.turn_kept:
            # The thread is further on than our database, so a new run goes on from the thread.
            return None
        return last if self._workflow.nested or self._refers_to(last) else None

    def _retries(self, failed: RunSummary) -> bool:
        """Whether the call runs a failed step again, as `invoke(None)` does on the bare graph."""
        workflow, given = self._workflow, self._workflow.call.input
        if self._observing or not (given is None or workflow.nested):
            return False
        run, progress = self._journal.load(failed.id), progress_of(self._journal, failed.id)
        failure = run.attempts[-1].failure
        raised = failure is not None and failure.kind == "exception"
        given_up = (run.reason or "").startswith(GIVEN_UP)
        if not (stopped_by_outage(run) or (raised and progress.turn_kept and not given_up)):
            return False
        if progress.checkpoints_lost:
            return False
        if workflow.nested:
            return (
                given is None
                or plain(self._workflow.storable(given)) == run.attempts[0].trace.inputs
            )
        return self._refers_to(failed) and not self.was_edited(progress)

    def to_pass_over(self) -> RunSummary | None:
        last, thread = self.last, self._workflow.thread
        if last is None or thread is None or last.status in (Status.SUCCEEDED, Status.RECOVERED):
            return None
        if self._observing and last.status != Status.PAUSED:
            return None
        progress = progress_of(self._journal, last.id)
        if thread.head(self._workflow.ns) is None:
            elsewhere = progress.thread_head is not None and not progress.committing
            if elsewhere or progress.memory_id != self.memory_id:
                return None
        left_a_trace = progress.turn_kept or progress.committing or last.status == Status.PAUSED
        return last if left_a_trace or self._journal.load_entries(last.id) else None

    def was_edited(self, progress: Progress) -> bool:
        """Whether a person has called `update_state` since the run last wrote the thread."""
        thread = self._workflow.thread
        if thread is None or progress.committing:
            return False
        return thread.was_edited(self._workflow.ns, progress.thread_head)

    def _refers_to(self, run: RunSummary) -> bool:
        """Whether the call brings no new input, and the thread is as this run left it."""
        if not continues(self._workflow.call.input):
            return False
        progress = progress_of(self._journal, run.id)
        checkpoint = self._workflow.configurable.get("checkpoint_id")
        return checkpoint in (None, progress.thread_head) and not self.has_moved(progress)

    def has_moved(self, progress: Progress) -> bool:
        thread = self._workflow.thread
        if thread is None or progress.committing or self._observing or progress.is_off_thread:
            return False
        head = thread.get(self._workflow.ns)
        if head is None:
            return self.is_elsewhere(progress)
        edited = head.metadata.get("source") == "update"
        return head.checkpoint["id"] != progress.thread_head and not edited

    def is_elsewhere(self, progress: Progress) -> bool:
        """Whether this checkpointer lacks the thread that the run wrote or began from.

        Memory does not count, since every new process finds it empty.
        """
        workflow, thread = self._workflow, self._workflow.thread
        if thread is None or thread.in_memory or workflow.nested or progress.committing:
            return False
        return progress.thread_head is not None and thread.head(workflow.ns) is None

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
        if progress.turn_kept and progress.effects_finished:
            return None
        at_its_pause = progress.thread_head != progress.base
        for entry in self._guarded_effects(last):
            # A thread that is left at a pause still shows the calls that the failure undid.
            if entry.state != "undone" or (at_its_pause and not progress.turn_kept):
                raise UsageError(
                    f"Run {last.id} on this thread failed after it had called "
                    f"{describe_call(entry.tool, entry.arguments)}, which acts. Going "
                    "on from here would be a new run, which knows nothing of that call. "
                    f"See `recovery show {last.id}`, then send new input."
                )
        starts_over = self._workflow.call.input is None and not at_its_pause
        return last.id if starts_over and not progress.adopted else None

    def _guarded_effects(self, run: RunSummary) -> list[Entry]:
        """The run's calls that must not be made a second time."""
        return [
            entry
            for entry in self._journal.load_entries(run.id)
            if entry.is_effect and entry.effect != "idempotent" and entry.state != "void"
        ]
