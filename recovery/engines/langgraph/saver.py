"""The checkpointer that a supervised graph runs on. Nodes go on seeing the user's thread id."""

from __future__ import annotations

import copy
import itertools
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)

from recovery.engines.langgraph import keys
from recovery.engines.langgraph.branch import Branch
from recovery.engines.langgraph.checkpoint_values import ADVICE
from recovery.engines.langgraph.packing import is_data
from recovery.errors import StoreError
from recovery.intercept.scope import Stop, current_scope
from recovery.runtime import crash_points
from recovery.runtime.bridge import off_loop, write_off_loop
from recovery.runtime.halt import Halt
from recovery.runtime.recorder import Recorder
from recovery.runtime.running_step import Writes
from recovery.runtime.scope import StepScope
from recovery.values import Step
from recovery_checkpoints import UnserializableValue


class AttemptSaver(BaseCheckpointSaver[Any]):
    """Gives one execution of the graph its attempt's branch, under LangGraph's interface."""

    def __init__(self, branch: Branch, recorder: Recorder, *, by_caller: bool) -> None:
        super().__init__(serde=branch.saver.serde)
        self._by_caller = by_caller
        self.branch = branch
        self.recorder = recorder
        self.loaded: dict[str, str | None] = {}
        """The checkpoint that each graph found on entry, by namespace."""
        self.unsaved: dict[str, tuple[RunnableConfig, Writes, str]] = {}
        """Writes of finished tasks that are not stored yet."""
        self.only_tasks: dict[str, str] = {}
        """By namespace, the running task whose writes can wait for the next checkpoint."""
        self._unstored_steps: dict[str, Step] = {}
        """By task, the finished steps that are stored just before their checkpoint."""
        self._transcripts: dict[str, list[Any]] = {}

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> AttemptSaver:
        # The branch outlives this call, and rewinds and commits must read the same types.
        self.branch.saver = self.branch.saver.with_allowlist(extra_allowlist)
        return self

    def get_next_version(self, current: Any, channel: None) -> Any:
        thread = self.branch.thread
        return (thread.saver if thread else self.branch.saver).get_next_version(current, channel)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        ns, checkpoint_id = _address(config)
        saved = None
        if not self._starts_afresh(ns, config):
            with self._guard():
                saved = self.branch.check_out(ns, checkpoint_id, by_caller=self._by_caller)
        if checkpoint_id or ns not in self.loaded or ":" not in ns:
            self.loaded[ns] = saved.checkpoint["id"] if saved else None
        return _addressed_like(config, saved) if saved else None

    def _starts_afresh(self, ns: str, config: RunnableConfig) -> bool:
        """With no checkpointer of the user's, a subgraph forgets its earlier calls and tries."""
        if self.branch.thread is not None or ns == self.branch.root:
            return False
        return ns in self.loaded or not config["configurable"].get(keys.RESUMING)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        config = config or {}
        bound = _address(before)[1] if before else None
        found = (
            _addressed_like(config, saved)
            for saved, _ in self.branch.lineage(*_address(config))
            if (bound is None or saved.checkpoint["id"] < bound)
            and all(saved.metadata.get(key) == value for key, value in (filter or {}).items())
        )
        return itertools.islice(found, limit)

    def get_delta_channel_history(self, *, config: RunnableConfig, channels: Sequence[str]) -> Any:
        ns, checkpoint_id = _address(config)
        with self._guard():
            return self.branch.delta_history(ns, checkpoint_id, channels)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        ns, parent = _address(config)
        self._store_step_of(self.only_tasks.get(ns, ""))
        crash_points.reached("before_checkpoint")
        with self._guard():
            stored, at = self._with_plain_transcripts(checkpoint), self.branch.at
            parent_config = at(ns, parent) if parent else None
            saved = CheckpointTuple(
                at(ns, checkpoint["id"]), stored, metadata.copy(), parent_config
            )
            self.branch.put(ns, saved, new_versions)
        if metadata.get("source") == "loop":
            self.unsaved.pop(self.only_tasks.pop(ns, ""), None)
        crash_points.reached("after_checkpoint")
        if metadata.get("source") == "input":
            self._note_subgraph_entered()
        return _address_like(config, checkpoint["id"])

    def put_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        if self._can_wait(config, writes, task_id):
            return
        self._store_step_of(task_id)
        channels = {channel for channel, _ in writes}
        self.unsaved.pop(task_id, None)
        if keys.ERROR in channels and keys.ERROR_HANDLED not in channels:
            # A node whose router raised has written its state, and would pass for finished.
            writes = [write for write in writes if write[0] in keys.CONTROL_CHANNELS]
        with self._guard(task_id):
            self._put_writes(config, writes, task_id, task_path)
        crash_points.reached("after_writes")

    def _can_wait(self, config: RunnableConfig, writes: Writes, task: str) -> bool:
        """Whether the next checkpoint is record enough of these writes."""
        # A live object is traced to the node that wrote it only through that node's writes.
        return (
            self.only_tasks.get(_address(config)[0]) == task
            and task in self.unsaved
            and not any(channel in keys.CONTROL_CHANNELS for channel, _ in writes)
            and is_data([value for _, value in writes])
        )

    def takes_step(self, step: Step) -> bool:
        """Whether it will store this step with the next checkpoint, to save a trip to a thread."""
        task = step.site["task"]
        if task not in self.unsaved or not self._can_wait(*self.unsaved[task][:2], task):
            return False
        self._unstored_steps[task] = step
        return True

    def _store_step_of(self, task: str) -> None:
        if (step := self._unstored_steps.pop(task, None)) is not None:
            self.recorder.store_step(step)

    def _put_writes(self, config: RunnableConfig, writes: Writes, task: str, path: str) -> None:
        ns, checkpoint_id = _address(config)
        step = self.recorder.recorded(task)
        self.branch.put_writes(ns, checkpoint_id or "", writes, task, path, step)

    def save_stragglers(self) -> None:
        """LangGraph can lose the writes of a task that ends while its sibling's error unwinds."""
        for task, (config, writes, path) in [*self.unsaved.items()]:
            self._store_step_of(task)
            with suppress(UnserializableValue), self._guard():
                self._put_writes(config, writes, task, path)

    def _note_subgraph_entered(self) -> None:
        """From now on, running the enclosing steps again must resume this subgraph."""
        scope = current_scope.get()
        if not isinstance(scope, StepScope) or scope.recorder is not self.recorder:
            return
        with self.recorder.session.lock:
            new = [each.step for each in scope.lineage() if not each.step.site.get("entered")]
            for step in new:
                step.site["entered"] = True
                self.recorder.session.touch_step(step)
        self.recorder.flush()

    def _with_plain_transcripts(self, checkpoint: Checkpoint) -> Checkpoint:
        """Store a transcript as a list, which its channel reads too and any thread can hold."""
        values = checkpoint["channel_values"]
        for channel, write in [*values.items()]:
            if type(write).__name__ == "_TranscriptWrite":
                known = self._transcripts
                base = known.get(write.transcript_id) or known.get(write.parent_transcript_id, [])
                messages = base[: write.base] + [entry.value for entry in write.entries]
                known[write.transcript_id] = messages
                values = {**values, channel: messages}
        stored = copy.copy(checkpoint)
        stored["channel_values"] = values
        return stored

    @contextmanager
    def _guard(self, task: str = "") -> Iterator[None]:
        """A fault that the branch cannot absorb stops the attempt, and is blamed on no node."""
        if self.recorder.closed:
            raise Stop("This attempt is over.")
        try:
            yield
        except UnserializableValue as error:
            self.recorder.stop(self._unserializable(error, task))
        except (Halt, StoreError) as error:
            self.recorder.stop(error)

    def _unserializable(self, error: UnserializableValue, task: str) -> Halt:
        key = error.channel
        writers = (
            step
            for step in reversed(self.recorder.trace.steps)
            if isinstance(step.output, dict) and key in step.output
        )
        step = self.recorder.recorded(task) or next(writers, None)
        if step is not None:
            where = f"node {'/'.join(step.path)!r} wrote state key {key!r}, which"
        elif given := self._unserializable_input():
            # LangGraph saves the input, and the keys that it fills, at once. Either may fail first.
            where = f"the input's key {given!r}"
        elif key == "__start__":
            where = "the input"
        else:
            where = f"state key {key!r}"
        return Halt(f"{where} cannot be checkpointed ({error.__cause__ or error}). {ADVICE}")

    def _unserializable_input(self) -> str | None:
        inputs = self.recorder.services.extras["inputs"]
        for key, value in inputs.items() if isinstance(inputs, dict) else ():
            try:
                self.serde.dumps_typed(value)
            except Exception:
                return str(key)
        return None

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await off_loop(self.get_tuple, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        found = self.list(config, filter=filter, before=before, limit=limit)
        while saved := await off_loop(next, found, None):
            yield saved

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Any:
        return await off_loop(
            lambda: self.get_delta_channel_history(config=config, channels=channels)
        )

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await write_off_loop(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        if not self._can_wait(config, writes, task_id):
            await write_off_loop(self.put_writes, config, writes, task_id, task_path)


def _address(config: RunnableConfig) -> tuple[str, str | None]:
    configurable = config.get("configurable", {})
    return configurable.get("checkpoint_ns", ""), configurable.get("checkpoint_id")


def _address_like(config: RunnableConfig, checkpoint_id: str) -> RunnableConfig:
    configurable = config.get("configurable", {})
    address = {key: configurable[key] for key in ("thread_id",) if key in configurable}
    ns = configurable.get("checkpoint_ns", "")
    return {"configurable": {**address, "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}}


def _addressed_like(config: RunnableConfig, saved: CheckpointTuple) -> CheckpointTuple:
    parent = _address(saved.parent_config)[1] if saved.parent_config else None
    return saved._replace(
        config=_address_like(config, saved.checkpoint["id"]),
        parent_config=_address_like(config, parent) if parent else None,
    )
