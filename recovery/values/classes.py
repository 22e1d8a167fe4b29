"""Finds a class by its stored name among those that the process has. Nothing is imported."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any


def loaded_class(module: str, qualified_name: str, base: type) -> Any:
    """The class of this name that the process has. Of a function's local classes, the newest."""
    found: Any = sys.modules.get(module)
    for part in qualified_name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if isinstance(found, type) and issubclass(found, base):
        return found
    # What was the main script is a module like any other to the command line.
    matches = [
        cls
        for cls in subclasses(base)
        if cls.__qualname__ == qualified_name and module in (cls.__module__, "__main__")
    ]
    return matches[-1] if matches else None


def subclasses(base: type, _seen: set[int] | None = None) -> Iterator[type]:
    seen = set() if _seen is None else _seen
    children: list[type] = type.__subclasses__(base)
    for cls in children:
        if id(cls) not in seen:
            seen.add(id(cls))
            yield cls
            yield from subclasses(cls, seen)
