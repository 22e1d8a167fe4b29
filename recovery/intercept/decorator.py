"""The `effect` decorator, which tells the ledger what a function does to the world."""

from __future__ import annotations

import functools
import inspect
import re
import reprlib
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, cast

from recovery.errors import UsageError
from recovery.intercept.context import Setting, active_scope, inside_tool
from recovery.intercept.scope import Declaration, ToolInvocation, ToolReport

if TYPE_CHECKING:
    from recovery.values import Effect

Target = TypeVar("Target")
ErrorClass = type[BaseException] | str

MARK = "_recovery_effect"
_KINDS = ("none", "idempotent", "reversible", "irreversible")
_EXAMPLES = {"key": "invoice_id", "ignore": "memo"}
# Parameters that the framework fills in, and that differ on every execution.
_INJECTED = re.compile(r"\b(RunnableConfig|(Tool)?Runtime|BaseStore|StreamWriter|Injected\w+)\b")


@dataclass(frozen=True, eq=False)
class Mark:
    """What the decorator leaves on a function or a tool."""

    declaration: Declaration
    name: str | None


entered: ContextVar[tuple[Mark, ...]] = ContextVar("recovery_entered", default=())
"""Marks of the functions whose call the enclosing tool has already put to the scope."""

_declared: dict[str, weakref.WeakKeyDictionary[Mark, None]] = defaultdict(weakref.WeakKeyDictionary)
"""The live marks under each name, oldest first. Functions of several workflows may share a name."""


def find_declarations(name: str) -> list[Declaration]:
    """What is declared under this name, newest first, for a call that another process made."""
    return [mark.declaration for mark in list(_declared.get(name, ()))[::-1]]


def marks_of(function: object, tool: str) -> tuple[Mark, ...]:
    """The mark of the function behind a framework's tool, which now stands under that name too."""
    mark = getattr(function, MARK, None)
    if mark is None and inspect.isfunction(function):
        # Above a decorator that registers the function and returns it, `effect` marks only what
        # the module then has under the function's name.
        outer = function.__globals__.get(function.__name__)
        mark = (
            getattr(outer, MARK, None) if getattr(outer, "__wrapped__", None) is function else None
        )
    if not isinstance(mark, Mark):
        return ()
    _declared[mark.name or tool][mark] = None
    return (mark,)


def effect(
    kind: Effect,
    *,
    key: str | Iterable[str] | None = None,
    undo: Callable[..., Any] | None = None,
    check: Callable[..., Any] | None = None,
    name: str | None = None,
    ignore: str | Iterable[str] | None = None,
    did_not_happen: ErrorClass | Iterable[ErrorClass] | None = None,
) -> Callable[[Target], Target]:
    """Declare what a function, method or LangChain tool does, so that a rewind respects it.

    Outside a supervised run the function is called as if it had no decorator.

    Args:
        kind: `none`, `idempotent`, `reversible` or `irreversible`.
        key: The parameters that tell one call from another. Default: all of them.
        undo: Called as `undo(arguments, result)` to take a call back. `reversible` needs it.
        check: Called as `check(arguments)` before the call, which it may reject.
        name: The name in traces and policies. Default: the function's or the tool's.
        ignore: The parameters that may be reworded, while the call stays the same call.
        did_not_happen: Exception classes, or their names, that prove that the call did nothing.

    Raises:
        UsageError: If the declaration is incomplete or does not fit the function.
    """
    if not isinstance(kind, str) or kind not in _KINDS:
        given = "a function" if callable(kind) else repr(kind)
        raise UsageError(
            f"effect() was given {given} as its kind. "
            f'Pass one of {", ".join(_KINDS)}, as in @effect("irreversible").'
        )
    if kind == "reversible" and undo is None:
        raise UsageError(
            'effect("reversible") has no way to take a call back. '
            'Pass undo=, a function of (arguments, result), or declare it "irreversible".'
        )
    _require_function("undo", undo, ("arguments", "result"))
    _require_function("check", check, ("arguments",))
    if name is not None and not (isinstance(name, str) and name):
        raise UsageError(f"effect() was given name={name!r}. Pass some text, or leave it out.")
    keys, ignored = _parameter_names("key", key), _parameter_names("ignore", ignore)
    if both := sorted({*(keys or ())} & {*(ignored or ())}):
        raise UsageError(
            f"effect() was given {both[0]!r} under both key= and ignore=. "
            "A key tells calls apart, so take it out of one of them."
        )
    declaration = Declaration(kind, keys, undo, check, ignored, _error_names(did_not_happen))
    return functools.partial(_decorate, mark=Mark(declaration, name))


