"""What a built-in detector is made of, and what it reports."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from recovery.values import Failure, ModelCall, Step, ToolCall, Trace

Level = Literal["off", "warn", "repair"]
Call = ModelCall | ToolCall

_GUIDED_REPAIRS = 2
_INSISTING_PATIENCE = 10


@dataclass(frozen=True)
class Finding:
    """What one built-in detector found, and whether that is only a warning."""

    detector: str
    failure: Failure
    is_warning: bool


@dataclass(frozen=True)
class RepeatRules:
    """What the policy and the run so far say of how long a repeat may go on."""

    repeats: int = 5
    tool_repeats: Callable[[str], int | None] = lambda tool: None
    stops: bool = True
    """False for a detector that is set to `warn`."""
    can_repair: Callable[[], bool] = lambda: True
    times_guided: int = 0
    """How many of the latest repairs, in a row, answered a repeat with guidance alone."""
    is_last_attempt: bool = False

    def limit(self, tools: Iterable[str]) -> int:
        """How many rounds of calls to these tools make a repeat."""
        limits = (self.tool_repeats(tool) or self.repeats for tool in tools)
        return max(2, max(limits, default=self.repeats))


class RepeatFinder:
    """Follows one attempt as it runs, and returns a failure once a repeat is to stop it."""

    def __init__(self, rules: RepeatRules) -> None:
        self.rules = rules
        self.allowed: dict[str, Failure] = {}
        """The repeats that were left to go on, by message. Each says why."""

    def after_call(self, step: Step, call: Call) -> Failure | None:
        return None

    def after_step(self, step: Step) -> Failure | None:
        return None

    def allow(self, repeat: Failure, why: str) -> None:
        message = f"{repeat.message}. It was left to go on, since {why}."
        self.allowed[repeat.message] = repeat.model_copy(update={"message": message})

    def patience(self, repeat: Failure) -> int | None:
        """How many times its limit this repeat may go on for. None if it is never stopped."""
        rules = self.rules
        if not rules.stops:
            self.allow(repeat, "its detector is set to warn")
            return None
        if not rules.can_repair():
            self.allow(repeat, "no repair was possible")
            return None
        if rules.times_guided >= (1 if rules.is_last_attempt else _GUIDED_REPAIRS):
            self.allow(repeat, "guidance did not end it")
            return _INSISTING_PATIENCE
        return 1

    def if_due(self, repeat: Failure, rounds: int, limit: int) -> Failure | None:
        """A repeat that has reached its limit, unless there is patience left for it."""
        patience = self.patience(repeat)
        return repeat if patience and rounds >= limit * patience else None


@dataclass(frozen=True)
class BuiltIn:
    """A detector that the policy's `detect` section sets by its name."""

    name: str
    level: Level
    """Its default."""
    summary: str
    at_end: Callable[[Trace], Iterable[Failure]] = lambda trace: ()
    """Reads an attempt that ran to its end. A failure that has no `advice` is only warned of."""
    finder: type[RepeatFinder] | None = None
    leaves_work_undone: bool = False
    """What it finds explains any failed check, and so is repaired first."""
    most_repairs: int = 3
    """How often one finding is repaired while there is a result to return instead."""
