"""What one signal says of one step."""

from __future__ import annotations

from dataclasses import dataclass

from recovery.attribution.judge.kinds import CATEGORY_OF
from recovery.values import Category, Step


@dataclass(frozen=True)
class Clue:
    """One reason to suspect one step, with its strength and the quotes that back it."""

    step: Step
    strength: float
    """How likely the step is the cause, were this the only clue. Below 1."""
    kind: str
    reason: str
    quotes: tuple[str, ...] = ()
    tool: str | None = None
    circumstantial: bool = False
    """The reason names no mistake that the step could avoid."""
    hint: str | None = None
    """What to do, without the wrong value: a weak model repeats one that it is shown."""
    named: bool = False
    """The failure itself says that this step's branch is wrong."""

    @property
    def odds(self) -> float:
        return self.strength / (1 - self.strength)

    @property
    def category(self) -> Category:
        return CATEGORY_OF.get(self.kind, Category.TOOL_CALL if self.tool else Category.UNKNOWN)


def shared(strength: float, part: float) -> float:
    """The strength of a clue that has only this part of the odds."""
    odds = part * strength / (1 - strength)
    return odds / (1 + odds)
