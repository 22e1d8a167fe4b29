"""Ways to put a wrapper around a library's function."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from recovery.intercept.health import name_of, report_dead

Around = Callable[..., Any]
"""Takes the original function, and then the call's own arguments."""

_lock = threading.Lock()
_postponed: list[Callable[[], None]] = []


def wrap(owner: object, name: str, around: Around, *, inherited: bool = False) -> None:
    """Replace a function of a class or module, once. One that is not there is a dead hook.

    wrapt's wrappers bind the original to its instance, and `switch_model` calls it on another.
    """
    with _lock:
        original = getattr(owner, name, None) if inherited else vars(owner).get(name)
        if not callable(original):
            report_dead(name_of(owner, name), "this version of the library has no such function")
            return
        if not isinstance(original, FunctionType | BuiltinFunctionType):
            # A test's mock stands there now. It will put the function back, and drop any wrapper.
            _postponed.append(functools.partial(wrap, owner, name, around, inherited=inherited))
            return
        if getattr(original, "_around", None) is around:
            return

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            return await around(original, *args, **kwargs)

        chosen = async_wrapper if inspect.iscoroutinefunction(original) else wrapper
        functools.update_wrapper(chosen, original)
        vars(chosen)["_around"] = around
        setattr(owner, name, chosen)


def wrap_postponed() -> None:
    """Try again where a mock stood in for the function."""
    if _postponed:
        with _lock:
            waiting, _postponed[:] = _postponed[:], []
        for again in waiting:
            again()


def real_class(module: ModuleType, name: str) -> Any:
    """A library's class, even while a test has put a mock under its name."""
    package = module.__name__.partition(".")[0]
    classes: list[Any] = [getattr(module, name), object]
    for each in classes:
        if isinstance(each, type):
            if each.__name__ == name and str(each.__module__).partition(".")[0] == package:
                return each
            classes += type.__subclasses__(each)
    return classes[0]


def wrap_everywhere(module: ModuleType, arounds: Mapping[str, Around]) -> None:
    """Wrap a module's functions, also in each module that has run `from module import` on them.

    Unlike `wrap_in_place`, this works for functions that are written in C.
    """
    originals = {name: getattr(module, name) for name in arounds}
    for name, around in arounds.items():
        wrap(module, name, around)
    wrappers = {id(original): getattr(module, name) for name, original in originals.items()}
    for importer in list(sys.modules.values()):
        if issubclass(type(importer), ModuleType):
            # `vars` would make a lazy module load.
            names = object.__getattribute__(importer, "__dict__")
            names.update({k: wrappers[id(v)] for k, v in names.copy().items() if id(v) in wrappers})


def wrap_in_place(function: FunctionType, around: Around) -> None:
    """Change the function object itself, so that references taken earlier are wrapped too.

    Workflows run `from litellm import completion` long before a supervisor exists.
    """
    code = function.__code__
    original = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    original.__kwdefaults__ = function.__kwdefaults__
    signature = inspect.signature(function)

    # A function only accepts code with as many free variables as its closure has cells.
    cells = "".join(f"cell{number}, " for number in range(len(code.co_freevars)))
    define, wait = ("async def", "await") if inspect.iscoroutinefunction(function) else ("def", "")
    source = (
        f"def enclose({cells}):\n"
        f"    {define} {code.co_name}(*args, _recovery_call, **kwargs):\n"
        f"        return {wait} _recovery_call(*args, **kwargs)\n"
        f"        ({cells})\n"
        f"    return {code.co_name}\n"
    )
    namespace: dict[str, Any] = {}
    exec(compile(source, "<recovery.intercept>", "exec"), namespace)
    forward = namespace["enclose"](*code.co_freevars)

    vars(function)["__signature__"] = signature
    function.__kwdefaults__ = {
        **(function.__kwdefaults__ or {}),
        "_recovery_call": functools.partial(around, original),
    }
    function.__code__ = forward.__code__
