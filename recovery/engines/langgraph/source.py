"""A graph, or a factory of graphs, as the supervisor is given it."""

from __future__ import annotations

from typing import Any, cast

from recovery.engines import protocol
from recovery.engines.langgraph.asynchrony import is_async_only
from recovery.engines.langgraph.chunks import Chunks
from recovery.engines.langgraph.engine import LangGraphEngine
from recovery.engines.langgraph.erasure import follow_deletions
from recovery.engines.langgraph.events import ANNOUNCER, send_custom_event
from recovery.engines.langgraph.inventory import take_inventory
from recovery.engines.langgraph.past import GraphPast
from recovery.engines.langgraph.turns import ThreadTurns
from recovery.engines.langgraph.workflow import (
    Graph,
    Workflow,
    answering,
    as_source,
    build,
    default_name,
)
from recovery.policy.names import Inventory
from recovery.runtime.bridge import Bridge
from recovery.runtime.recorder import Services
from recovery.store.journal import Journal


class GraphSource(protocol.Source):
    """The way into the LangGraph engine."""

    def __init__(self, graph: object) -> None:
        self.target = as_source(graph)

    @property
    def is_async(self) -> bool:
        return is_async_only(self.target)

    def workflow(self, call: protocol.Call, bridge: Bridge) -> Workflow:
        return _RunnableWorkflow(build(self.target, call.config, bridge), call, bridge)

    def inventory(self) -> Inventory:
        return take_inventory(build(self.target, None, Bridge()))

    def answering(self, answer: Any) -> Any:
        return answering(answer)

    def follow_deletions(self, db: Any, name: str | None) -> None:
        if saver := getattr(self.target, "checkpointer", None):
            follow_deletions(saver, db, name or default_name(cast(Graph, self.target)))


class _RunnableWorkflow(Workflow):
    """Adds the members that are made of the modules which import `Workflow`."""

    def engine(self, services: Services, journal: Journal) -> LangGraphEngine:
        return LangGraphEngine(self, services, journal.checkpointer())

    def turns(self, journal: Journal, name: str, *, observing: bool) -> ThreadTurns:
        return ThreadTurns(journal, self, name, observing=observing)

    def past(self) -> GraphPast:
        return GraphPast(self)

    def announce(self, data: Any) -> list[Any]:
        send_custom_event(self, ANNOUNCER, data)
        return Chunks(self).custom({ANNOUNCER: data})
