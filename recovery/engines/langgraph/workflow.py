"""The user's graph and one call of it: where its thread is, and how it is configured."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import var_child_runnable_config
from langgraph._internal._config import ensure_config
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.pregel._algo import task_path_str
from langgraph.store.base import BaseStore
from langgraph.types import Command

from recovery.engines import protocol
from recovery.engines.langgraph import keys
from recovery.engines.langgraph.state import untracked_keys, without_keys
from recovery.engines.langgraph.thread import UserThread, memory_id
from recovery.engines.protocol import Call
from recovery.errors import UsageError
from recovery.runtime.bridge import Bridge
from recovery.runtime.ledger import Serializer
from recovery.runtime.progress import Progress
from recovery.store.journal import Journal
from recovery.values.plain import digest
from recovery.values.signature import signature_of

Graph = Pregel[Any, Any, Any, Any]
Source = Graph | Callable[..., Any]

_UNNAMED = "LangGraph"


def continues(input: Any) -> bool:
    """Whether an input goes on with its thread, and brings no new turn."""
    return input is None or isinstance(input, Command)


def answering(answer: Any) -> Any:
    """The input that gives this answer to a pause."""
    return answer if continues(answer) else Command(resume=answer)


def is_graph(value: object) -> bool:
    return isinstance(value, Pregel)


def is_builder(value: object) -> bool:
    return isinstance(value, StateGraph)


def as_source(graph: object) -> Source:
    if isinstance(graph, StateGraph):
        return graph.compile()
    if isinstance(graph, Pregel) or (callable(graph) and not isinstance(graph, type)):
        return graph
    raise UsageError(
        f"Supervisor was given {type(graph).__name__}, which is no LangGraph graph. "
        "Pass a compiled graph, or a function that returns one."
    )


def build(source: Source, config: RunnableConfig | None, bridge: Bridge) -> Graph:
    """A factory is called for each run, with the config if it has a parameter for it."""
    if isinstance(source, Pregel):
        return source
    parameters = signature_of(source).parameters.values()
    wants_config = any(
        each.name == "config"
        or (each.default is each.empty and each.kind <= each.POSITIONAL_OR_KEYWORD)
        for each in parameters
    )
    made = bridge.call(source, *[config or {"configurable": {}}] * wants_config)
    if not isinstance(made, Pregel | StateGraph):
        raise UsageError(
            f"The graph factory returned {type(made).__name__}. Return a compiled LangGraph graph."
        )
    return cast(Graph, as_source(made))


def copy_graph(graph: Graph, changes: dict[str, Any]) -> Graph:
    """`Pregel.copy` forgets the output's type, and the types that a strict serializer allows."""
    other = copy.copy(graph)
    vars(other).update(changes)
    return other


def default_name(graph: Graph) -> str:
    return _named(graph, _shape(graph))


def _shape(graph: Graph) -> str:
    shape = sorted([name, sorted(node.triggers)] for name, node in graph.nodes.items())
    edges = sorted(getattr(getattr(graph, "builder", None), "edges", ()))
    return digest([shape, edges])[:6]


def _named(graph: Graph, shape: str) -> str:
    first_node = next((name for name in graph.nodes if name != "__start__"), "graph")
    name = first_node if graph.name == _UNNAMED else graph.name
    return f"{name}-{shape}"


