"""An attempt's checkpoints, layered over those of earlier attempts and of the user's thread.

Each attempt writes to a thread of its own. Reads fall through to the attempts before it, less
what each rewind cut off, so a rewind copies only the checkpoints that it resumes from. Task ids
do not depend on the thread, which is why a copy's finished tasks do not run again.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from recovery.engines.langgraph import keys
from recovery.engines.langgraph.thread import UserThread, parent_id, writes_by_task
from recovery.errors import StoreError
from recovery.runtime import crash_points
from recovery.runtime.session import Session
from recovery.store.journal import branch_thread
from recovery_checkpoints import CheckpointStoreError


class Branch:
    def __init__(
        self, session: Session, saver: BaseCheckpointSaver[Any], thread: UserThread | None, ns: str
    ) -> None:
        self._session = session
        self.saver = copy.copy(saver)
        self.thread = thread
        self.root = ns
        self.parents: dict[tuple[str, str], str | None] = {}
        """The parent of each checkpoint that this process wrote, to spare reading it again."""
        if thread is not None:
            self.saver.serde = thread.saver.serde

    def at(self, ns: str, checkpoint_id: str | None = None, attempt: int = 0) -> RunnableConfig:
        """No more than the address: the caller's config may hold credentials."""
        thread_id = branch_thread(self._session.run.id, attempt or self._session.attempt.number)
        configurable = {"thread_id": thread_id, "checkpoint_ns": ns}
        if checkpoint_id:
            configurable["checkpoint_id"] = checkpoint_id
        return {"configurable": configurable}

    def get(self, ns: str, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        return self._find(ns, checkpoint_id)[0]

    def _find(self, ns: str, checkpoint_id: str | None) -> tuple[CheckpointTuple | None, int]:
        """The checkpoint as this attempt sees it, and the attempt that holds it (0: the user)."""
        cuts = self._session.progress.cuts
        dropped: set[str] = set()
        for attempt in range(len(cuts) + 1, 0, -1):
            try:
                saved = self.saver.get_tuple(self.at(ns, checkpoint_id, attempt))
            except CheckpointStoreError as error:
                raise StoreError(str(error)) from error
            if saved is not None:
                return _without(saved, dropped), attempt
            if attempt > 1:
                cut = cuts[attempt - 2]
                dropped.update(cut.reopened, cut.discarded)
                if checkpoint_id is None and ns in cut.pins:
                    checkpoint_id = cut.pins[ns]
                    if checkpoint_id is None:
                        return None, 0
                elif checkpoint_id is None and any(task in ns for task in cut.discarded):
                    return None, 0
        if self.thread is None or not self._may_be_in_thread(ns):
            return None, 0
        saved = self.thread.get(ns, checkpoint_id)
        return (_without(saved, dropped) if saved else None), 0

    def _may_be_in_thread(self, ns: str) -> bool:
        """A namespace named after one of this run's tasks cannot be older than the run."""
        return self._session.progress.adopted or ":" not in ns.removeprefix(self.root)

    def check_out(self, ns: str, checkpoint_id: str | None) -> CheckpointTuple | None:
        """Get a checkpoint to go on from, copying it to this attempt if it lies elsewhere."""
        saved, holder = self._find(ns, checkpoint_id)
        if saved is not None and holder != self._session.attempt.number:
            self.take_in(ns, saved)
        return saved

    def take_in(self, ns: str, saved: CheckpointTuple) -> None:
        checkpoint = saved.checkpoint
        paths = self.task_paths()
        # Writes first: the copy counts only once its checkpoint is there.
        for task, writes in writes_by_task(saved).items():
            self.saver.put_writes(self.at(ns, checkpoint["id"]), writes, task, paths.get(task, ""))
        crash_points.reached("during_branch_copy")
        versions = checkpoint["channel_versions"]
        self.saver.put(self.at(ns, parent_id(saved)), checkpoint, saved.metadata, versions)

    def task_paths(self) -> dict[str, str]:
        """Savers order a delta channel's writes by path, but do not give the paths back."""
        steps = self._session.attempt.trace.steps
        return {step.site["task"]: step.site["task_path"] for step in steps[:]}

    def lineage(self, ns: str, checkpoint_id: str | None) -> Iterator[tuple[CheckpointTuple, int]]:
        """A checkpoint and its ancestors, each with the attempt that holds it."""
        saved, holder = self._find(ns, checkpoint_id)
        while saved is not None:
            yield saved, holder
            parent = parent_id(saved)
            saved, holder = self._find(ns, parent) if parent else (None, 0)

    def delta_history(self, ns: str, checkpoint_id: str | None, channels: Sequence[str]) -> Any:
        """The writes that rebuild these delta channels, and the snapshots that they start from."""
        history: dict[str, dict[str, Any]] = {channel: {"writes": []} for channel in channels}
        wanted = set(channels)
        for age, (saved, holder) in enumerate(self.lineage(ns, checkpoint_id)):
            # The checkpoint's own writes are still pending.
            if age > 0:
                for channel in list(wanted):
                    writes = [w for w in saved.pending_writes or () if w[1] == channel]
                    history[channel]["writes"][:0] = writes
                    if channel in saved.checkpoint["channel_values"]:
                        history[channel]["seed"] = saved.checkpoint["channel_values"][channel]
                        wanted.remove(channel)
            if wanted and holder == 0 and self.thread is not None:
                # Only the user's saver knows the order of the writes that it holds.
                older = self.thread.delta_history(ns, saved.checkpoint["id"], sorted(wanted))
                for channel, part in older.items():
                    writes = [*part["writes"], *history[channel]["writes"]]
                    history[channel] = {**part, "writes": writes}
                break
            if not wanted:
                break
        return history


def _without(saved: CheckpointTuple, dropped: set[str]) -> CheckpointTuple:
    """An answer addressed to no task is dropped too: it would go to whichever asks next."""
    writes = [
        (task, channel, value)
        for task, channel, value in saved.pending_writes or ()
        if task not in dropped and (task, channel) != (keys.NO_TASK, keys.RESUME)
    ]
    return saved._replace(pending_writes=writes)
