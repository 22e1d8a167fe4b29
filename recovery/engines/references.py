"""Follows what code refers to, without running it: globals, closures and attributes."""

from __future__ import annotations

import functools
import inspect
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from recovery.intercept.decorator import MARK
from recovery.policy.names import ToolFacts
from recovery.values.signature import signature_of

MAX_DEPTH = 12
LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_MAX_ITEMS = 500
_HOLDERS = {"Runnable", "PregelNode", "_TaskFunction"}
"""The classes of LangChain and LangGraph whose instances may hold the user's code."""


def declared_tool(value: Any) -> tuple[str, ToolFacts] | None:
    """The name and the facts of a function that has the `effect` decorator."""
    if not isinstance(value, FunctionType) or not (mark := vars(value).get(MARK)):
        return None
    arguments = tuple(signature_of(value).parameters)
    facts = ToolFacts(inspect.getdoc(value) or "", arguments, mark.declaration.effect)
    return mark.name or value.__name__, facts


def functions_of(tool: Any) -> list[Any]:
    return [each for name in ("func", "coroutine") if (each := getattr(tool, name, None))]


def tool_facts(tool: Any) -> ToolFacts:
    """Of a LangChain tool."""
    from recovery.intercept.tools import hints_of, is_retriever

    marks = (getattr(each, MARK, None) for each in (tool, *functions_of(tool)))
    mark = next(filter(None, marks), None)
    arguments = None
    # An argument's type may have no JSON Schema.
    with suppress(Exception):
        arguments = tuple(tool.args)
    effect = mark.declaration.effect if mark else None
    read_only = is_retriever(tool) or hints_of(tool).get("readOnlyHint")
    return ToolFacts(tool.description, arguments, effect, read_only)


def references(value: Any) -> Iterable[Any]:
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
    if own or any(base.__name__ in _HOLDERS for base in type(value).__mro__):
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
    return file is not None and not file.startswith(LIBRARIES)
