"""What a run has spent on repairs and has left, worked out from its attempts.

| attempt | repairs | its tokens, cost and time |
|---|---|---|
| The first | 0 | Free |
| A repair | 1 | Charged, up to the answer to its first pause |
| A wait, or going on after an outage | 0 | As the attempt whose work it carries on |

Every diagnosis is charged. The pause before a wait is charged until a retry makes progress.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Protocol

from recovery.values.diagnosis import Failure
from recovery.values.repair import Repair
from recovery.values.run import Attempt
from recovery.values.trace import Usage
from recovery.values.waits import goes_on, is_repair, is_wait, seconds_stalled


class Limits(Protocol):
    """The most that repairs may spend, as in a policy's `budget`. None is no limit."""

    @property
    def repairs(self) -> int: ...
    @property
    def tokens(self) -> int | None: ...
    @property
    def cost_usd(self) -> float | None: ...
    @property
    def seconds(self) -> float | None: ...


@dataclass(frozen=True)
class Cost:
    """What was spent, or what a move is expected to take."""

    repairs: int = 0
    tokens: int = 0
    cost_usd: float = 0.0
    seconds: float = 0.0


@dataclass(frozen=True)
class Balance:
    """A run's spending against its limits. What is left is never negative; None is no limit."""

    limits: Limits
    spent: Cost = Cost()

    @classmethod
    def of(
        cls,
        limits: Limits,
        attempts: Sequence[Attempt],
        *,
        seconds: float = 0.0,
        metered: Mapping[str, Usage] | None = None,
    ) -> Balance:
        """`seconds` and `metered` are the two facts that attempts do not hold; see `Progress`."""
        usages = list(_charged(attempts, metered or {}))
        spent = Cost(
            repairs=count_repairs(in_allowance(attempts)),
            tokens=sum(usage.tokens for usage in usages),
            cost_usd=sum(usage.cost_usd for usage in usages),
            seconds=seconds + seconds_stalled(attempts),
        )
        return cls(limits, spent)

    @property
    def repairs(self) -> int:
        return max(0, self.limits.repairs - self.spent.repairs)

    @property
    def tokens(self) -> int | None:
        limit = self.limits.tokens
        return None if limit is None else max(0, limit - self.spent.tokens)

    @property
    def cost_usd(self) -> float | None:
        limit = self.limits.cost_usd
        return None if limit is None else max(0.0, limit - self.spent.cost_usd)

    @property
    def seconds(self) -> float | None:
        limit = self.limits.seconds
        return None if limit is None else max(0.0, limit - self.spent.seconds)

    def refusal(self, cost: Cost) -> str | None:
        """Why a move of this cost cannot begin, if so.

        It may take the last repair. Of the rest it must leave something, since those are estimates.
        """
        for name in (field.name for field in fields(Cost)):
            left, wanted = getattr(self, name), getattr(cost, name)
            if left is not None and (left < wanted if name == "repairs" else left <= wanted):
                return self._spent(name)
        return None

    def refusal_of(self, repair: Repair, failure: Failure) -> str | None:
        """Why this answer to the failure cannot begin, if so.

        A wait needs nothing but time, unless the limits allow no repair at all: that says that
        nothing is to run again.
        """
        if not (is_wait(failure, repair) and self.limits.repairs):
            return self.refusal(Cost(repairs=1, seconds=repair.wait))
        too_long = repair.wait and self.seconds is not None and self.seconds <= repair.wait
        return self._spent("seconds") if too_long else None

    def _spent(self, name: str) -> str:
        return f"the repair budget is spent (budget.{name} is {getattr(self.limits, name):.10g})"


def count_repairs(attempts: Sequence[Attempt]) -> int:
    return sum(map(is_repair, attempts, attempts[1:]))


def in_allowance(attempts: Sequence[Attempt]) -> Sequence[Attempt]:
    """The attempts since the caller last went on after an outage, which renews repairs and time."""
    start = max((at for at, attempt in enumerate(attempts) if goes_on(attempt)), default=0)
    if not start:
        return attempts
    return [attempts[start].model_copy(update={"repair": None}), *attempts[start + 1 :]]


def is_charged(attempts: Sequence[Attempt], metered: Mapping[str, Usage]) -> bool:
    """Whether what the last attempt does now is a repair's work."""
    for at in range(len(attempts) - 1, 0, -1):
        if str(attempts[at].number) in metered:
            return False
        if is_repair(attempts[at - 1], attempts[at]):
            return True
    return False


def _charged(attempts: Sequence[Attempt], metered: Mapping[str, Usage]) -> Iterator[Usage]:
    charged = False
    for at, attempt in enumerate(attempts):
        charged = charged or (at > 0 and is_repair(attempts[at - 1], attempt))
        until_pause = metered.get(str(attempt.number))
        if charged and until_pause is None:
            yield attempt.usage  # Its diagnosis is part of this.
            continue
        if charged and until_pause is not None:
            yield until_pause
        if attempt.diagnosis:
            yield attempt.diagnosis.usage
        charged = False
