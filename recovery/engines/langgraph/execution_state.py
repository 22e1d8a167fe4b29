"""What the tasks of one execution share."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig

from recovery.engines.langgraph.branch import Branch
from recovery.engines.langgraph.saver import AttemptSaver
from recovery.engines.langgraph.state import untracked_keys
from recovery.engines.langgraph.workflow import Workflow
from recovery.engines.protocol import Start
from recovery.intercept.scope import current_scope
from recovery.runtime.recorder import Recorder
from recovery.runtime.running_step import Host
from recovery.values import Step


class ExecutionState:
    """The part of an execution that its tasks read and write while the graph runs."""

    def __init__(
        self, workflow: Workflow, recorder: Recorder, branch: Branch | None, start: Start
    ) -> None:
        session = recorder.session
        self._workflow = workflow
        self._start = start
        self.recorder = recorder
        self.by_caller = start in ("call", "answer")
        self.saver = AttemptSaver(branch, recorder, by_caller=self.by_caller) if branch else None
        if branch is not None:
            branch.begin_execution(is_repair=start == "rewind")
        self.adopting = start == "call" and session.progress.adopted
        self.store = workflow.store
        self.agent_name = workflow.agent_name
        self.step_timeout = session.policy.detect.step_timeout if branch else None
        around = current_scope.get()
        self.host = around if isinstance(around, Host) else None
        self.running: dict[str, set[asyncio.Event]] = {}
        """The async steps under way, by checkpoint."""
        self.loop: Any = None
        """LangGraph's loop over the outermost graph, once it has begun."""
        self.edited = False
        """A person changed the state along with the answer that this execution takes."""
        self.paused = False
        self.has_run_a_step = False

    def enter_graph(self, loop: Any) -> None:
        """Called as the graph, or a subgraph, has loaded its checkpoint and before it goes on."""
        if self.saver is None or loop.checkpointer is not self.saver:
            return
        if self._workflow.thread is None:
            _hide_checkpoints(loop)
        if not (untracked := untracked_keys(loop.channels)):
            return
        ns = namespace_of(loop)
        self.saver.branch.values.untracked[ns] = untracked
        was_paused = self.recorder.session.progress.paused_at is not None
        if self._start == "rewind" and self.saver.loaded.get(ns) and not was_paused:
            # No checkpoint holds these. What a node wrote to them, the repair writes again.
            is_root = ns == self.saver.branch.root
            given = self.recorder.services.extras["inputs"] if is_root else loop.input
            fields = given if isinstance(given, dict) else getattr(given, "__dict__", {})
            for key in fields.keys() & untracked:
                loop.channels[key].update([fields[key]])

    def begin_superstep(self, loop: Any) -> None:
        """Called as the graph, or a subgraph, has chosen its next tasks."""
        self.loop = self.loop or loop
        workflow, saver = self._workflow, self.saver
        if saver is None or loop.checkpointer is not saver:
            return
        ns = namespace_of(loop)
        if ns in saver.branch.values.untracked:
            saver.branch.values.keep_sends_whole(ns, loop.tasks.values(), loop.channels)
        # The writes of a superstep's only task are in the next checkpoint, a moment later. They
        # need no record of their own, unless a thread's history or a delta channel is made of
        # them, or the caller may stop reading a stream in between.
        has_deltas = getattr(loop, "_delta_channel_names", True)
        if len(loop.tasks) == 1 and not (workflow.thread or workflow.call.streaming or has_deltas):
            [saver.only_tasks[ns]] = loop.tasks

    def expect_writes(self, step: Step, writes: Sequence[Any]) -> None:
        site = step.site
        if self.saver is not None and not site["unsaved"] and writes:
            at: RunnableConfig = {
                "configurable": {"checkpoint_ns": site["ns"], "checkpoint_id": site["checkpoint"]}
            }
            self.saver.unsaved[site["task"]] = (at, list(writes), site["task_path"])

    def must_pause_before(self, step: Step) -> bool:
        """LangGraph takes any resume for a person's go-ahead, even a rewind or a takeover."""
        saver, recorder = self.saver, self.recorder
        if self.by_caller or saver is None:
            return False
        if saver.loaded.get(step.site["ns"]) != step.site["checkpoint"]:
            return False
        if earlier := recorder.recorded(step.site["task"]):
            return bool(earlier.site.get("gate"))
        repair, cuts = recorder.attempt.repair, recorder.session.progress.cuts
        if repair and step.site["task"] in cuts[-1].discarded:
            # A plain retry does what was approved. Any other repair may do something else.
            return not repair.is_redraw and self._workflow.pauses("before", step.path)
        before = (
            each
            for each in recorder.trace.steps
            if each.site["ns"] == step.site["ns"] and each.turn == step.turn - 1
        )
        return self._workflow.pauses("before", step.path) or (
            self._start == "takeover"
            and any(self._workflow.pauses("after", s.path) for s in before)
        )


def namespace_of(loop: Any) -> str:
    return str(loop.checkpoint_config["configurable"].get("checkpoint_ns", ""))


def _hide_checkpoints(loop: Any) -> None:
    """A graph with no checkpointer of its own streams no checkpoints."""
    emit = loop._emit

    def emit_others(mode: str, *args: Any, **kwargs: Any) -> None:
        if mode != "checkpoints":
            emit(mode, *args, **kwargs)

    loop._emit = emit_others
