"""A supervised workflow in the shape of its graph, for `langgraph.json` or another graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from langgraph.pregel import Pregel

from recovery.engines.langgraph.workflow import Graph, Source, build, copy_graph
from recovery.runtime.bridge import Bridge

_ENTRY_POINTS = ("invoke", "ainvoke", "stream", "astream")


def supervised_graph(source: Source, supervise: Callable[[Source], Any]) -> Graph:
    """A subclass of the graph's own class keeps its schemas, drawing and state methods.

    Servers attach a checkpointer and a store by copying the graph, and a copy keeps its class.
    `supervise` gives the supervisor for such a copy.
    """
    model = build(source, None, Bridge())
    bare_class = type(model)

    def bare(graph: Graph) -> Source:
        if isinstance(source, Pregel):
            other = _as_class(bare_class, graph)
            other._serde_allowlist = model._serde_allowlist
            return other
        attached = {
            name: getattr(graph, name)
            for name in ("checkpointer", "store", "config")
            if getattr(graph, name) is not getattr(model, name)
        }
        return lambda config: copy_graph(build(source, config, Bridge()), attached)

    def forward(name: str) -> Callable[..., Any]:
        def method(graph: Graph, input: Any, config: Any = None, **options: Any) -> Any:
            return getattr(supervise(bare(graph)), name)(input, config, **options)

        return method

    def astream_events(graph: Graph, input: Any, config: Any = None, **options: Any) -> Any:
        if options.get("version", "v2") != "v2":
            return bare_class.astream_events(graph, input, config, **options)
        return forward("astream_events")(graph, input, config, **options)

    methods = {name: forward(name) for name in _ENTRY_POINTS} | {"astream_events": astream_events}
    return _as_class(type(f"Supervised{bare_class.__name__}", (bare_class,), methods), model)


def _as_class(cls: Any, graph: Graph) -> Graph:
    other = object.__new__(cls)
    vars(other).update(vars(graph))
    return cast(Graph, other)
