"""Lists a graph's nodes and tools without running it.

It follows what each node's code refers to: globals, closures and attributes. A tool that is only
made while the graph runs cannot be seen.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

from recovery.engines.references import (
    MAX_DEPTH,
    declared_tool,
    functions_of,
    references,
    tool_facts,
)
from recovery.policy.names import Inventory

_tool_names: WeakKeyDictionary[Any, Collection[str]] = WeakKeyDictionary()


def take_inventory(graph: Pregel[Any, Any, Any, Any]) -> Inventory:
    search = _Search()
    search.graph(graph, (), ())
    return search.found


def tool_names(graph: Pregel[Any, Any, Any, Any]) -> Collection[str]:
    """The tools that a `ToolNode` runs, each after the path of its graph: `team/send_mail`."""
    if graph not in _tool_names:
        search = _Search()
        search.graph(graph, (), ())
        _tool_names[graph] = search.in_tool_nodes
    return _tool_names[graph]


class _Search:
    """One walk over the objects that a graph's nodes refer to."""

    def __init__(self) -> None:
        self.found = Inventory()
        self.in_tool_nodes: set[str] = set()

    def graph(self, graph: Any, path: tuple[str, ...], around: tuple[int, ...]) -> None:
        if id(graph) in around:
            return
        self.found.agents.add(graph.name)
        for name, node in graph.nodes.items():
            if name.startswith("__"):
                continue
            self.found.nodes.append((*path, name))
            tools = getattr(node.bound, "tools_by_name", ())
            self.in_tool_nodes.update("/".join((*path, tool)) for tool in tools)
            self._visit(node.bound, (*path, name), (*around, id(graph)), {}, 0)

    def _visit(
        self,
        value: Any,
        path: tuple[str, ...],
        around: tuple[int, ...],
        seen: dict[int, Any],
        depth: int,
    ) -> None:
        if depth > MAX_DEPTH or id(value) in seen or isinstance(value, str | bytes | int | float):
            return
        seen[id(value)] = value  # Holding it keeps its id from being given to another object.
        if isinstance(value, Pregel):
            self.graph(value, path, around)
            return
        if isinstance(value, BaseTool):
            self.found.tools.setdefault(value.name, tool_facts(value))
            # Its function is the same tool, whatever that is called.
            for function in functions_of(value):
                seen[id(function)] = function
                for inner in references(function):
                    self._visit(inner, path, around, seen, depth + 1)
        elif declared := declared_tool(value):
            self.found.tools.setdefault(*declared)
        elif type(value).__name__ == "_TaskFunction":
            path = (*path, getattr(value.func, "__name__", "task"))
            self.found.nodes.append(path)
        for inner in references(value):
            self._visit(inner, path, around, seen, depth + 1)