class Workflow(protocol.Workflow):
    """A graph together with one call of it."""

    kind = "langgraph"

    def __init__(self, graph: Graph, call: Call, bridge: Bridge) -> None:
        self.graph = graph
        self.call = call
        self.bridge = bridge
        # This takes in the graph's own config, and that of a node that we are called from.
        self._merged = ensure_config(graph.config, call.config)
        self.configurable: dict[str, Any] = self._merged["configurable"]
        self.nested = keys.TASK_ID in self.configurable
        self.ns = self._task_ns = ""
        if self.nested:
            self._take_namespace()

    def _take_namespace(self) -> None:
        """Number this call among the node's subgraphs once, however many attempts it takes."""
        conf = self.configurable
        position = conf[keys.SCRATCHPAD].subgraph_counter()
        conf[keys.SCRATCHPAD] = replace(conf[keys.SCRATCHPAD], subgraph_counter=lambda: 0)
        suffix = f"|{position}" if position else ""
        self.ns = self._task_ns = conf["checkpoint_ns"] + suffix
        if self.graph.checkpointer is True:
            self.ns = "|".join(part.partition(":")[0] for part in self.ns.split("|"))
        conf["checkpoint_ns"] = self.ns

    @property
    def name(self) -> str:
        return _named(self.graph, self.shape)

    @cached_property
    def shape(self) -> str:
        return _shape(self.graph)

    def first_progress(self, given: Any, journal: Journal) -> Progress:
        thread = self.thread
        if getattr(given, "resume", None) is not None and thread is None:
            raise UsageError(
                "Command(resume=…) found no paused run. Pass the thread_id that the run began "
                "with, or call resume(run_id, answer=…)."
            )
        head = thread.head(self.ns) if thread else None
        # If our checkpointer cannot be opened, that must show before the run is stored.
        journal.checkpointer()
        return Progress(
            has_thread=thread is not None,
            nested=self.nested,
            shape=self.shape,
            base=head,
            thread_head=head,
            memory_id=memory_id(self.saver),
            checkpointer=thread.place if thread else None,
            adopted=(continues(given) or self.resuming) and head is not None,
        )

    def first_warnings(self) -> list[str]:
        if self.saver is None or self.thread is not None:
            return []
        return ["The config has no thread_id, so nothing is saved to the graph's own checkpointer."]

    def configs(self) -> list[Mapping[str, Any] | None]:
        return [self.graph.config, var_child_runnable_config.get(), self.call.config]

    @property
    def serde(self) -> Any:
        return getattr(self.saver or self.graph.checkpointer, "serde", None)

    def serializer(self, journal: Journal) -> Serializer:
        return self.permit(self.saver or journal.checkpointer()).serde

    @property
    def resuming(self) -> bool:
        """Whether the graph around this one is going on from a checkpoint."""
        return bool(self.configurable.get(keys.RESUMING))

    @cached_property
    def is_tapped(self) -> bool:
        """Whether `astream_events` or `astream_log` reads this stream.

        They abandon it if its first chunk comes while the traced run of the graph is not open.
        """
        callbacks = (self.call.config or {}).get("callbacks") or []
        handlers: Any = getattr(callbacks, "handlers", callbacks)
        return not self.nested and any(hasattr(each, "tap_output_aiter") for each in handlers)

    @property
    def agent_name(self) -> str | None:
        return None if self.graph.name == _UNNAMED else self.graph.name

    @property
    def thread_id(self) -> str | None:
        """What finds this call's run again: the thread, and for a node of a graph, its task."""
        thread_id = self.configurable.get("thread_id")
        if self.nested:
            return f"{thread_id or ''}|{self._task_ns}"
        return None if thread_id is None else str(thread_id)

    @property
    def saver(self) -> BaseCheckpointSaver[Any] | None:
        own = self.graph.checkpointer
        saver = self.configurable.get(keys.CHECKPOINTER, own) if own is not False else None
        return saver if isinstance(saver, BaseCheckpointSaver) else None

    def permit(self, saver: BaseCheckpointSaver[Any]) -> BaseCheckpointSaver[Any]:
        """The saver, allowed to restore the state's own types if its serializer is strict."""
        return self.graph._apply_checkpointer_allowlist(saver) or saver

    @cached_property
    def thread(self) -> UserThread | None:
        if self.saver is None or not (self.nested or self.thread_id):
            return None
        durability = self.call.options.get("durability")
        return UserThread(self.permit(self.saver), self._merged, self.bridge, durability=durability)

    @property
    def store(self) -> BaseStore | None:
        if keys.RUNTIME in self.configurable:
            return cast(BaseStore | None, self.configurable[keys.RUNTIME].store)
        return self.graph.store

    @property
    def context(self) -> Any:
        given = self.call.options.get("context")
        return (
            getattr(self.configurable.get(keys.RUNTIME), "context", None)
            if given is None
            else given
        )

    def storable(self, value: Any) -> Any:
        """An input or an output of the graph, less its untracked values."""
        return without_keys(value, untracked_keys(self.graph.channels))

    def pauses(self, when: str, path: tuple[str, ...]) -> bool:
        """Whether the graph is set to pause `before` or `after` the node at this path."""
        if len(path) == 1:
            nodes = self._root_pauses(when)
        else:
            graph = self.subgraphs.get("|".join(path[:-1]))
            nodes = getattr(graph, f"interrupt_{when}_nodes", ())
        return nodes == "*" or path[-1] in nodes

    @property
    def has_static_pauses(self) -> bool:
        return bool(self._root_pauses("before") or self._root_pauses("after"))

    def _root_pauses(self, when: str) -> Any:
        given = self.call.options.get(f"interrupt_{when}")
        return given or getattr(self.graph, f"interrupt_{when}_nodes")

    @cached_property
    def subgraphs(self) -> dict[str, Any]:
        return dict(self.graph.get_subgraphs(recurse=True))

    def node_paths(self) -> list[tuple[str, ...]]:
        """The nodes of the graph, and of the subgraphs that LangGraph can find in it."""
        graphs = {(): self.graph} | {tuple(k.split("|")): v for k, v in self.subgraphs.items()}
        return [(*at, node) for at, graph in graphs.items() for node in getattr(graph, "nodes", ())]

    def task_ids(self, checkpoint_id: str) -> dict[str, str]:
        """The tasks of a root checkpoint in the user's thread, by path."""
        assert self.thread is not None
        state = self.bridge.call_either(self.graph, "get_state", self.thread.at("", checkpoint_id))
        return {task_path_str(task.path): task.id for task in state.tasks}
