"""Tells whether a graph must be called async."""

from __future__ import annotations

import inspect
from typing import Any


def is_async_only(graph: Any) -> bool:
    """Whether some node or tool of the graph, at any depth, has no sync form."""
    if not hasattr(graph, "nodes"):
        return inspect.iscoroutinefunction(graph)
    for node in graph.nodes.values():
        for part in getattr(node.bound, "steps", [node.bound]):
            for each in (part, *getattr(part, "tools_by_name", {}).values()):
                has_async = getattr(each, "afunc", None) or getattr(each, "coroutine", None)
                if has_async and getattr(each, "func", None) is None:
                    return True
    branches = getattr(getattr(graph, "builder", None), "branches", {})
    routers = [branch.path for named in branches.values() for branch in named.values()]
    return any(getattr(router, "func", True) is None for router in routers) or any(
        is_async_only(inner) for _, inner in graph.get_subgraphs()
    )
