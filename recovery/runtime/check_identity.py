"""Tells one check from another across processes, so that a run resumes under its own."""

from __future__ import annotations

import dis
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from recovery.values.plain import digest

_NAMING = {*dis.hasname, *dis.hasconst}
_OPERATORS = ("COMPARE_OP", "IS_OP", "CONTAINS_OP", "UNARY_NOT", "UNARY_NEGATIVE")


def identity_of(function: Callable[..., Any], name: str) -> str:
    """A named check is its name, so its code can be mended while a run waits.

    A lambda has only its code. Its layout, its parameters' names and its place do not count.
    """
    code = getattr(getattr(function, "func", function), "__code__", None)
    if name != "<lambda>" or code is None:
        return name
    return f"<lambda {digest(sorted(set(_terms(code))))[:6]}>"


def _terms(code: CodeType) -> Iterator[str]:
    """Names, constants and operators, which differ less between Pythons than bytecode does."""
    yield from code.co_freevars if code.co_name == "<lambda>" else ()
    for instruction in dis.get_instructions(code):
        operation, value = instruction.opname, instruction.argval
        if isinstance(value, CodeType):
            yield from _terms(value)
        elif isinstance(value, frozenset):
            yield from map(repr, value)
        elif operation in _OPERATORS:
            yield f"{operation} {value}"
        elif operation == "BINARY_OP" and instruction.argrepr != "[]":
            yield instruction.argrepr
        elif (instruction.opcode in _NAMING or operation == "LOAD_SMALL_INT") and value is not None:
            yield repr(value)
