"""Goes back into a stored run of a graph: its checkpoints, its thread and its store."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, closing
from datetime import datetime
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple

from recovery.engines.langgraph import keys
from recovery.engines.langgraph.branch import Branch
from recovery.engines.langgraph.checkpoint_values import CheckpointValues
from recovery.engines.langgraph.overlay import OverlayStore
from recovery.engines.langgraph.state_codec import Findings
from recovery.engines.langgraph.thread import parent_id
from recovery.engines.langgraph.workflow import Workflow, copy_graph
from recovery.engines.past import Held, Past
from recovery.runtime.halt import Halt
from recovery.runtime.session import Session
from recovery.store.journal import Entry
from recovery.values import Step
from recovery_checkpoints import RecoverySaver

_NO_HISTORY = (
    "its state builds on earlier turns of its thread, which the checkpointer no longer has"
)


class _AsStored(CheckpointValues):
    """Leaves values packed, so that a copy still says which of them were never stored."""

    def encode(
        self, ns: str, channel: str, value: Any, step: Step | None, *, is_write: bool
    ) -> Any:
        return value

    def decode(self, saved: CheckpointTuple) -> tuple[CheckpointTuple, dict[str, Findings]]:
        return saved, {}


def _start(branch: Branch, session: Session) -> str | None:
    """The checkpoint that the run's input was added to. A config may name one behind the head."""
    first = next(iter(session.attempt.trace.steps), None)
    if first is not None and not first.site.get("unsaved", True):
        for saved, _ in branch.lineage(branch.root, first.site["checkpoint"]):
            if saved.metadata.get("source") == "input":
                return parent_id(saved)
    return session.progress.base


