"""Puts every call of a LangChain tool to the scope."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import functools
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from types import ModuleType, UnionType
from typing import Any, Union, get_args, get_origin
from weakref import WeakKeyDictionary

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from pydantic import BaseModel, TypeAdapter

from recovery.intercept.context import Setting, active_scope, inside_tool
from recovery.intercept.decorator import MARK, Mark, entered, is_command, is_handoff
from recovery.intercept.health import probe
from recovery.intercept.patching import wrap
from recovery.intercept.scope import Declaration, ToolInvocation, ToolReport
from recovery.values import Error

_HINTS = {
    spelling: hint
    for hint, snake_case in {
        "readOnlyHint": "read_only_hint",
        "destructiveHint": "destructive_hint",
        "idempotentHint": "idempotent_hint",
        "openWorldHint": "open_world_hint",
    }.items()
    for spelling in (hint, snake_case)
}
_READS = Declaration("none")
_SCALARS = (int, float, bool, str, type(None), datetime.date, datetime.datetime)
_inferred: WeakKeyDictionary[type, Any] = WeakKeyDictionary()
_running: ContextVar[_Call | None] = ContextVar("recovery_tool", default=None)


def patch(module: ModuleType) -> None:
    wrap(module.BaseTool, "run", _run)
    wrap(module.BaseTool, "arun", _arun)
    # What `run` returns hides the function's own value, and whether it was entered or raised.
    wrap(module.BaseTool, "_to_args_and_kwargs", _parse_arguments)
    wrap(module, "_handle_tool_error", _handle_error)
    wrap(module, "_handle_validation_error", _handle_error)
    wrap(module, "_format_output", _format_output)
    inner = ("_to_args_and_kwargs", "_handle_tool_error", "_handle_validation_error")
    for entry, run in (("invoke", "run"), ("ainvoke", "arun")):
        probe(module.BaseTool, entry, run)
        probe(module.BaseTool, run, *inner, "_format_output")


def _run(run: Callable[..., Any], tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
    if (scope := active_scope()) is None:
        return run(tool, *args, **kwargs)
    call = _Call(tool, args, kwargs)

    def enter() -> Any:
        with Setting(_running, call), Setting(entered, call.marks), inside_tool():
            return run(tool, *args, **kwargs)

    return scope.call_tool(call.invocation(), enter)


async def _arun(arun: Callable[..., Any], tool: BaseTool, /, *args: Any, **kwargs: Any) -> Any:
    if (scope := active_scope()) is None:
        return await arun(tool, *args, **kwargs)
    call = _Call(tool, args, kwargs)

    async def enter() -> Any:
        with Setting(_running, call), Setting(entered, call.marks), inside_tool():
            return await arun(tool, *args, **kwargs)

    return await scope.acall_tool(call.invocation(), enter)


def _parse_arguments(parse: Callable[..., Any], tool: BaseTool, /, *args: Any, **kw: Any) -> Any:
    try:
        return parse(tool, *args, **kw)
    except Exception as error:
        if (call := _running.get()) is not None and call.tool is tool:
            call.refusal = error
        raise


def _handle_error(handle: Callable[..., Any], error: Exception, /, *args: Any, **kw: Any) -> Any:
    if (call := _running.get()) is not None:
        call.handled = error
    return handle(error, *args, **kw)


def _format_output(format_: Callable[..., Any], content: Any, /, *args: Any, **kw: Any) -> Any:
    output = format_(content, *args, **kw)
    if (call := _running.get()) is not None:
        call.formatted = (content, output)
    return output


class _Call:
    """One call of a tool, and what was seen inside it."""

    def __init__(self, tool: BaseTool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tool = tool
        self.input = args[0] if args else kwargs.get("tool_input")
        self.id: str | None = kwargs.get("tool_call_id")
        holders = (tool, *(getattr(tool, n, None) for n in ("func", "coroutine", "_run", "_arun")))
        marks = (getattr(holder, MARK, None) for holder in holders)
        self.marks = tuple(mark for mark in marks if isinstance(mark, Mark))
        self.refusal: Exception | None = None
        """What parsing the arguments raised: the only proof that the function was not entered."""
        self.handled: Exception | None = None
        self.formatted: tuple[Any, Any] | None = None

    def invocation(self) -> ToolInvocation:
        mark = self.marks[0] if self.marks else None
        key = (mark and mark.declaration.key) or ()
        return ToolInvocation(
            name=(mark and mark.name) or self.tool.name,
            arguments=_arguments(self.tool, self.input, key),
            declaration=mark.declaration if mark else _READS if is_retriever(self.tool) else None,
            hints=hints_of(self.tool),
            report=self.report,
            started=lambda error: error is not self.refusal,
            restore=self.restore,
        )

    def report(self, output: Any) -> ToolReport:
        fresh = self.formatted is not None and self.formatted[1] is output
        result = self.formatted[0] if self.formatted and fresh else output
        if isinstance(result, ToolMessage):
            result = result.content
        elif is_command(result):
            result = _command_result(result)
        error = None
        if fresh and self.handled is not None:
            from recovery.detect import describe_error

            error = describe_error(self.handled)
        elif failed := [m for m in _tool_messages(output) if m.status == "error"]:
            error = Error(type="ToolError", message=str(failed[0].text))
        started = not fresh or self.refusal is None or self.handled is not self.refusal
        return ToolReport(result, error, started, handoff=is_handoff(output))

    def restore(self, recorded: Any) -> Any:
        parts = recorded if isinstance(recorded, list) and recorded else [recorded]
        if not all(isinstance(part, ToolMessage) or is_command(part) for part in parts):
            return recorded if self.id is None else self._as_message(recorded)
        if self.id is None:
            return recorded.content if isinstance(recorded, ToolMessage) else recorded
        # An update may carry history too; the answer to the call is its last tool message.
        answers = _tool_messages(recorded)
        return _restamp(recorded, answers[-1].tool_call_id, self.id) if answers else recorded

    def _as_message(self, result: Any) -> ToolMessage:
        from langchain_core.tools.base import _format_output as format_output

        with Setting(_running, None):
            message: ToolMessage = format_output(  # type: ignore[assignment]
                result, None, self.id, self.tool.name, "success"
            )
        return message


def _command_result(command: Any) -> Any:
    answers = _tool_messages(command)
    return answers[-1].content if answers else command.update


def _tool_messages(value: Any) -> list[ToolMessage]:
    """The tool messages that end a return value, or a list of messages in its update."""
    if isinstance(value, ToolMessage):
        return [value]
    if is_command(value):
        update = value.update
        if isinstance(update, BaseModel) or dataclasses.is_dataclass(update):
            update = vars(update)
        written = update.values() if isinstance(update, dict) else [update]
        lasts = (item[-1] if isinstance(item, list | tuple) and item else item for item in written)
        return [message for last in lasts if (message := _as_tool_message(last)) is not None]
    if isinstance(value, list):
        parts = (part for part in value if isinstance(part, ToolMessage) or is_command(part))
        return [message for part in parts for message in _tool_messages(part)]
    return []


def _as_tool_message(value: Any) -> ToolMessage | None:
    if isinstance(value, dict) and "tool_call_id" in value and "content" in value:
        return ToolMessage(
            value["content"],
            tool_call_id=value["tool_call_id"],
            status="error" if value.get("status") == "error" else "success",
        )
    return value if isinstance(value, ToolMessage) else None


def _restamp(value: Any, old: str, new: str) -> Any:
    """A copy in which answers to the call `old` answer the call `new`."""
    if isinstance(value, ToolMessage):
        if value.tool_call_id != old:
            return value
        # Under its old message id, the answer to a new call would replace an earlier answer.
        return value.model_copy(update={} if old == new else {"tool_call_id": new, "id": None})
    if is_command(value):
        update = value.update
        if isinstance(update, BaseModel):
            written = {name: getattr(update, name) for name in update.model_fields_set}
            update = update.model_copy(update=_restamp(written, old, new))
        elif dataclasses.is_dataclass(update) and not isinstance(update, type):
            update = dataclasses.replace(update, **_restamp(vars(update), old, new))
        else:
            update = _restamp(update, old, new)
        return dataclasses.replace(value, update=update)
    if type(value) is dict:
        if value.get("tool_call_id") == old:
            return {**value, "tool_call_id": new}
        return {key: _restamp(item, old, new) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_restamp(item, old, new) for item in value)
    return value


def is_retriever(tool: BaseTool) -> bool:
    """Whether `create_retriever_tool` made it, under whatever name."""
    function = getattr(tool, "func", None)
    function = getattr(function, "func", function)  # Some releases use a `partial`.
    return getattr(function, "__module__", None) == "langchain_core.tools.retriever"


def hints_of(tool: BaseTool) -> dict[str, bool]:
    """Its MCP annotations. If it has any at all, `readOnlyHint` is among these."""
    metadata = tool.metadata or {}
    # langchain-mcp-adapters spreads annotations over the metadata; langchain.mcp nests them.
    nested: Any = metadata
    for key in ("mcp", "tool", "annotations"):
        nested = nested.get(key) if isinstance(nested, Mapping) else None
    annotations = nested if isinstance(nested, Mapping) else metadata
    hints = {
        _HINTS[name]: value
        for name, value in annotations.items()
        if name in _HINTS and isinstance(value, bool)
    }
    # Spread annotations have every hint's key, with None for those that the server left out.
    annotated = isinstance(nested, Mapping) or any(name in _HINTS for name in metadata)
    return {"readOnlyHint": False, **hints} if annotated else {}


def _arguments(tool: BaseTool, given: Any, key: tuple[str, ...]) -> dict[str, Any]:
    """The call's own arguments, written so that equal calls look equal."""
    if not isinstance(given, dict):
        given = {next(iter(tool.args), "input"): given}
    schema = tool.args_schema or _inferred_schema(tool)
    injected = getattr(tool, "_injected_args_keys", ())
    if isinstance(schema, dict):
        order = list(schema.get("properties", {}))
        properties = schema.get("properties", {}).items()
        defaults = {
            n: p["default"] for n, p in properties if isinstance(p, dict) and "default" in p
        }
        adapters: Mapping[str, TypeAdapter[Any]] = {}
    else:
        hidden, defaults, adapters = _parameters(schema)
        injected, order = {*injected, *hidden}, list(getattr(schema, "model_fields", ()))
    arguments = {
        name: value
        for name, value in {
            # A model writes the arguments in any order, and the first one names the subject.
            **{n: given[n] for n in order if n in given},
            **given,
            **{n: v for n, v in defaults.items() if n not in given},
        }.items()
        if name in key or (name not in injected and type(value).__name__ != "ToolRuntime")
    }
    for name in adapters.keys() & arguments.keys():
        with contextlib.suppress(ValueError):  # The tool reports an invalid value itself.
            arguments[name] = adapters[name].validate_python(arguments[name])
    return arguments