def _listed(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _error_names(given: object) -> tuple[str, ...] | None:
    if given is None:
        return None
    names = tuple(
        each.__name__ if isinstance(each, type) and issubclass(each, BaseException) else each
        for each in _listed(given)
    )
    if not names or not all(isinstance(name, str) and name.isidentifier() for name in names):
        raise UsageError(
            f"effect() was given did_not_happen={given!r}. Pass exception classes or their bare "
            "names, as in did_not_happen=[CardDeclined]."
        )
    return names


def _parameter_names(option: str, given: object) -> tuple[str, ...] | None:
    if given is None:
        return None
    names = _listed(given)
    if not names or not all(isinstance(name, str) for name in names):
        raise UsageError(
            f"effect() was given {option}={given!r}. "
            f'Pass parameter names, as in {option}=["{_EXAMPLES[option]}"].'
        )
    return names


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    # `recovery.values` imports pydantic, which importing `effect` must not cost.
    from recovery.values.signature import signature_of

    return signature_of(function)


def _require_function(option: str, function: object, parameters: tuple[str, ...]) -> None:
    if function is None:
        return
    try:
        _signature(cast(Any, function)).bind(*parameters)
    except ValueError:
        return  # Some built-in functions have no signature.
    except TypeError:
        raise UsageError(
            f"effect() cannot call {option}={getattr(function, '__name__', function)!r}. "
            f"Pass a function of ({', '.join(parameters)})."
        ) from None


def _require_parameters(mark: Mark, name: str, parameters: Collection[str]) -> None:
    named = [("has the key", part) for part in mark.declaration.key or ()]
    named += [("ignores", part) for part in mark.declaration.ignore or ()]
    for verb, part in named:
        if part not in parameters:
            raise UsageError(
                f"The effect of {name} {verb} {part!r}, which is not one of its parameters. "
                f"Choose from: {', '.join(parameters) or '(it has none)'}."
            )


def _decorate(target: Any, mark: Mark) -> Any:
    if isinstance(target, staticmethod | classmethod):
        return type(target)(_decorate(target.__func__, mark))
    tools = sys.modules.get("langchain_core.tools.base")
    if tools is not None and isinstance(target, tools.BaseTool):
        _require_parameters(mark, target.name, {**target.args, **dict.fromkeys(_fields(target))})
        marked = target.model_copy()
        vars(marked)[MARK] = mark
        _declared[mark.name or target.name][mark] = None
        return marked
    if isinstance(target, type) or not callable(target):
        raise UsageError(
            f"effect() cannot decorate {reprlib.repr(target)}. Put it on a function, a method or "
            "a LangChain tool. With another framework, put it beneath the tool's own decorator."
        )
    if inspect.isgeneratorfunction(target) or inspect.isasyncgenfunction(target):
        raise UsageError(
            f"effect() cannot decorate the generator {target.__name__}, which has no one result "
            "to record. Put it on the function that acts."
        )
    return _decorate_function(target, mark)


def _fields(tool: Any) -> Iterable[str]:
    return getattr(tool.args_schema, "model_fields", ())


def _decorate_function(function: Callable[..., Any], mark: Mark) -> Callable[..., Any]:
    named = function.func if isinstance(function, functools.partial) else function
    name = mark.name or getattr(named, "__name__", type(named).__name__)
    signature = _signature(function)
    parameters = signature.parameters
    rest = next((p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)
    if rest is None:
        _require_parameters(mark, name, parameters)
    hidden = {p.name for p in parameters.values() if _INJECTED.search(str(p.annotation))}
    hidden.update({"self", "cls"}.intersection(list(parameters)[:1]))
    hidden.difference_update(mark.declaration.key or ())

    def invocation(args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolInvocation | None:
        if mark in entered.get():
            return None
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError:
            return None  # The call fails by itself, with Python's own message.
        bound.apply_defaults()
        arguments = {key: value for key, value in bound.arguments.items() if key not in hidden}
        if rest is not None:
            arguments.update(arguments.pop(rest, {}))
        fields = getattr(bound.arguments.get("self"), "__dict__", {}) if "self" in hidden else {}
        # Its counters and lists change with the very calls that are being compared.
        owner = {field: value for field, value in fields.items() if isinstance(value, str)}
        return ToolInvocation(name, arguments, mark.declaration, report=_report, owner=owner)

    def run(*args: Any, **kwargs: Any) -> Any:
        with Setting(entered, _besides(mark)), inside_tool():
            return function(*args, **kwargs)

    async def arun(*args: Any, **kwargs: Any) -> Any:
        with Setting(entered, _besides(mark)), inside_tool():
            return await function(*args, **kwargs)

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if (scope := active_scope()) is None:
            return function(*args, **kwargs)
        if (call := invocation(args, kwargs)) is None:
            return run(*args, **kwargs)
        return scope.call_tool(call, lambda: run(*args, **kwargs))

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        if (scope := active_scope()) is None:
            return await function(*args, **kwargs)
        if (call := invocation(args, kwargs)) is None:
            return await arun(*args, **kwargs)
        return await scope.acall_tool(call, lambda: arun(*args, **kwargs))

    is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    chosen = async_wrapper if is_async else wrapper
    functools.update_wrapper(chosen, function)
    vars(chosen)[MARK] = mark
    _declared[name][mark] = None
    return chosen


def _besides(mark: Mark) -> tuple[Mark, ...]:
    return tuple(other for other in entered.get() if other is not mark)


def _report(value: Any) -> ToolReport:
    return ToolReport(value, handoff=is_handoff(value))


def is_command(value: object) -> bool:
    """Whether this is a LangGraph `Command`, told without importing LangGraph."""
    types = sys.modules.get("langgraph.types")
    return types is not None and isinstance(value, types.Command)


def is_handoff(value: Any) -> bool:
    """Whether a tool's return value routes the graph."""
    parts = value if isinstance(value, list) else [value]
    return any(is_command(part) and bool(part.goto or part.graph) for part in parts)
