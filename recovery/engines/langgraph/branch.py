"""An attempt's checkpoints, layered over those of earlier attempts and of the user's thread.

Each attempt writes to a thread of its own. Reads fall through to the attempts before it, less
what each rewind cut off, so a rewind copies only the checkpoints that it resumes from. Task ids
do not depend on the thread, which is why a copy's finished tasks do not run again.

If our database fails, the run goes on from the spare checkpoints in memory, and is not repaired.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    CheckpointTuple,
    copy_checkpoint,
)

from recovery.engines.langgraph import keys
from recovery.engines.langgraph.checkpoint_values import (
    CheckpointValues,
    describe_channel,
    with_values,
)
from recovery.engines.langgraph.spare import SpareCheckpoints
from recovery.engines.langgraph.state_codec import Findings, StateCodec, through
from recovery.engines.langgraph.thread import UserThread, parent_id, writes_by_task
from recovery.errors import StoreError
from recovery.runtime import crash_points
from recovery.runtime.running_step import Writes
from recovery.runtime.session import Session
from recovery.store.journal import branch_thread
from recovery.values import Status, Step
from recovery_checkpoints import CheckpointStoreError, UnserializableValue


class _Unreadable(Exception):
    """Our database failed a read. A fault of the user's checkpointer is never one of these."""


class _Found(NamedTuple):
    """A checkpoint as an attempt sees it."""

    saved: CheckpointTuple
    holder: int
    """The attempt that holds it, or 0 for the user's thread."""
    unpacked: dict[str, Findings]
    """The channels whose values or writes were packed."""


