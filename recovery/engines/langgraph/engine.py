"""A run's checkpoints over all its attempts: executing on them, rewinding and committing."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langgraph.types import Command

from recovery.engines.langgraph.branch import Branch
from recovery.engines.langgraph.checkpoint_values import ADVICE, describe_channel
from recovery.engines.langgraph.commit import Commit
from recovery.engines.langgraph.execution import Execution
from recovery.engines.langgraph.inventory import tool_names
from recovery.engines.langgraph.memory import Memory
from recovery.engines.langgraph.rewind import plan_rewind
from recovery.engines.langgraph.thread import UserThread
from recovery.engines.langgraph.tool_results import ToolResults
from recovery.engines.langgraph.unfinished import calls_since, end_superstep, mend_messages
from recovery.engines.langgraph.workflow import Workflow
from recovery.engines.protocol import Engine, Start
from recovery.errors import StoreError
from recovery.runtime import crash_points
from recovery.runtime.escalations import describe_call
from recovery.runtime.halt import Halt
from recovery.runtime.recorder import Recorder, Services
from recovery.values import Attempt, Repair, Step, Trace
from recovery_checkpoints import CheckpointStoreError


class LangGraphEngine(Engine):
    """Runs a graph on an attempt's branch, and keeps the user's thread and store in step."""

    def __init__(self, workflow: Workflow, services: Services, saver: Any) -> None:
        self._workflow = workflow
        super().__init__(services)
        self._branch = Branch(self._session, workflow.permit(saver), workflow.thread, workflow.ns)
        self._memory = Memory(workflow.store, services)

    def execution(self, start: Start, input: Any) -> Execution:
        recorder = Recorder(self._services)
        recorder.unseen.graph_tools = lambda: tool_names(self._workflow.graph)
        if self._session.observing:
            return Execution(self._workflow, recorder, None, input, start)
        self._rewind_memory()
        progress = self._session.progress
        is_on_thread = progress.turn_kept and not progress.committing
        can_be_edited = start == "answer" or (start == "takeover" and is_on_thread)
        edited = can_be_edited and (self._take_in_edits() or _has_update(input))
        if edited:
            steps = recorder.trace.steps
            progress.edited_at = sum(step.status == "ok" for step in steps)
        if start == "takeover":
            self._set_aside_unsaved_steps(recorder)
            input = None if self._has_begun() else self._services.extras["inputs"]
        execution = Execution(self._workflow, recorder, self._branch, input, start)
        execution.edited = edited
        return execution

    def _rewind_memory(self) -> None:
        """Leave in the store only the writes of the steps that will not run again."""
        attempt, progress = self._session.attempt, self._session.progress
        with _store_faults():
            if progress.memory_attempt != attempt.number:
                reopened = progress.cuts[-1].reopened if progress.cuts else []
                finished = (
                    step
                    for step in attempt.trace.steps
                    if step.status == "ok" and not (step.kept and step.site["task"] in reopened)
                )
                self._memory.leave_only(self._memory.made_by(finished))
                progress.memory_attempt = attempt.number
                self._session.save()
            self._memory.catch_up()

    def complete_memory(self) -> None:
        with _store_faults():
            self._memory.catch_up()

    def _has_begun(self) -> bool:
        """Whether a checkpoint holds the run's input."""
        progress = self._session.progress
        if progress.adopted or progress.cuts:
            return True
        head = self._branch.get(self._branch.root)
        return head is not None and head.checkpoint["id"] != progress.base

    def _set_aside_unsaved_steps(self, recorder: Recorder) -> None:
        """A graph's first steps run while their checkpoint is still being written."""
        steps = recorder.trace.steps
        saved: set[str] = set()
        for step in reversed(steps):
            site = step.site
            finished_around = step.parent is not None and steps[step.parent].status == "ok"
            if site["ns"] in saved or site["unsaved"] or finished_around:
                continue
            if self._branch.get(site["ns"], site["checkpoint"]) is None:
                recorder.supersede([step])
            else:
                saved.add(site["ns"])

    def _take_in_edits(self) -> bool:
        """A person may have called `update_state` on the paused or kept turn."""
        thread, branch = self._workflow.thread, self._branch
        if thread is None or self._session.progress.is_off_thread:
            return False
        edited = False
        paused = (step for step in self._session.attempt.trace.steps if step.status == "paused")
        inside = (each for step in paused for each in self._session.attempt.trace.within(step))
        for ns in {branch.root, *(step.site["ns"] for step in inside)}:
            theirs, ours = thread.get(ns), branch.get(ns)
            if theirs is None or ours is None or theirs.metadata.get("source") != "update":
                continue
            is_own = theirs.checkpoint["id"] == self._session.progress.thread_head
            if theirs.checkpoint["id"] > ours.checkpoint["id"] and not is_own:
                try:
                    branch.take_in(ns, theirs)
                except CheckpointStoreError as error:
                    raise StoreError(str(error)) from error
                edited = True
        return edited

    def rewind(self, repair: Repair) -> None:
        failed = self._session.attempt
        plan = plan_rewind(failed.trace, repair, self._branch)
        progress = self._session.progress
        if progress.edited_at and self._loses_edit(plan.kept, progress.edited_at):
            progress.edited_at = None
            plan.notes.append(
                "The repair starts before a person's edit of the state, which is not carried "
                "over. The answer that came with it is asked for again."
            )
        elif progress.turn_kept and not progress.edited_at and self._thread_was_edited():
            plan.notes.append("The repair does not carry over a person's edit of the thread.")
        repair.notes += plan.notes
        self._begin_attempt(repair, failed.trace.branch(plan.kept), plan.kept, plan.cut)
        for note in plan.notes:
            self._session.warn(note)

    def return_to(self, earlier: Attempt, repair: Repair) -> None:
        super().return_to(earlier, repair)
        self._rewind_memory()

    def _thread_was_edited(self) -> bool:
        thread = self._workflow.thread
        return thread is not None and thread.was_edited(
            self._workflow.ns, self._session.progress.thread_head
        )

    def _loses_edit(self, kept: tuple[int, ...], edited_at: int) -> bool:
        """Whether a step that had finished before the edit is to run again."""
        finished = [step.index for step in self._session.attempt.trace.steps if step.status == "ok"]
        return not set(finished[:edited_at]) <= set(kept)

    # The user's thread

    def commit(self) -> None:
        """Make the head of the attempt that has won or paused the head of the user's thread."""
        session = self._session
        if session.observing or self._workflow.thread is None or session.progress.is_off_thread:
            return
        if not self._workflow.thread.takes_every_step:
            self._check_exit_can_be_saved(self._workflow.thread)
        with self._committing():
            self._copy_to_thread(self._session.attempt)
            self._session.progress.turn_kept = False

    def _check_exit_can_be_saved(self, thread: UserThread) -> None:
        """Earlier checkpoints go without a value that the thread cannot hold. The last may not."""
        if (head := self._branch.get(self._branch.root)) is None:
            return
        pending = [write[1:] for write in head.pending_writes or ()]
        for channel, value in [*head.checkpoint["channel_values"].items(), *pending]:
            if not thread.can_hold(value):
                raise Halt(f"{describe_channel(channel)} cannot be checkpointed. {ADVICE}")

    def keep_turn(self) -> None:
        """Leave an unfinished turn on the thread and in the store, as the bare graph would."""
        session, workflow, ledger = self._session, self._workflow, self._services.ledger
        if ledger.is_as_inherited and not session.progress.committing:
            self.drop_turn()  # The turn that its parent left still tells the truth.
            return
        attempt = self._attempt_whose_effects_stand()
        with self._committing():
            if session.progress.memory_attempt != attempt.number:
                session.progress.memory_attempt = 0
                self._memory.leave_only(self._memory.made_by(attempt.trace.steps))
                session.progress.memory_attempt = attempt.number
            elif attempt is session.attempt:
                self._memory.catch_up()
            if workflow.thread is None or session.progress.is_off_thread:
                return
            self._copy_to_thread(attempt)
            if not workflow.nested:
                results = ToolResults(attempt.trace, ledger, session.run.attempts)
                mend_messages(workflow, results, with_subgraphs=bool(ledger.standing()))
            session.progress.turn_kept = True
        self._note_what_the_thread_lacks(attempt)

    def add_missing_calls(self) -> None:
        session, ledger = self._session, self._services.ledger
        if ledger.standing() and not self._workflow.nested:
            shown = calls_since(self._workflow, session.progress.base)
            results = ToolResults(Trace(), ledger, session.run.attempts, shown=shown)
            mend_messages(self._workflow, results, with_subgraphs=False)

    def drop_turn(self) -> None:
        """Undo the store writes of every step that the thread does not hold."""
        progress = self._session.progress
        if not self._memory.in_force() and not progress.committed_writes:
            return
        progress.memory_attempt = 0
        self._session.save()
        self._memory.leave_only(progress.committed_writes)

    def make_way(self) -> None:
        """Before new input, apply the finished steps of the kept turn that LangGraph would drop."""
        if self._workflow.thread is not None and not self._workflow.nested:
            end_superstep(self._workflow, {})
            self._session.progress.thread_head = self._workflow.thread.head("")

    def _note_what_the_thread_lacks(self, attempt: Attempt) -> None:
        session, steps = self._session, attempt.trace.steps
        saved = _entries(
            [step for step in steps if step.status == "ok" and not step.site["unsaved"]]
        )
        standing = self._services.ledger.standing()
        session.progress.effects_finished = all(entry.id in saved for entry in standing)
        shown = _entries(steps)
        for entry in standing:
            if entry.id not in shown:
                call = describe_call(entry.tool, entry.arguments)
                session.warn(f"{call} stands, but the thread's attempt did not make it.")

    @contextmanager
    def _committing(self) -> Iterator[None]:
        """Whoever finds the run after a crash in here does the same again."""
        session, thread = self._session, self._workflow.thread
        session.progress.committing = True
        session.save()
        crash_points.reached("before_commit")
        with self._workflow.bridge.despite_cancellation():
            yield
            if thread is not None:
                session.progress.thread_head = thread.head(self._workflow.ns)
                session.progress.committed_writes = [e.id for e in self._memory.in_force()]
        crash_points.reached("after_commit")
        session.progress.committing = False

    def _copy_to_thread(self, attempt: Attempt) -> None:
        workflow, session, branch = self._workflow, self._session, self._branch
        assert workflow.thread is not None
        if attempt is not session.attempt:
            branch = Branch(session.as_of(attempt), branch.saver, workflow.thread, workflow.ns)
        namespaces = [step.site["ns"] for step in attempt.trace.steps if not step.site["unsaved"]]
        namespaces += [ns for cut in session.progress.cuts for ns in cut.pins]
        namespaces += branch.namespaces
        Commit(branch, workflow.thread, workflow.task_ids).run(namespaces)


def _entries(steps: list[Step]) -> set[int]:
    return {id for step in steps for id in step.site.get("entries", ())}


@contextmanager
def _store_faults() -> Iterator[None]:
    try:
        yield
    except StoreError:
        raise
    except Exception as error:
        raise Halt(f"the long-term store could not be rewound: it raised {error!r}") from error


def _has_update(input: Any) -> bool:
    return isinstance(input, Command) and input.update is not None
