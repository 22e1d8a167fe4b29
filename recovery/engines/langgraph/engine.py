"""A run's checkpoints over all its attempts: executing on them, rewinding and committing."""

from __future__ import annotations

from typing import Any

from langgraph.types import Command

from recovery.engines.langgraph.branch import Branch
from recovery.engines.langgraph.commit import Commit
from recovery.engines.langgraph.execution import Execution
from recovery.engines.langgraph.execution_state import Start
from recovery.engines.langgraph.memory import held_writes
from recovery.engines.langgraph.rewind import plan_rewind
from recovery.engines.langgraph.workflow import Workflow
from recovery.errors import StoreError
from recovery.runtime import crash_points
from recovery.runtime.recorder import Recorder, Services
from recovery.values import Attempt, Repair
from recovery_checkpoints import CheckpointStoreError


class LangGraphEngine:
    def __init__(self, workflow: Workflow, services: Services, saver: Any) -> None:
        self._workflow = workflow
        self._services = services
        self._session = services.session
        self._branch = Branch(self._session, workflow.permit(saver), workflow.thread, workflow.ns)

    def execution(self, start: Start, input: Any) -> Execution:
        recorder = Recorder(self._services)
        if self._session.observing:
            return Execution(self._workflow, recorder, None, input, start)
        edited = start == "answer" and (self._take_in_edits() or _has_update(input))
        if edited:
            steps = recorder.trace.steps
            self._session.progress.edited_at = sum(step.status == "ok" for step in steps)
        if start == "takeover":
            self._set_aside_unsaved_steps(recorder)
            input = None if self._has_begun() else self._services.extras["inputs"]
        execution = Execution(self._workflow, recorder, self._branch, input, start)
        execution.edited = edited
        return execution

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
        """During a pause a person may have called `update_state` on the thread."""
        thread, branch = self._workflow.thread, self._branch
        if thread is None:
            return False
        edited = False
        paused = (step for step in self._session.attempt.trace.steps if step.status == "paused")
        inside = (each for step in paused for each in self._session.attempt.trace.within(step))
        for ns in {branch.root, *(step.site["ns"] for step in inside)}:
            theirs, ours = thread.get(ns), branch.get(ns)
            if theirs is None or ours is None or theirs.metadata.get("source") != "update":
                continue
            if theirs.checkpoint["id"] > ours.checkpoint["id"]:
                try:
                    branch.take_in(ns, theirs)
                except CheckpointStoreError as error:
                    raise StoreError(str(error)) from error
                edited = True
        return edited

    def rewind(self, repair: Repair) -> None:
        """Begin the attempt that makes this repair."""
        failed = self._session.attempt
        plan = plan_rewind(failed.trace, repair, self._branch)
        progress = self._session.progress
        if progress.edited_at and self._loses_edit(plan.kept, progress.edited_at):
            progress.edited_at = None
            plan.notes.append(
                "The repair starts before a person's edit of the state, which is not carried "
                "over. The answer that came with it is asked for again."
            )
        repair.notes += plan.notes
        trace = failed.trace.branch(plan.kept)
        attempt = Attempt(number=failed.number + 1, repair=repair, trace=trace, kept_from=plan.kept)
        self._session.begin_attempt(attempt, plan.cut)
        with self._session.lock:
            self._services.ledger.follow(trace)
        for note in plan.notes:
            self._session.warn(note)

    def _loses_edit(self, kept: tuple[int, ...], edited_at: int) -> bool:
        """Whether a step that had finished before the edit is to run again."""
        finished = [step.index for step in self._session.attempt.trace.steps if step.status == "ok"]
        return not set(finished[:edited_at]) <= set(kept)

    def commit(self, *, memory: bool, checkpoints: bool = True) -> None:
        """Make the branch's head the head of the user's thread, and release held memory."""
        session, workflow = self._session, self._workflow
        writes = list(held_writes(self._services).values()) if memory else []
        if session.observing or (workflow.thread is None and not writes):
            return
        session.progress.committing = True
        session.save()
        crash_points.reached("before_commit")
        if workflow.thread is not None and checkpoints:
            steps = session.attempt.trace.steps
            namespaces = [step.site["ns"] for step in steps if not step.site["unsaved"]]
            namespaces += [ns for cut in session.progress.cuts for ns in cut.pins]
            Commit(self._branch, workflow.thread, workflow.task_ids).run(namespaces)
            session.progress.thread_head = workflow.thread.head(workflow.ns)
        crash_points.reached("before_memory_commit")
        if writes and workflow.store is not None:
            workflow.bridge.call_either(workflow.store, "batch", writes)
        crash_points.reached("after_commit")
        session.progress.committing = False


def _has_update(input: Any) -> bool:
    return isinstance(input, Command) and input.update is not None