class Branch:
    """Reads and writes the checkpoints of a run's latest attempt."""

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
        self.namespaces: dict[str, None] = {}
        """Where this attempt has written. A subgraph may pause before any of its steps."""
        codec = StateCodec(lambda: self.saver.serde)
        is_shared = thread is not None and thread.takes_every_step
        self.values = CheckpointValues(session, codec, has_thread=is_shared)
        self._spare = SpareCheckpoints(ns)
        self._may_fall_back = session.run.status == Status.PAUSED
        """Whether memory and the user's thread hold all that the run needs to go on."""
        self._fault: str | None = None
        """Why nothing more is written to our database."""
        self._is_readable = True
        progress = session.progress
        if progress.checkpoints_lost and (progress.paused_at is not None or progress.verified):
            # Our database holds only checkpoints from before the pause, or the end.
            self._fault, self._is_readable = progress.checkpoints_lost, False
            self._may_fall_back = True
            session.lose_repair(self._fault)

    def begin_execution(self, *, is_repair: bool) -> None:
        self._may_fall_back = True
        if is_repair:
            self.namespaces.clear()
            self._spare.forget_heads()
            self.values.codec.attempt_began()

    def at(self, ns: str, checkpoint_id: str | None = None, attempt: int = 0) -> RunnableConfig:
        """A config with the address alone, because the caller's config may hold credentials."""
        thread_id = branch_thread(self._session.run.id, attempt or self._session.attempt.number)
        configurable = {"thread_id": thread_id, "checkpoint_ns": ns}
        if checkpoint_id:
            configurable["checkpoint_id"] = checkpoint_id
        return {"configurable": configurable}

    # Reading

    def get(self, ns: str, checkpoint_id: str | None = None) -> CheckpointTuple | None:
        """None also for an old checkpoint that was lost with our database."""
        found = self._find(ns, checkpoint_id)
        return found.saved if found else None

    def _find(self, ns: str, checkpoint_id: str | None) -> _Found | None:
        if self._fault and (spare := self._spare.get(ns, checkpoint_id, self.task_paths)):
            return _Found(spare, self._session.attempt.number, {})
        if not self._is_readable:
            return self._find_in_thread(ns, checkpoint_id, set())
        try:
            return self._find_stored(ns, checkpoint_id)
        except _Unreadable as error:
            self._fall_back(str(error))
            self._is_readable = False
            return self._find(ns, checkpoint_id)

    def _find_stored(self, ns: str, checkpoint_id: str | None) -> _Found | None:
        cuts = self._session.progress.cuts
        dropped: set[str] = set()
        attempt = len(cuts) + 1
        while True:
            try:
                saved = self.saver.get_tuple(self.at(ns, checkpoint_id, attempt))
            except (CheckpointStoreError, StoreError) as error:
                raise _Unreadable(str(error)) from error
            if saved is not None:
                saved, unpacked = self.values.decode(_without(saved, dropped))
                return _Found(saved, attempt, unpacked)
            if attempt == 1:
                break
            cut = cuts[attempt - 2]
            dropped.update(cut.reopened, cut.discarded)
            if checkpoint_id is None and ns in cut.pins:
                checkpoint_id = cut.pins[ns]
                if checkpoint_id is None:
                    return None
            elif checkpoint_id is None and any(task in ns for task in cut.discarded):
                return None
            attempt = cut.returns_to or attempt - 1
        # A namespace that is named after one of this run's tasks cannot be older than the run.
        if self.is_one_call(ns) and not self._session.progress.adopted:
            return None
        return self._find_in_thread(ns, checkpoint_id, dropped)

    def _find_in_thread(
        self, ns: str, checkpoint_id: str | None, dropped: set[str]
    ) -> _Found | None:
        saved = self.thread.get(ns, checkpoint_id) if self.thread else None
        return _Found(_without(saved, dropped), 0, {}) if saved else None

    def is_one_call(self, ns: str) -> bool:
        """Whether the namespace belongs to one call of a subgraph, and not to all of its calls."""
        return ":" in ns.removeprefix(self.root)

    def check_out(
        self, ns: str, checkpoint_id: str | None, *, by_caller: bool
    ) -> CheckpointTuple | None:
        """Get a checkpoint to go on from, copying it to this attempt if it lies elsewhere.

        Raises `Halt` if it cannot be restored, and `StoreError` if it cannot be read.
        """
        found = self._find(ns, checkpoint_id)
        if not self._is_readable and not (found and found.holder):
            self._check_thread_is_current(ns, by_caller=by_caller)
        if found is None:
            return None
        saved, holder, unpacked = found
        is_own = holder == self._session.attempt.number
        self.values.check_restored(unpacked, is_repair=not is_own)
        bare_graph_loads_it = by_caller or (ns, saved.checkpoint["id"]) in self.parents
        if is_own and unpacked and self.thread is not None and bare_graph_loads_it:
            # The bare graph would get these values from the user's checkpointer, types lost.
            serde = self.thread.saver.serde
            saved = with_values(
                saved,
                lambda channel, value: through(serde, value) if channel in unpacked else value,
            )
            is_own = False
        if is_own:
            self._spare.check_out(ns, saved._replace(checkpoint=copy_checkpoint(saved.checkpoint)))
        else:
            self.take_in(ns, saved)
        if by_caller and holder and self.thread is not None:
            # The user's checkpointer adds the config's metadata, which a stream then shows.
            theirs = self.thread.get(ns, saved.checkpoint["id"])
            return saved._replace(metadata=theirs.metadata) if theirs else saved
        return saved

    def _check_thread_is_current(self, ns: str, *, by_caller: bool) -> None:
        """Without our database, the user's thread stands in only for what was committed to it."""
        if self.is_one_call(ns) and any(each == self.root for each, _ in self.parents):
            return
        was_paused = self._session.progress.paused_at is not None
        if not by_caller or (was_paused and self.thread is None):
            raise StoreError(f"The run cannot go on from its checkpoints: {self._fault}")

    # Writing

    def take_in(self, ns: str, saved: CheckpointTuple) -> None:
        """Copy a checkpoint and its writes to this attempt."""
        saved = saved._replace(checkpoint=copy_checkpoint(saved.checkpoint))
        self._spare.check_out(ns, saved)
        self.copy_in(ns, saved)

    def copy_in(self, ns: str, saved: CheckpointTuple) -> None:
        """As `take_in`, for a checkpoint that no execution is about to go on from."""
        checkpoint, paths = saved.checkpoint, self.task_paths()
        # The writes go first, because the copy counts as made once its checkpoint is there.
        for task, writes in writes_by_task(saved).items():
            self._store_writes(ns, checkpoint["id"], writes, task, paths.get(task, ""), None)
        crash_points.reached("during_branch_copy")
        self._store(ns, saved, checkpoint["channel_versions"])

    def put(self, ns: str, saved: CheckpointTuple, new_versions: ChannelVersions) -> None:
        self._store(ns, saved, new_versions)
        self._spare.put(ns, saved, keep_history=bool(self._fault and self.thread))
        self.parents[ns, saved.checkpoint["id"]] = parent_id(saved)
        self.namespaces[ns] = None
        if ns == self.root:
            self.values.codec.superstep_ended()

    def put_writes(
        self, ns: str, checkpoint_id: str, writes: Writes, task: str, path: str, step: Step | None
    ) -> None:
        """`step` is the task's step, if it has one."""
        self._store_writes(ns, checkpoint_id, writes, task, path, step)
        self._spare.put_writes(ns, checkpoint_id, writes, task)

    def _store(self, ns: str, saved: CheckpointTuple, new_versions: ChannelVersions) -> None:
        if self._fault:
            return
        stored = saved.checkpoint.copy()
        stored["channel_values"] = {
            channel: self.values.encode(ns, channel, value, None, is_write=False)
            for channel, value in stored["channel_values"].items()
        }
        at = self.at(ns, parent_id(saved))
        self._write(self.saver.put, at, stored, saved.metadata, new_versions)

    def _store_writes(
        self, ns: str, checkpoint_id: str, writes: Writes, task: str, path: str, step: Step | None
    ) -> None:
        if self._fault:
            return
        stored = [
            (to, self.values.encode(ns, to, value, step, is_write=True)) for to, value in writes
        ]
        self._write(self.saver.put_writes, self.at(ns, checkpoint_id), stored, task, path)

    def _write(self, write: Callable[..., Any], *arguments: Any) -> None:
        try:
            write(*arguments)
        except UnserializableValue as error:
            if self.thread is not None and self.thread.takes_every_step:
                raise
            self._fall_back(f"{describe_channel(error.channel)} cannot be stored ({error.reason})")
        except (CheckpointStoreError, StoreError) as error:
            self._fall_back(str(error))

    def _fall_back(self, fault: str) -> None:
        session = self._session
        if session.must_store or not self._may_fall_back:
            raise StoreError(fault)
        # A process that has lost its run to another must stop, and not carry on alone.
        session.confirm_ownership()
        self._fault = session.progress.checkpoints_lost = self._fault or fault
        session.lose_repair(self._fault)

    # History

    def task_paths(self) -> dict[str, str]:
        """Savers order a delta channel's writes by path, but do not give the paths back."""
        steps = self._session.attempt.trace.steps
        return {step.site["task"]: step.site["task_path"] for step in steps[:]}

    def lineage(self, ns: str, checkpoint_id: str | None) -> Iterator[tuple[CheckpointTuple, int]]:
        """A checkpoint and its ancestors, each with the attempt that holds it."""
        found = self._find(ns, checkpoint_id)
        while found is not None:
            yield found.saved, found.holder
            parent = parent_id(found.saved)
            found = self._find(ns, parent) if parent else None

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
    """Less these tasks' writes, and less an answer that any next `interrupt` would take."""
    writes = [
        (task, channel, value)
        for task, channel, value in saved.pending_writes or ()
        if task not in dropped and (task, channel) != (keys.NO_TASK, keys.RESUME)
    ]
    return saved._replace(pending_writes=writes)
