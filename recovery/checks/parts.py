"""What the ready checks share: their names, and finding their part of the state."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from recovery.errors import UsageError
from recovery.values import Verdict

ReadyCheck = Callable[..., Verdict]
MISSING: Any = object()


def named(check: ReadyCheck, name: str, *arguments: object) -> ReadyCheck:
    """The name shows in traces, and a run resumes only under checks of the same names."""
    check.__name__ = f"{name}({', '.join(str(each) for each in arguments if each is not None)})"
    return check


def require_key(check: str, key: object) -> None:
    if key is not None and not (isinstance(key, str) and key):
        raise UsageError(f"{check}: `key` is {key!r}. Give the name of a key of the state.")


def part_of(state: Any, key: str | None) -> Any:
    """The value under a key or an attribute, or `MISSING`. With no key, the whole state."""
    if key is None:
        return state
    return state.get(key, MISSING) if isinstance(state, Mapping) else getattr(state, key, MISSING)


def lacks(key: str | None) -> Verdict:
    return Verdict(False, f"The result lacks {key!r}.")
