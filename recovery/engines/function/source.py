"""A function, as the supervisor is given it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from recovery.engines.function.arguments import Arguments, ExactSerializer
from recovery.engines.function.callers import UserCode
from recovery.engines.function.engine import Function, FunctionEngine, WaitingRuns
from recovery.engines.function.inventory import take_inventory
from recovery.engines.function.past import FunctionPast
from recovery.engines.protocol import Call, Source, Workflow
from recovery.errors import UsageError
from recovery.policy.names import Inventory
from recovery.runtime.bridge import Bridge
from recovery.runtime.checks import name_of
from recovery.runtime.progress import Progress
from recovery.runtime.recorder import Services
from recovery.store.journal import Blob, Journal
from recovery.values.signature import signature_of


class FunctionSource(Source):
    """The way into the function engine."""

    def __init__(self, target: Callable[..., Any], waiting: WaitingRuns | None = None) -> None:
        name = name_of(target).strip("<>")
        inner = target.func if isinstance(target, functools.partial) else target
        forms = (inner, type(inner).__call__, inspect.unwrap(inner))
        if any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in forms[:2]):
            raise UsageError(
                f"@supervised cannot wrap the generator {name}: what it has yielded cannot be "
                "taken back by a repair. Supervise a function that returns the whole result."
            )
        is_async = any(map(inspect.iscoroutinefunction, forms[:2]))
        self.target = target
        self._function = Function(
            target, name, signature_of(target), is_async, UserCode(forms[2], name)
        )
        self._waiting = waiting or WaitingRuns()

    def bound_to(self, instance: Any) -> FunctionSource:
        """As a method of this object."""
        return FunctionSource(self.target.__get__(instance), self._waiting)

    @property
    def is_async(self) -> bool:
        return self._function.is_async

    def workflow(self, call: Call, bridge: Bridge) -> FunctionWorkflow:
        return FunctionWorkflow(self._function, self._waiting, call, bridge)

    def inventory(self) -> Inventory:
        return take_inventory(self.target, self._function.code)


class FunctionWorkflow(Workflow):
    """A function together with one call of it."""

    kind = "function"

    def __init__(
        self, function: Function, waiting: WaitingRuns, call: Call, bridge: Bridge
    ) -> None:
        if call.streaming:
            raise UsageError(
                f"{function.name} is a function, and has no stream. Call it, and follow the run "
                "with on_event."
            )
        config = call.config
        if config is not None and (not isinstance(config, dict) or config.get("configurable")):
            raise UsageError(
                f"{function.name} is a function, which has no thread and takes no config but "
                "labels. Pass its arguments as the input, or by name."
            )
        self.call, self.bridge = call, bridge
        self._function, self._waiting = function, waiting
        takes_context = "context" in function.signature.parameters
        self._keywords = {k: v for k, v in call.options.items() if takes_context or k != "context"}

    @property
    def name(self) -> str:
        return self._function.name

    def serializer(self, journal: Journal) -> ExactSerializer:
        return ExactSerializer()

    def past(self) -> FunctionPast:
        return FunctionPast(self._function.signature, lambda stored: self._complete(stored, None))

    def _arguments(self, given: Any) -> Arguments:
        if isinstance(given, Arguments):
            return given
        return Arguments.of(self.name, self._function.signature, given, self._keywords)

    def node_paths(self) -> list[tuple[str, ...]]:
        return take_inventory(self._function.target, self._function.code).nodes

    def first_progress(self, given: Any, journal: Journal) -> Progress:
        self._complete(self._arguments(given), None)
        return Progress()

    def traced_input(self, given: Any) -> Any:
        return self._arguments(given).as_input(self._function.signature)

    def stored_input(self, given: Any, journal: Journal) -> Blob:
        return ExactSerializer().dumps_typed(self._arguments(given))

    def engine(self, services: Services, journal: Journal) -> FunctionEngine:
        given = services.extras["inputs"]

        def arguments(held: Arguments | None) -> Arguments:
            return self._complete(self._arguments(given), held)

        return FunctionEngine(self._function, services, arguments, self._waiting)

    def _complete(self, stored: Arguments, held: Arguments | None) -> Arguments:
        signature = self._function.signature
        others = {**(held.by_name(signature) if held else {}), **self._keywords}
        arguments = stored.filled(signature, others)
        if missing := arguments.missing(signature):
            raise UsageError(
                f"{self.name} was given {' and '.join(missing)}, which could not be stored. "
                f"Pass {'it' if len(missing) == 1 else 'them'} again by name, from Python, as in "
                f"resume(run_id, {missing[0]}=…)."
            )
        return arguments
