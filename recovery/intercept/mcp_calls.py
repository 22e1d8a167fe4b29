"""Puts the calls that a node makes on an MCP session to the scope, as tools under their names.

A session sends from tasks of its own, so its traffic says nothing of which step asked, or for what.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from recovery.intercept.context import Setting, active_scope, calling_tool
from recovery.intercept.patching import real_class, wrap
from recovery.intercept.scope import ToolInvocation, ToolReport
from recovery.values import Error

_hints: WeakKeyDictionary[Any, dict[str, dict[str, bool]]] = WeakKeyDictionary()
"""For each session, the annotations of the tools that the workflow has listed."""
_calling: ContextVar[bool] = ContextVar("recovery_mcp_call", default=False)


def patch(module: ModuleType) -> None:
    session = real_class(module, "ClientSession")
    wrap(session, "call_tool", _call_tool)
    wrap(session, "list_tools", _list_tools)


async def _list_tools(list_tools: Callable[..., Any], session: Any, /, *a: Any, **kw: Any) -> Any:
    listing = await list_tools(session, *a, **kw)
    # The SDK lists them by itself after a first call. That call and the next must be judged alike.
    for tool in () if _calling.get() else listing.tools:
        if tool.annotations is not None:
            given = tool.annotations.model_dump(by_alias=True, exclude_none=True)
            hints = {name: value for name, value in given.items() if isinstance(value, bool)}
            _hints.setdefault(session, {})[tool.name] = {"readOnlyHint": False, **hints}
    return listing


async def _call_tool(
    call_tool: Callable[..., Any],
    session: Any,
    /,
    name: str,
    arguments: dict[str, Any] | None = None,
    *rest: Any,
    **options: Any,
) -> Any:
    scope = active_scope()

    async def run() -> Any:
        with Setting(_calling, True):
            return await call_tool(session, name, arguments, *rest, **options)

    # A tool that wraps this call answers for it.
    if scope is None or calling_tool.get() is scope:
        return await run()
    hints = _hints.get(session, {}).get(name, {})
    invocation = ToolInvocation(
        name, dict(arguments or {}), hints=hints, report=_report, restore=_restore
    )
    return await scope.acall_tool(invocation, run)


def _report(result: Any) -> ToolReport:
    fields = result.model_dump(by_alias=True)
    text = "\n".join(part["text"] for part in fields.get("content", ()) if "text" in part)
    error = Error(type="ToolError", message=text) if fields.get("isError") else None
    return ToolReport(text or fields.get("structuredContent"), error)


def _restore(recorded: Any) -> Any:
    """A stored result may come back as a dictionary, and a person's may be any value."""
    if hasattr(recorded, "model_dump"):
        return recorded
    if not (isinstance(recorded, dict) and "content" in recorded):
        recorded = {"content": [{"type": "text", "text": str(recorded or "")}]}
    return sys.modules["mcp"].types.CallToolResult.model_validate(recorded)
