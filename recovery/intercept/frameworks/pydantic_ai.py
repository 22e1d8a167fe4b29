"""The adapter for Pydantic AI: one capability, added to each run of an agent."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, CallDeferred
from pydantic_ai.messages import ToolReturn
from pydantic_ai.toolsets import WrapperToolset

from recovery.intercept.agents import Agent, current_agent, put_back_like_an_argument
from recovery.intercept.context import Setting, active_scope
from recovery.intercept.frameworks.tool_calls import FrameworkCall
from recovery.intercept.patching import wrap
from recovery.intercept.scope import ToolReport

_DEFERRED = "recovery_deferred"


def patch(module: ModuleType) -> None:
    # `run`, `run_sync` and the streaming methods all go through this one.
    wrap(module.Agent, "iter", _iter)


def _iter(iterate: Callable[..., Any], agent: Any, /, *args: Any, **options: Any) -> Any:
    if active_scope() is not None:
        put_back_like_an_argument(options.get("message_history"))
        supervision = _Supervision(options.get("output_type") or agent.output_type)
        options["capabilities"] = [*(options.get("capabilities") or ()), supervision]
    return iterate(agent, *args, **options)


@dataclass
class _Supervision(AbstractCapability[Any]):
    """Names the agent of one run, and puts its tools to the scope."""

    output_type: Any
    tools: set[str] = field(default_factory=set)
    answers: set[str] = field(default_factory=set)

    def get_ordering(self) -> Any:
        # The user's own hooks and guards stay outside, and so also run around a replayed call.
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: Any) -> Any:
        return _Tools(toolset)

    async def wrap_run(self, ctx: Any, *, handler: Any) -> Any:
        # A streamed request is sent from the caller's task, which only this hook's context reaches.
        with Setting(current_agent, Agent(ctx.agent.name or "agent", self.tools, (), self.answers)):
            return await handler()

    async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
        offered = request_context.model_request_parameters
        # The caller runs an external tool, out of our sight.
        self.tools.update(tool.name for tool in offered.function_tools if tool.kind != "external")
        self.answers.update(tool.name for tool in offered.output_tools)
        return request_context

    async def wrap_output_process(
        self, ctx: Any, *, output_context: Any, output: Any, handler: Any
    ) -> Any:
        """An output function is called with the model's arguments, and may act like any tool."""
        is_call = output_context.has_function and output_context.mode != "text"
        if (scope := active_scope()) is None or not is_call or ctx.partial_output:
            return await handler(output)
        name = output_context.function_name or "output_function"
        arguments = output if isinstance(output, dict) else {"output": output}
        call = FrameworkCall(name, arguments, {}, _named(name, self.output_type), context=ctx.deps)
        return await call.acall(scope, lambda: handler(output))


@dataclass
class _Tools(WrapperToolset[Any]):
    """Lies right around the agent's tools, where an error is still the tool's own."""

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> Any:
        if (scope := active_scope()) is None:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)

        async def run() -> Any:
            try:
                return await self.wrapped.call_tool(name, tool_args, ctx, tool)
            except CallDeferred as deferred:
                # This is no refusal: the tool has started work whose result comes later.
                return {_DEFERRED: deferred.metadata}

        call = FrameworkCall(
            name,
            dict(tool_args),
            tool.tool_def.parameters_json_schema,
            function=_function_of(tool),
            annotations=(tool.tool_def.metadata or {}).get("annotations"),
            context=ctx.deps,
            report=_report,
            started=lambda error: not isinstance(error, ApprovalRequired),
        )
        output = await call.acall(scope, run)
        if type(output) is dict and _DEFERRED in output:
            raise CallDeferred(output[_DEFERRED])
        return output


def _report(output: Any) -> ToolReport:
    return ToolReport(output.return_value if isinstance(output, ToolReturn) else output)


def _function_of(tool: Any) -> object:
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return getattr(schema, "function", None)


def _named(name: str, outputs: Any) -> object:
    """The function of this name in an agent's `output_type`."""
    outputs = getattr(outputs, "outputs", None) or getattr(outputs, "output", outputs)
    if isinstance(outputs, list | tuple):
        return next(filter(None, (_named(name, each) for each in outputs)), None)
    return outputs if getattr(outputs, "__name__", None) == name else None
