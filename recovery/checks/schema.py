"""The check that a result has the shape of a pydantic model."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from recovery.checks.parts import MISSING, ReadyCheck, lacks, named, part_of, require_key
from recovery.errors import UsageError
from recovery.values import Verdict

_MOST_NAMED = 10


def fits(model: Any, key: str | None = None) -> ReadyCheck:
    """A check that the state, or its value under `key`, validates as `model`.

    Args:
        model: A pydantic model, or any type that pydantic validates. A text may hold it as JSON.
    """
    require_key("fits", key)
    try:
        adapter = None if model is None or isinstance(model, str) else TypeAdapter(model)
    except PydanticUserError:
        adapter = None
    if adapter is None:
        raise UsageError(f"fits: {model!r} is no type that pydantic validates. Give a model class.")

    def check(state: Any) -> Verdict:
        if (value := part_of(state, key)) is MISSING:
            return lacks(key)
        problems = [_describe(error, key) for error in _errors(adapter, value)]
        return Verdict(not problems, "\n".join(problems[:_MOST_NAMED]))

    return named(check, "fits", getattr(model, "__name__", model), key)


def _errors(adapter: TypeAdapter[Any], value: Any) -> list[ErrorDetails]:
    # Pydantic takes an instance on trust, although a node may have changed its fields.
    data = dict(value) if isinstance(value, BaseModel) else value
    try:
        try:
            adapter.validate_python(data, from_attributes=True, by_name=True)
        except ValidationError:
            if not (isinstance(data, str) and data.lstrip().startswith(("{", "["))):
                raise
            adapter.validate_json(data)
    except ValidationError as error:
        return error.errors()
    return []


def _describe(error: ErrorDetails, key: str | None) -> str:
    field = ".".join(str(part) for part in (key, *error["loc"]) if part is not None) or "The result"
    if error["type"] == "missing":
        return f"{field} is missing."
    return f"{field}: {error['msg']}, got {error['input']!r:.200}."
