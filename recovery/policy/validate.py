"""Checks one document against the format, and words each problem with its remedy."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from recovery.policy.document import Document, Location, Problem
from recovery.policy.model import (
    Attribution,
    Budget,
    Detect,
    EffectRule,
    NodeRule,
    Policy,
    Reads,
    Registered,
    Rule,
    Store,
    When,
)
from recovery.policy.options import OPTIONS
from recovery.policy.spelling import canonical, nearest, suggest

MAX_PROBLEMS = 500
"""Of one file. Finding each remedy takes a search for similar words."""

_SECTIONS: dict[str | int, type[BaseModel]] = {
    "budget": Budget,
    "detect": Detect,
    "attribution": Attribution,
    "store": Store,
    "reads": Reads,
    "when": When,
    **{action: options for action, options in OPTIONS.items()},  # noqa: C416
}
_EXPECTED = {
    "model": "a mapping. Write `key: value` pairs",
    "dict": "a mapping. Write `name: value` pairs",
    "string": "text. Put it in quotes",
    "int": "a whole number. Write one such as 5 or 200k",
    "float": "a number. Write one such as 0.5",
    "finite": "a finite number. Write one, or null for no limit",
    "bool": "a switch. Write true or false",
}


def validate(document: Document, registered: Registered) -> tuple[Policy | None, list[Problem]]:
    """The document's own policy, without what it extends, and all that is wrong with it."""
    problems = list(document.problems)
    data = document.data
    if data is None:
        return None, problems
    if document.path and isinstance(data, dict) and "version" not in map(canonical, data):
        problems.append(document.problem((), "`version` is missing. Add `version: 1`."))
    try:
        policy = Policy.model_validate(data, context=registered)
    except ValidationError as error:
        errors = error.errors()
        problems += [document.problem(each["loc"], _word(each)) for each in errors[:MAX_PROBLEMS]]
        if (more := len(errors) - MAX_PROBLEMS) > 0:
            message = f"has {more:,} more problems. Correct those listed, and check it again."
            problems.append(document.problem((), message))
        return None, problems
    rules = tuple(
        rule.model_copy(update={"source": rule.source or _source(document, index)})
        for index, rule in enumerate(policy.rules)
    )
    return policy.model_copy(update={"rules": rules}), problems


def _source(document: Document, index: int) -> str:
    line = document.line(("rules", index))
    return f"{document.name}:{line}" if line else f"{document.name} rules[{index}]"


def _word(error: ErrorDetails) -> str:
    kind, location = error["type"], error["loc"]
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind == "extra_forbidden":
        return f"unknown key. {_suggest_key(str(location[-1]), location[:-1])}"
    if kind == "missing":
        return f"missing. Add `{location[-1]}:`."
    if kind == "string_too_short":
        return "is empty. Fill it in or remove it."
    if kind in ("string_too_long", "too_long"):
        return f"is longer than {error['ctx']['max_length']:,} characters. Shorten it."
    found = _describe(error["input"])
    if expected := _EXPECTED.get(kind.partition("_")[0]):
        return f"found {found}, but expected {expected}."
    return f"found {found}. {error['msg'].replace('Input should', 'It must')}."


def _suggest_key(key: str, within: Location) -> str:
    if not within:
        model: type[BaseModel] = Policy
    elif within[0] in ("tools", "nodes"):
        if within[0] == "tools" and canonical(key) == "guidance":
            return "It belongs under `nodes:`, for the node whose model calls this tool."
        model = NodeRule if within[0] == "nodes" else EffectRule
    else:
        model = _SECTIONS.get(within[-1], Rule)
    keys = [name for name in model.model_fields if name != "source"]
    # A key of a section that stands at the top is misplaced, however like another it is spelt.
    if not within or not nearest(key, keys):
        for home in ("budget", "detect", "attribution", "when"):
            if canonical(key) in _SECTIONS[home].model_fields:
                return f"It belongs under `{home}:`."
    return suggest(key, keys)


def _describe(value: Any) -> str:
    if value is None:
        return "nothing"
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    return repr(value)[:80]