class GraphPast(Past):
    """The `Past` of one call of a graph."""

    def __init__(self, workflow: Workflow) -> None:
        self._workflow = workflow

    def _branch(self, held: Held, *, as_stored: bool = False) -> Branch:
        workflow = self._workflow
        saver = workflow.permit(held.journal.checkpointer())
        branch = Branch(held.session, saver, workflow.thread, workflow.ns)
        if as_stored:
            branch.values = _AsStored(held.session, branch.values.codec, has_thread=False)
        return branch

    def obstacle(self, source: Held) -> str | None:
        workflow, progress = self._workflow, source.session.progress
        if progress.shape not in (None, workflow.shape):
            return "the graph's nodes or edges have changed since"
        nodes = set(workflow.node_paths())
        graphs = {path[:-1] for path in nodes}
        steps = source.session.attempt.trace.steps
        for step in steps:
            is_node = not (step.site.get("unsaved", True) or "wave" in step.site)
            # Of the graphs that a node or its tools call, LangGraph finds one at most.
            outer = None if step.parent is None else steps[step.parent]
            is_sure = outer is None or not (outer.tool_calls or outer.site.get("graphs", 0) > 1)
            if is_node and is_sure and step.path[:-1] in graphs and step.path not in nodes:
                return f"the graph no longer has the node {'/'.join(step.path)}"
        if self._branch(source, as_stored=True).get(workflow.ns) is None:
            return "its checkpoints are gone"
        return _NO_HISTORY if self._lacks_history(workflow.ns, progress.base) else None

    def _delta_channels(self, ns: str) -> dict[str, Any]:
        workflow = self._workflow
        # A number tells a node's later calls of a subgraph from its first.
        path = "|".join(part for part in ns.split("|") if not part.isdigit())
        graph = workflow.graph if ns == workflow.ns else workflow.subgraphs.get(path)
        channels = getattr(graph, "channels", {})
        return {name: each for name, each in channels.items() if hasattr(each, "replay_writes")}

    def _lacks_history(self, ns: str, base: str | None) -> bool:
        """A delta channel is rebuilt from the thread's older checkpoints, of which we hold none."""
        if base is None or not self._delta_channels(ns):
            return False
        return self._workflow.thread is None or self._workflow.thread.get(ns, base) is None

    def copy_checkpoints(self, source: Held, target: Held) -> None:
        old, new = (self._branch(held, as_stored=True) for held in (source, target))
        steps = source.session.attempt.trace.steps
        namespaces = [step.site["ns"] for step in steps if not step.site.get("unsaved", True)]
        for ns in dict.fromkeys([old.root, *namespaces]):
            ids = []
            for saved, holder in old.lineage(ns, None):
                if not holder:
                    break
                ids.append(saved.checkpoint["id"])
            for checkpoint_id in reversed(ids):
                if (checkpoint := old.get(ns, checkpoint_id)) is not None:
                    new.copy_in(ns, checkpoint)

    def thread_head(self) -> str | None:
        thread = self._workflow.thread
        return thread.head(self._workflow.ns) if thread else None

    def store_at_start(self, source: Held, entries: Sequence[Entry]) -> Any:
        serializer = self._workflow.serializer(source.journal)
        items: dict[tuple[tuple[str, ...], str], Any] = {}
        for entry in entries:
            if entry.kind == "memory" and entry.payload is not None:
                write = serializer.loads_typed(entry.payload)
                if "before" in write:
                    items.setdefault((tuple(write["namespace"]), write["key"]), write["before"])
        return [[[*ns], key, value] for (ns, key), value in items.items()]

    def thread_at_start(self, source: Held) -> Any:
        session, branch = source.session, self._branch(source)
        if not session.progress.has_thread:
            return None
        bases = {branch.root: _start(branch, session)}
        for site in (step.site for step in session.attempt.trace.steps):
            if not site.get("unsaved", True) and not branch.is_one_call(site["ns"]):
                bases.setdefault(site["ns"], site["base"])
        return {ns: self._whole(branch, ns, base) for ns, base in bases.items() if base}

    def _whole(self, branch: Branch, ns: str, checkpoint_id: str) -> dict[str, Any]:
        """A checkpoint that needs none of its ancestors."""
        saved = branch.get(ns, checkpoint_id)
        if saved is None or self._lacks_history(ns, checkpoint_id):
            raise Halt(_NO_HISTORY)
        values = dict(saved.checkpoint["channel_values"])
        channels = self._delta_channels(ns)
        histories = branch.delta_history(ns, checkpoint_id, [*channels]) if channels else {}
        for name, history in histories.items():
            channel = channels[name].from_checkpoint(values.get(name, history.get("seed")))
            channel.replay_writes([] if name in values else history["writes"])
            values[name] = channel.get()
        return {**saved.checkpoint, "channel_values": values, "step": saved.metadata.get("step", 0)}

    def shield_store(self, start: Any, *, as_of: datetime | None = None) -> None:
        real = self._workflow.store
        overlay = None if real is None else OverlayStore(real, start or (), as_of)
        self._change_graph(keys.RUNTIME, store=overlay, cache=None)

    def replace_thread(self, start: Any, until: ExitStack) -> None:
        workflow, saver = self._workflow, None
        if start is not None:
            scratch = RecoverySaver(":memory:", serde=workflow.serde)
            saver = workflow.permit(until.enter_context(closing(scratch)))
            for ns, whole in start.items():
                checkpoint: Any = {key: value for key, value in whole.items() if key != "step"}
                at: Any = {"configurable": {"thread_id": workflow.thread_id, "checkpoint_ns": ns}}
                metadata: Any = {"source": "loop", "step": whole["step"], "parents": {}}
                saver.put(at, checkpoint, metadata, checkpoint["channel_versions"])
        self._change_graph(keys.CHECKPOINTER, checkpointer=saver)
        vars(workflow).pop("thread", None)

    def _change_graph(self, overriding_key: str, **changes: Any) -> None:
        self._workflow.configurable.pop(overriding_key, None)
        self._workflow.graph = copy_graph(self._workflow.graph, changes)
