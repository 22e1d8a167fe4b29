"""The arguments of one call of a function, and the form in which a run stores them."""

from __future__ import annotations

import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from recovery.errors import UsageError
from recovery.store.journal import Blob
from recovery.values.exact import Inexact, decode, encode

_EXACT, _ARGUMENTS = "exact", "arguments"
"""The types of blobs. Part of the stored format."""


class _NotStored:
    """Stands for an argument that no data can hold, such as a client."""

    def __repr__(self) -> str:
        return "<not stored>"


NOT_STORED = _NotStored()


@dataclass(frozen=True)
class Arguments:
    """What a function is called with."""

    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, name: str, signature: inspect.Signature, given: Any, keywords: Mapping[str, Any]
    ) -> Arguments:
        """A supervisor's input is the first argument, or a dict of arguments by name."""
        by_name = isinstance(given, dict) and given.keys() <= signature.parameters.keys()
        readings = [cls((), {**given, **keywords})] if by_name else []
        readings += [cls((), keywords)] if given is None else []
        first = next((each.annotation for each in signature.parameters.values()), None)
        # A dict with a misspelt name must not be passed on as the text.
        if not (isinstance(given, dict) and first in (str, "str")):
            readings.append(cls((given,), keywords))
        if isinstance(given, dict) and not by_name:
            readings.append(cls((), {**given, **keywords}))
        problem = None
        for reading in readings:
            try:
                signature.bind(*reading.args, **reading.kwargs)
            except TypeError as error:
                problem = error if problem is None or not by_name else problem
            else:
                return reading
        raise UsageError(
            f"{name}({', '.join(signature.parameters)}) cannot be called with this input: "
            f"{problem}. Give its first argument, or a dict of its arguments by name."
        )

    def by_name(self, signature: inspect.Signature) -> dict[str, Any]:
        """Arguments past the named ones go by their position, as `args1`."""
        parameters = signature.parameters.values()
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        names += [f"args{position}" for position in range(len(names), len(self.args))]
        return {**dict(zip(names, self.args, strict=False)), **self.kwargs}

    def as_input(self, signature: inspect.Signature) -> Any:
        """What checks and the trace call `inputs`: the only parameter's value, or all by name."""
        named = self.by_name(signature)
        is_single = len(signature.parameters) == 1 and named.keys() == signature.parameters.keys()
        return next(iter(named.values())) if is_single else named

    def filled(self, signature: inspect.Signature, others: Mapping[str, Any]) -> Arguments:
        """With those that were not stored taken from `others`."""
        named = self.by_name(signature)
        values = [others.get(k, v) if v is NOT_STORED else v for k, v in named.items()]
        count = len(self.args)
        return Arguments(tuple(values[:count]), dict(zip(self.kwargs, values[count:], strict=True)))

    def missing(self, signature: inspect.Signature) -> list[str]:
        return [name for name, value in self.by_name(signature).items() if value is NOT_STORED]


class ExactSerializer:
    """Stores arguments, and the ledger's values, as JSON that keeps their types."""

    def dumps_typed(self, obj: Any) -> Blob:
        if not isinstance(obj, Arguments):
            return _EXACT, json.dumps(encode(obj)).encode()
        kwargs = {name: _boxed(value) for name, value in obj.kwargs.items()}
        return _ARGUMENTS, json.dumps([[*map(_boxed, obj.args)], kwargs]).encode()

    def loads_typed(self, data: Blob) -> Any:
        kind, stored = data[0], json.loads(data[1])
        if kind == _ARGUMENTS:
            args, kwargs = stored
            return Arguments(
                tuple(map(_unboxed, args)), {k: _unboxed(v) for k, v in kwargs.items()}
            )
        values = {}
        for name, value in stored.items():
            with suppress(Inexact):
                values[name] = decode(value)
        return values


def _boxed(value: Any) -> list[Any]:
    """An empty box stands for a value that cannot be stored."""
    # A model or a tool is a client, and its fields may hold credentials.
    if hasattr(type(value), "invoke"):
        return []
    try:
        return [encode(value)]
    except Inexact:
        return []


def _unboxed(box: list[Any]) -> Any:
    try:
        return decode(box[0]) if box else NOT_STORED
    except Inexact:
        return NOT_STORED
