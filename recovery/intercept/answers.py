"""Tells a tool call that carries a structured answer from one that asks for a tool to run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from types import ModuleType
from typing import Any, get_args

from recovery.intercept.parameters import tool_name, tool_names
from recovery.intercept.patching import wrap
from recovery.intercept.scope import Scope, current_scope

Original = Callable[..., Any]
# LangChain gives a schema without a title a name that begins like this.
_UNTITLED = "response_format_"

_structured: ContextVar[bool] = ContextVar("recovery_structured", default=False)
"""Whether the latest LangChain model call came from `with_structured_output`."""
_agent_format: ContextVar[tuple[Scope | None, Any]] = ContextVar(
    "recovery_agent_format", default=(None, None)
)
"""The step in which `create_agent` last prepared a request, and its `response_format`."""


def patch(module: ModuleType) -> None:
    wrap(module.ModelRequest, "__init__", _note_agent_request)


def _note_agent_request(init: Original, request: Any, /, *args: Any, **kwargs: Any) -> None:
    init(request, *args, **kwargs)
    if (scope := current_scope.get()) is not None:
        _agent_format.set((scope, request.response_format))


def note_structured_output(describe: Original, output_format: Any) -> Any:
    """Wraps the function that every LangChain model call gives its output format to, or None."""
    if current_scope.get() is not None:
        method = ((output_format or {}).get("kwargs") or {}).get("method")
        # With these methods the answer is text, and any tool on offer is a real one.
        _structured.set(bool(output_format) and method not in ("json_schema", "json_mode"))
    return describe(output_format)


def forced_answer(client: str, parameters: Mapping[str, Any]) -> tuple[str, ...]:
    """The only tool on offer, if the request forces it by name, as instructor's do."""
    choice = parameters.get("tool_choice") or parameters.get("function_call")
    offered = tool_names(parameters)
    # This is the only sign that ChatLiteLLM's `with_structured_output` leaves.
    if client.startswith("ChatLiteLLM") and choice == "required" and len(offered) == 1:
        return offered
    return offered if choice and offered == (tool_name(choice),) else ()


def langchain_answers(scope: Scope) -> Callable[[str], bool]:
    """Says of a tool's name whether it stands for the answer of the call that is being made."""
    if _structured.get():
        return lambda name: True
    step, strategy = _agent_format.get()
    if step is not scope or strategy is None:
        return lambda name: False
    if hasattr(strategy, "schema_specs"):
        return {spec.name for spec in strategy.schema_specs}.__contains__
    # Middleware may set a bare schema, where `create_agent` itself sets a strategy.
    titles = _titles(
        strategy if isinstance(strategy, type | dict) else vars(strategy).get("schema")
    )
    return lambda name: name in titles or name.startswith(_UNTITLED)


def _titles(schema: Any) -> set[str | None]:
    if isinstance(schema, dict):
        return {schema.get("title")}.union(*map(_titles, schema.get("oneOf", ())))
    return {getattr(schema, "__name__", None)}.union(*map(_titles, get_args(schema)))
