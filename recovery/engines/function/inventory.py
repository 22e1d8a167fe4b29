"""Lists a function's tools and helpers without running it."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from types import FunctionType
from typing import Any

from recovery.engines.function.callers import UserCode
from recovery.engines.references import declared_tool, functions_of, references, tool_facts
from recovery.intercept.decorator import MARK
from recovery.policy.names import Inventory, ToolFacts

_MOST_OBJECTS = 5000
_MOST_TOOLS = 500


def take_inventory(function: Any, code: UserCode) -> Inventory:
    """Any of the user's functions may be a tool or a node. Those in a dict are listed as tools."""
    found = Inventory()
    for value in _reachable([function]):
        if _is_langchain_tool(value):
            found.tools[value.name] = tool_facts(value)
        elif declared := declared_tool(value):
            found.tools[declared[0]] = declared[1]
        elif isinstance(value, FunctionType) and code.owns(value.__globals__):
            found.nodes.append((value.__name__,))
        elif isinstance(value, dict):
            for name, item in value.items():
                if (
                    isinstance(name, str)
                    and isinstance(item, FunctionType)
                    and MARK not in vars(item)
                ):
                    found.tools.setdefault(name, ToolFacts(item.__doc__ or ""))
        elif isinstance(name := getattr(value, "__dict__", {}).get("name"), str):
            found.agents.add(name)
    return found


def tools_in_sight(roots: Iterable[Any]) -> set[str]:
    """The tools under these objects whose calls come to us, unless a bare one shares the name."""
    seen, bare = set(), set()
    for value in _reachable(roots):
        if _is_langchain_tool(value):
            seen.add(value.name)
        elif isinstance(value, FunctionType) and (mark := vars(value).get(MARK)):
            seen.add(mark.name or value.__name__)
        elif isinstance(value, FunctionType):
            bare.add(value.__name__)
        elif type(value) is dict:
            # A loop's table of tools has the names that the model knows them by.
            named = islice(value.items(), _MOST_TOOLS)
            seen.update(k for k, v in named if isinstance(v, FunctionType) and MARK in vars(v))
    return seen - bare


def _is_langchain_tool(value: Any) -> bool:
    tools = sys.modules.get("langchain_core.tools.base")
    return tools is not None and tools.BaseTool in type(value).__mro__


def _reachable(roots: Iterable[Any]) -> Iterator[Any]:
    """The nearest first. The function beneath a tool is that tool, and is left out."""
    queue = deque(roots)
    seen: dict[int, Any] = {}
    while queue and len(seen) < _MOST_OBJECTS:
        value = queue.popleft()
        if type(value) in (str, int, float, bool, bytes, type(None)) or id(value) in seen:
            continue
        seen[id(value)] = value
        yield value
        is_marked = isinstance(value, FunctionType) and MARK in vars(value)
        beneath = functions_of(value) if _is_langchain_tool(value) else []
        for function in [value.__wrapped__] if is_marked else beneath:
            seen[id(function)] = function
            queue += references(function)
        if not (is_marked or beneath or (type(value) is dict and "role" in value)):
            queue += references(value)
