"""Which of the hooks into other libraries do not work with the versions that are installed.

A dead hook may hide a call that acts, so no run is repaired while there is one.
"""

from __future__ import annotations

_dead: dict[str, str] = {}


def report_dead(hook: str, why: str) -> None:
    _dead[hook] = why


def dead_hooks() -> list[str]:
    """A sentence for each."""
    return [f"The hook on {hook} does not work: {why}." for hook, why in _dead.items()]
