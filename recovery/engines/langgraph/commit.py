"""Copies a branch's checkpoints to the user's thread. Safe to repeat after a crash."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.base.id import uuid6

from recovery.engines.langgraph import keys
from recovery.engines.langgraph.branch import Branch
from recovery.engines.langgraph.thread import UserThread, parent_id, writes_by_task
from recovery.runtime import crash_points
from recovery.values.plain import digest, plain

TaskIds = Callable[[str], dict[str, str]]
"""Given a root checkpoint in the user's thread, the ids of its tasks by path."""


class Commit:
    """Makes the head of one branch the head of the user's thread, in every namespace."""

    def __init__(self, branch: Branch, thread: UserThread, task_ids: TaskIds) -> None:
        self._branch = branch
        self._thread = thread
        self._task_ids = task_ids
        self._paths = branch.task_paths()

    def run(self, namespaces: Iterable[str]) -> None:
        """Subgraphs go first, so that the thread's head moves last."""
        for ns in dict.fromkeys(namespaces):
            if ns != self._branch.root:
                self._copy(ns)
        self._copy(self._branch.root)

    def _copy(self, ns: str) -> None:
        head = self._branch.get(ns)
        if head is None:
            return
        missing, shared = self._missing(ns, head.checkpoint["id"])
        parent, versions = None, {}
        if shared is not None:
            parent = self._reconcile(ns, shared, is_head=not missing)
            versions = shared.checkpoint["channel_versions"]
        for checkpoint_id in reversed(missing):
            if (saved := self._branch.get(ns, checkpoint_id)) is None:
                # It was lost with our database, which leaves a gap in the thread's history.
                continue
            now = saved.checkpoint["channel_versions"]
            new = {channel: v for channel, v in now.items() if versions.get(channel) != v}
            self._thread.put(ns, parent, saved, new)
            crash_points.reached("during_commit")
            self._put_writes(ns, checkpoint_id, writes_by_task(saved))
            parent, versions = checkpoint_id, now
        # A saver's head is its newest id, and an earlier attempt's ids may be older than that.
        overtaken = missing and self._thread.head(ns) != missing[0]
        if overtaken and (copied := self._thread.get(ns, missing[0])):
            self._reconcile(ns, copied, is_head=True)

    def _load(self, ns: str, checkpoint_id: str) -> CheckpointTuple:
        saved = self._branch.get(ns, checkpoint_id)
        assert saved is not None
        return saved

    def _missing(self, ns: str, head: str) -> tuple[list[str], CheckpointTuple | None]:
        """The ids that the thread lacks, newest first, and the thread's copy of their ancestor."""
        missing: list[str] = []
        checkpoint_id: str | None = head
        # A saver's head is its newest id, so it need not be asked for any later one.
        newest = head if self._thread.is_supervised else self._thread.head(ns) or ""
        while checkpoint_id is not None:
            may_have_it = self._thread.is_supervised or checkpoint_id <= newest
            if may_have_it and (shared := self._thread.get(ns, checkpoint_id)):
                return missing, shared
            if (ns, checkpoint_id) in self._branch.parents:
                parent = self._branch.parents[ns, checkpoint_id]
            elif saved := self._branch.get(ns, checkpoint_id):
                parent = parent_id(saved)
            else:
                break
            missing.append(checkpoint_id)
            checkpoint_id = parent
        return missing, None

    def _reconcile(self, ns: str, theirs: CheckpointTuple, *, is_head: bool) -> str:
        """Bring the last shared checkpoint up to date, and return the id that it now has.

        After a rewind behind a committed pause the thread holds it with other writes, or has gone
        past it. Savers replace neither, so it is stored again under a new id.
        """
        checkpoint_id = theirs.checkpoint["id"]
        ours = self._load(ns, checkpoint_id)
        writes, stored = writes_by_task(ours), writes_by_task(theirs)
        finished = {task for task in stored if task != keys.NO_TASK and _state(stored[task])}
        diverged = any(_state(stored[task]) != _state(writes.get(task, [])) for task in finished)
        if not diverged and not (is_head and self._thread.head(ns) != checkpoint_id):
            fresh = {task: each for task, each in writes.items() if task not in finished}
            self._put_writes(ns, checkpoint_id, fresh)
            return checkpoint_id

        # The last part of an id is random, so changing it keeps the order in time.
        new_id = checkpoint_id[:-12] + digest([checkpoint_id, self._branch.at(ns)])[:12]
        if is_head:
            new_id = str(uuid6(clock_seq=ours.metadata.get("step", 0)))
        ours.checkpoint["id"] = new_id
        self._thread.put(ns, parent_id(theirs), ours, ours.checkpoint["channel_versions"])
        if is_head and ns == "":
            # Task ids derive from the checkpoint's, and `get_state` finds interrupts by them.
            ids = self._task_ids(new_id)
            renamed = {task: ids.get(self._paths.get(task, ""), task) for task in writes}
            self._paths.update({new: self._paths.get(old, "") for old, new in renamed.items()})
            writes = {renamed[task]: each for task, each in writes.items()}
        self._put_writes(ns, new_id, writes)
        return new_id

    def _put_writes(self, ns: str, checkpoint_id: str, tasks: dict[str, list[Any]]) -> None:
        for task, writes in tasks.items():
            self._thread.put_writes(ns, checkpoint_id, writes, task, self._paths.get(task, ""))


def _state(writes: list[tuple[str, Any]]) -> Any:
    return [
        [channel, plain(value)] for channel, value in writes if channel not in keys.CONTROL_CHANNELS
    ]
