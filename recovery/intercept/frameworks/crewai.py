"""The adapter for CrewAI.

Its hooks before and after a tool call see no exception and cannot be around the call, so the
public methods of its agents and tools are wrapped instead.
"""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from crewai.tools import BaseTool
from crewai.tools.base_tool import Tool
from crewai.tools.structured_tool import CrewStructuredTool
from crewai.utilities.string_utils import sanitize_tool_name
from pydantic import ValidationError

from recovery.intercept.agents import Agent, current_agent
from recovery.intercept.context import Setting, active_scope
from recovery.intercept.frameworks import crewai_state
from recovery.intercept.frameworks.tool_calls import FrameworkCall
from recovery.intercept.patching import wrap
from recovery.intercept.scope import Stop, ToolReport
from recovery.values import Error

_running: ContextVar[object] = ContextVar("recovery_crewai_tool", default=None)


def patch(module: ModuleType) -> None:
    for name in ("execute_task", "kickoff"):
        wrap(module.Agent, name, _work)
    for name in ("aexecute_task", "kickoff_async"):
        wrap(module.Agent, name, _awork)
    for kind in (BaseTool, Tool):
        wrap(kind, "run", _run)
        wrap(kind, "arun", _arun)
    # A model without native tool calls reaches its tools through these.
    wrap(CrewStructuredTool, "invoke", _invoke)
    wrap(CrewStructuredTool, "ainvoke", _ainvoke)
    wrap(module.Task, "_execute_task_async", _execute_on_thread)
    crewai_state.patch()


def _work(work: Callable[..., Any], agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    if active_scope() is None:
        return work(agent, *args, **kwargs)
    with Setting(current_agent, _begin(agent, kwargs.get("tools"))):
        return work(agent, *args, **kwargs)


async def _awork(work: Callable[..., Any], agent: Any, /, *args: Any, **kwargs: Any) -> Any:
    if active_scope() is None:
        return await work(agent, *args, **kwargs)
    with Setting(current_agent, _begin(agent, kwargs.get("tools"))):
        return await work(agent, *args, **kwargs)


def _begin(agent: Any, given: list[Any] | None) -> Agent:
    crewai_state.put_back_counts(agent)
    tools = [tool for tool in (*(given or ()), *(agent.tools or ())) if isinstance(tool, BaseTool)]
    for tool in tools:
        # A subclass may have a `run` of its own.
        wrap(next(kind for kind in type(tool).__mro__ if "run" in vars(kind)), "run", _run)
    return Agent(" ".join(agent.role.split()), [sanitize_tool_name(tool.name) for tool in tools])


def _execute_on_thread(execute: Callable[..., Any], /, *args: Any) -> None:
    """CrewAI hands over only an `Exception`, so the crew would wait for a stopped task forever."""
    try:
        execute(*args)
    except Stop as stop:
        next(each for each in args if isinstance(each, Future)).set_exception(stop)


def _run(run: Callable[..., Any], tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _call(tool, _by_name(tool, args, kwargs), lambda: run(tool, *args, **kwargs))


async def _arun(run: Callable[..., Any], tool: Any, /, *args: Any, **kwargs: Any) -> Any:
    return await _acall(tool, _by_name(tool, args, kwargs), lambda: run(tool, *args, **kwargs))


def _invoke(invoke: Callable[..., Any], tool: Any, /, input: Any, *args: Any, **kw: Any) -> Any:
    return _call(tool, input, lambda: invoke(tool, input, *args, **kw))


async def _ainvoke(run: Callable[..., Any], tool: Any, /, input: Any, *args: Any, **kw: Any) -> Any:
    return await _acall(tool, input, lambda: run(tool, input, *args, **kw))


def _call(tool: Any, arguments: Any, run: Callable[[], Any]) -> Any:
    if (scope := active_scope()) is None or _running.get() is tool:
        return run()
    call = _described(tool, arguments)
    with Setting(_running, tool):
        return _counted(tool, call, call.call(scope, run))


async def _acall(tool: Any, arguments: Any, run: Callable[[], Any]) -> Any:
    if (scope := active_scope()) is None or _running.get() is tool:
        return await run()
    call = _described(tool, arguments)
    with Setting(_running, tool):
        return _counted(tool, call, await call.acall(scope, run))


def _counted(tool: Any, call: FrameworkCall, output: Any) -> Any:
    """A replayed call counts towards `max_usage_count`, so that no repair gets round it."""
    if not call.ran:
        tool.current_usage_count += 1
    return output


def _by_name(tool: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(_parameters(tool), args, strict=False)) | kwargs


def _parameters(tool: Any) -> dict[str, Any]:
    fields = getattr(tool.args_schema, "model_fields", {})
    return {
        name: {} if each.is_required() or each.default_factory else {"default": each.default}
        for name, each in fields.items()
    }


def _described(tool: Any, arguments: Any) -> FrameworkCall:
    original = getattr(tool, "_original_tool", None) or tool
    return FrameworkCall(
        sanitize_tool_name(tool.name),
        dict(arguments) if isinstance(arguments, dict) else {"input": arguments},
        {"properties": _parameters(tool)},
        function=getattr(original, "func", None) or original._run,
        report=_report,
        started=_started,
    )


def _report(output: Any) -> ToolReport:
    if type(output).__name__ != "ToolFailure":
        return ToolReport(output)
    return ToolReport(output.message, Error(type="ToolFailure", message=output.message))


def _started(error: BaseException) -> bool:
    invalid = "arguments validation failed" in str(error).lower()
    return not (invalid and isinstance(error.__cause__, ValidationError))
