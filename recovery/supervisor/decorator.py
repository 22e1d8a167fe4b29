"""`@supervised`, which puts a supervisor around any function."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, cast, overload

from recovery.engines.function.arguments import Arguments
from recovery.engines.function.source import FunctionSource
from recovery.errors import UsageError
from recovery.supervisor.api import Supervisor
from recovery.values import Run
from recovery.values.signature import signature_of

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)


class Supervised(Protocol[P, R_co]):
    """A supervised function. It is called as before, and raises as `Supervisor.invoke` does."""

    supervisor: Supervisor

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def run(self, *args: P.args, **kwargs: P.kwargs) -> Run:
        """Call the function, and return the `Run`, whatever became of it."""

    async def arun(self, *args: P.args, **kwargs: P.kwargs) -> Run: ...

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Supervised[Concatenate[Any, Q], R], instance: object, owner: type | None = None
    ) -> Supervised[Q, R]: ...


@overload
def supervised(function: Callable[P, R], /, **options: Any) -> Supervised[P, R]: ...
@overload
def supervised(**options: Any) -> Callable[[Callable[P, R]], Supervised[P, R]]: ...
def supervised(function: Any = None, /, **options: Any) -> Any:
    """Repair a function or a method, sync or async, that calls models and tools.

    A repair calls it again, answers the steps that it keeps from the record, and goes live at the
    blamed one. `options` are those of `Supervisor`; `verify` is given the return value.

    Raises:
        UsageError: For a generator, a graph, or an option that is refused.
    """
    if function is None:
        return functools.partial(supervised, **options)
    if isinstance(function, staticmethod):
        return staticmethod(supervised(function.__func__, **options))
    if isinstance(function, classmethod):
        return _Method(Supervisor(FunctionSource(function.__func__), **options), of_class=True)
    if isinstance(function, type) or not callable(function):
        raise UsageError(
            f"@supervised was given {type(function).__name__}. Put it on a function or a method, "
            "with its options by name. A graph takes Supervisor(graph)."
        )
    supervisor = Supervisor(FunctionSource(function), **options)
    is_method = next(iter(signature_of(function).parameters), None) == "self"
    return _Method(supervisor) if is_method else _function_of(supervisor)


def supervisor_of(value: object) -> Supervisor | None:
    """That of a supervised function, or the value itself if it is one."""
    found = vars(value).get("supervisor") if inspect.isfunction(value) else value
    return found if isinstance(found, Supervisor) else None


def _function_of(supervisor: Supervisor) -> Any:
    """A real function, since web frameworks and others inspect what they are given."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return supervisor.invoke(Arguments(args, kwargs))

    async def acall(*args: Any, **kwargs: Any) -> Any:
        return await supervisor.ainvoke(Arguments(args, kwargs))

    def run(*args: Any, **kwargs: Any) -> Run:
        return supervisor.run(Arguments(args, kwargs))

    async def arun(*args: Any, **kwargs: Any) -> Run:
        return await supervisor.arun(Arguments(args, kwargs))

    chosen = acall if supervisor._source.is_async else call
    functools.update_wrapper(chosen, supervisor.graph)
    vars(chosen).update(supervisor=supervisor, run=run, arun=arun)
    return chosen


class _Method:
    """Binds `run`, `arun` and `supervisor` to the instance too."""

    def __init__(self, supervisor: Supervisor, *, of_class: bool = False) -> None:
        self._supervisor, self._of_class = supervisor, of_class
        self._unbound = _function_of(supervisor)
        functools.update_wrapper(self, self._unbound)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._unbound(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if self._of_class:
            instance = owner or type(instance)
        elif instance is None:
            return self._unbound
        bound = copy.copy(self._supervisor)
        bound._source = cast(FunctionSource, bound._source).bound_to(instance)
        return _function_of(bound)