def _inferred_schema(tool: BaseTool) -> Any:
    # LangChain would build it from `_run` anew on each call.
    if type(tool) not in _inferred:
        _inferred[type(tool)] = tool.get_input_schema()
    return _inferred[type(tool)]


@functools.lru_cache(maxsize=512)
def _parameters(schema: Any) -> tuple[set[str], dict[str, Any], dict[str, TypeAdapter[Any]]]:
    """A schema's injected names, fixed defaults and coercions.

    The user's validators and default factories are left out: they must run once, in the tool.
    """
    from langchain_core.tools.base import _is_injected_arg_type, get_all_basemodel_annotations

    annotations = get_all_basemodel_annotations(schema)
    injected = {name for name, hint in annotations.items() if _is_injected_arg_type(hint)}
    defaults, adapters = {}, {}
    for name, field in getattr(schema, "model_fields", {}).items():
        if name in ("args", "kwargs"):
            continue  # These stand for the function's `*args` and `**kwargs`.
        if not field.is_required() and field.default_factory is None and not field.alias:
            defaults[name] = field.default
        if _is_scalar(field.annotation):
            adapters[name] = TypeAdapter(field.annotation)
    return injected, defaults, adapters


def _is_scalar(annotation: Any) -> bool:
    if get_origin(annotation) in (Union, UnionType, list, dict):
        return all(map(_is_scalar, get_args(annotation)))
    return annotation in _SCALARS
