"""Lists a graph's nodes and tools without running it.

It follows what each node's code refers to: globals, closures and attributes. A tool that is only
made while the graph runs cannot be seen.
"""

from __future__ import annotations

import functools
import inspect
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

from recovery.intercept.decorator import MARK
from recovery.intercept.tools import hints_of, is_retriever
from recovery.policy.names import Inventory, ToolFacts
from recovery.values.signature import signature_of

_MAX_DEPTH = 12
_MAX_ITEMS = 500
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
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
        if depth > _MAX_DEPTH or id(value) in seen or isinstance(value, str | bytes | int | float):
            return
        seen[id(value)] = value  # Holding it keeps its id from being given to another object.
        if isinstance(value, Pregel):
            self.graph(value, path, around)
            return
        if isinstance(value, BaseTool):
            self.found.tools.setdefault(value.name, _tool_facts(value))
            # Its function is the same tool, whatever that is called.
            for function in _functions_of(value):
                seen[id(function)] = function
                for inner in _references(function):
                    self._visit(inner, path, around, seen, depth + 1)
        elif isinstance(value, FunctionType) and (mark := vars(value).get(MARK)):
            arguments = tuple(signature_of(value).parameters)
            facts = ToolFacts(inspect.getdoc(value) or "", arguments, mark.declaration.effect)
            self.found.tools.setdefault(mark.name or value.__name__, facts)
        elif type(value).__name__ == "_TaskFunction":
            path = (*path, getattr(value.func, "__name__", "task"))
            self.found.nodes.append(path)
        for inner in _references(value):
            self._visit(inner, path, around, seen, depth + 1)


def _functions_of(tool: BaseTool) -> list[Any]:
    return [each for name in ("func", "coroutine") if (each := getattr(tool, name, None))]


def _tool_facts(tool: BaseTool) -> ToolFacts:
    marks = (getattr(each, MARK, None) for each in (tool, *_functions_of(tool)))
    mark = next(filter(None, marks), None)
    arguments = None
    # An argument's type may have no JSON Schema.
    with suppress(Exception):
        arguments = tuple(tool.args)
    effect = mark.declaration.effect if mark else None
    read_only = is_retriever(tool) or hints_of(tool).get("readOnlyHint")
    return ToolFacts(tool.description, arguments, effect, read_only)


def _references(value: Any) -> Iterable[Any]:
    """The objects that `value` holds or names."""
    if isinstance(value, dict):
        return list(value.values())[:_MAX_ITEMS]
    if isinstance(value, list | tuple | set | frozenset):
        return list(value)[:_MAX_ITEMS]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, FunctionType):
        return list(_function_references(value))
    if isinstance(value, type | ModuleType):
        return ()
    module = sys.modules.get(type(value).__module__)
    own = _is_users(getattr(module, "__file__", None))
    if own or isinstance(value, Runnable) or type(value).__name__ == "_TaskFunction":
        methods = [each for each in vars(type(value)).values() if isinstance(each, FunctionType)]
        return [*getattr(value, "__dict__", {}).values(), *(methods if own else ())]
    return ()


def _function_references(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # A cell that is not filled yet.
            yield cell.cell_contents
    yield from function.__defaults__ or ()
    if not _is_users(function.__code__.co_filename):
        return
    names = list(_names(function.__code__))
    for name in names:
        found = function.__globals__.get(name)
        if isinstance(found, ModuleType) and _is_users(vars(found).get("__file__")):
            yield from (vars(found).get(attribute) for attribute in names)
        yield found


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_users(file: str | None) -> bool:
    return file is not None and not file.startswith(_LIBRARIES)
