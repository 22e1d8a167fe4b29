"""Which of the hooks into other libraries do not work with the versions that are installed.

A dead hook may hide a call that acts, so no run is repaired while there is one.
"""

from __future__ import annotations

import inspect
import logging
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType

_dead: dict[str, str] = {}


def report_dead(hook: str, why: str) -> None:
    if hook not in _dead:
        logging.getLogger("recovery").warning(
            "The hook on %s does not work: %s. Runs go on, but none is repaired.", hook, why
        )
    _dead[hook] = why


def dead_hooks() -> list[str]:
    """A sentence for each."""
    return [f"The hook on {hook} does not work: {why}." for hook, why in _dead.items()]


def name_of(owner: object, name: str) -> str:
    """The full name of a module's or a class's attribute."""
    module = f"{owner.__module__}." if isinstance(owner, type) else ""
    return f"{module}{getattr(owner, '__name__', owner)}.{name}"


def probe(owner: object, caller: str, *hooked: str) -> None:
    """Report each of the hooked names that this function of `owner` no longer leads to.

    It reads the library's bytecode and runs none of it. A trial call would be seen by tracers
    that instrument the library itself, which no setting of ours can turn off.
    """
    missing, start = set(hooked), inspect.getattr_static(owner, caller, None)
    if callable(start) and not isinstance(start, FunctionType):
        return  # A mock or compiled code has no bytecode to judge by.
    for name in _names_used(owner, start):
        missing.discard(name)
        if not missing:
            return
    for name in sorted(missing):
        report_dead(name, f"{name_of(owner, caller)} no longer calls it")


def _names_used(owner: object, start: object) -> Iterator[str]:
    """The names in a function, in what it wraps, and in the helpers beside it that it names."""
    queue, seen = [start], set()
    for function in queue:
        if not isinstance(function, FunctionType) or id(function) in seen:
            continue
        seen.add(id(function))
        queue.append(getattr(function, "__wrapped__", None))
        # Another library's wrapper may hold the original in its closure only.
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                queue.append(cell.cell_contents)
        for name in _names_in(function.__code__):
            yield name
            queue.append(inspect.getattr_static(owner, name, None))
            helper = function.__globals__.get(name)
            if isinstance(helper, FunctionType) and helper.__module__ == function.__module__:
                queue.append(helper)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
