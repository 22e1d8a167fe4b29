"""Goes back into a stored run of a function, whose trace and arguments are all its state."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from recovery.engines.function.arguments import NOT_STORED, Arguments, ExactSerializer
from recovery.engines.past import Held, Past


class FunctionPast(Past):
    """The `Past` of one call of a function."""

    def __init__(self, signature: inspect.Signature, complete: Callable[[Arguments], Any]) -> None:
        """`complete` raises `UsageError` if this call lacks an argument that was not stored."""
        self._signature = signature
        self._complete = complete

    def obstacle(self, source: Held) -> str | None:
        _, blob = source.journal.load_progress(source.session.run.id)
        if blob is None:
            return "its arguments were not stored"
        arguments = ExactSerializer().loads_typed(blob)
        try:
            self._signature.bind(*arguments.args, **arguments.kwargs)
        except TypeError as error:
            return f"the function's parameters have changed since ({error})"
        self._complete(arguments)
        return None

    def recorded_input(self, inputs: Any) -> Any:
        # By name, so that an argument such as `password` is masked in a fixture.
        named = inputs.by_name(self._signature)
        return {
            "positional": list(named)[: len(inputs.args)],
            "keywords": list(inputs.kwargs),
            "stored": {name: value for name, value in named.items() if value is not NOT_STORED},
        }

    def replayed_input(self, recorded: Any) -> Any:
        stored = recorded["stored"]
        return Arguments(
            tuple(stored.get(name, NOT_STORED) for name in recorded["positional"]),
            {name: stored.get(name, NOT_STORED) for name in recorded["keywords"]},
        )
