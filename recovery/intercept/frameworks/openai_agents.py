"""The adapter for OpenAI Agents."""

from __future__ import annotations

import copy
import json
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from wrapt import CallableObjectProxy

from recovery.detect import describe_error
from recovery.intercept.agents import (
    Agent,
    Rewindable,
    current_agent,
    put_back_between_attempts,
    put_back_like_an_argument,
    rewindable_finders,
)
from recovery.intercept.context import Setting, active_scope
from recovery.intercept.frameworks.tool_calls import FrameworkCall
from recovery.intercept.patching import wrap
from recovery.intercept.scope import ToolReport

_ALL_ITEMS = 2**31 - 1
"""Without a limit of ours, a session returns only as many items as its settings allow."""
_running: ContextVar[_Call | None] = ContextVar("recovery_agents_tool", default=None)


def patch(module: ModuleType) -> None:
    runner = sys.modules["agents.run"]
    wrap(module.AgentBase, "get_all_tools", _get_all_tools)
    wrap(runner.AgentRunner, "run", _run)
    wrap(runner, "start_streaming", _run)
    # A tool's exception becomes a fixed sentence, which does not say whether the tool has acted.
    wrap(module.tool, "maybe_invoke_function_tool_failure_error_function", _handle_error)
    rewindable_finders.append(_as_rewindable)


async def _run(run: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    if active_scope() is None:
        return await run(*args, **options)
    for given in (*args, options.get("input"), options.get("starting_input")):
        if type(given) is list:
            put_back_like_an_argument(given)
    if session := _as_rewindable(options.get("session")):
        await put_back_between_attempts(session)
    with Setting(current_agent, current_agent.get()):
        return await run(*args, **options)


async def _get_all_tools(get: Callable[..., Any], agent: Any, /, *args: Any, **kw: Any) -> Any:
    """The runner asks for these as each turn begins, in the task that then calls the model."""
    tools = await get(agent, *args, **kw)
    if active_scope() is None:
        return tools
    sdk = sys.modules["agents"]
    functions = [tool for tool in tools if isinstance(tool, sdk.FunctionTool)]
    for tool in functions:
        # The runner tells tools apart by identity, so a copy would not do.
        if not isinstance(tool.on_invoke_tool, _Invoker):
            tool.on_invoke_tool = _Invoker(tool)
    handoffs = [
        each.tool_name if isinstance(each, sdk.Handoff) else sdk.Handoff.default_tool_name(each)
        for each in getattr(agent, "handoffs", ())
    ]
    current_agent.set(Agent(agent.name, [tool.name for tool in functions], handoffs))
    return tools


class _Invoker(CallableObjectProxy):  # type: ignore[type-arg]
    """Stands for a tool's `on_invoke_tool`, whose class and signature the runner inspects."""

    def __init__(self, tool: Any) -> None:
        super().__init__(tool.on_invoke_tool)
        self._self_tool = tool

    async def __call__(self, context: Any, arguments: str) -> Any:
        scope, outer = active_scope(), _running.get()
        if scope is None or (outer is not None and outer.context is context):
            return await self.__wrapped__(context, arguments)
        call = _Call(self._self_tool, context, arguments)
        with Setting(_running, call):
            return await call.guarded.acall(scope, lambda: self.__wrapped__(context, arguments))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.__wrapped__, memo)


class _Call:
    """One call of a tool, and the error that the SDK turned into its output."""

    def __init__(self, tool: Any, context: Any, arguments: str) -> None:
        self.context = context
        self.handled: BaseException | None = None
        annotations = getattr(tool, "_mcp_annotations", None)
        self.guarded = FrameworkCall(
            # A copy of a tool, under another name, shares this invoker.
            name=getattr(context, "tool_name", tool.name),
            arguments=_parsed(arguments),
            schema=tool.params_json_schema,
            function=getattr(tool, "__wrapped__", None),
            annotations=annotations and annotations.model_dump(by_alias=True),
            context=context.context,
            report=self._report,
            started=self._started,
        )

    def _report(self, output: Any) -> ToolReport:
        if self.handled is None:
            return ToolReport(output)
        return ToolReport(output, describe_error(self.handled), self._started(self.handled))

    def _started(self, error: BaseException) -> bool:
        return not str(error).startswith(f"Invalid JSON input for tool {self.guarded.name}")


async def _handle_error(handle: Callable[..., Any], /, **keywords: Any) -> Any:
    if (call := _running.get()) is not None and call.context is keywords["context"]:
        call.handled = keywords["error"]
    return await handle(**keywords)


def _parsed(arguments: str) -> dict[str, Any]:
    try:
        parsed = json.loads(arguments or "{}")
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"input": arguments}


def _as_rewindable(session: Any) -> Rewindable | None:
    sdk = sys.modules["agents"]
    # The provider holds a conversation's items, so adding one is an act like any other POST.
    if isinstance(session, sdk.OpenAIConversationsSession) or not hasattr(
        type(session), "pop_item"
    ):
        return None

    async def read() -> list[Any]:
        return list(await session.get_items(limit=_ALL_ITEMS))

    async def write(items: list[Any]) -> None:
        now = await read()
        if now[: len(items)] == items:
            for _ in now[len(items) :]:
                await session.pop_item()
        else:
            await session.clear_session()
            await session.add_items(items)

    place = f"{type(session).__name__} {getattr(session, 'db_path', '')}"
    return Rewindable(f"session {session.session_id} in {place}", read, write)
