"""What a run spent, beside what starting over after each failure would have spent.

No restart was run. The estimate goes the way that each repair went, needs no diagnosis, and pays
again for kept steps and replayed calls.
"""

from __future__ import annotations

from typing import Any

from recovery.learning.stats import spending
from recovery.values import ModelCall, Run, Step


def tokens(run: Run) -> dict[str, Any]:
    """A restart is taken to need no diagnosis, and to go the way that the repair went."""
    first, diagnosis, repairs = (part.tokens for part in spending(run))
    reused = _reused(run)
    scale = 100 / max(first + repairs + max(diagnosis, reused), 1)

    def bar(**parts: int) -> list[dict[str, Any]]:
        laid, before = [], 0
        for kind, count in parts.items():
            box = {"x": round(before * scale, 2), "width": round(count * scale, 2)}
            laid.append({"kind": kind, "count": count, **box})
            before += count
        return laid

    return {
        "spent": first + diagnosis + repairs,
        "restart": first + repairs + reused,
        "saved": reused - diagnosis,
        "first": first,
        "diagnosis": diagnosis,
        "repairs": repairs,
        "reused": reused,
        "bar": bar(first=first, repairs=repairs, diagnosis=diagnosis),
        "restart_bar": bar(first=first, repairs=repairs, reused=reused),
    }


def _reused(run: Run) -> int:
    """What the calls of kept steps, and replayed calls, cost when they were made."""
    paid: dict[object, int] = {}
    total = 0
    for attempt in run.attempts:
        earlier = dict(paid)
        for step in attempt.trace.steps:
            for call in step.model_calls:
                if call.replayed:
                    total += earlier.get(_identity(step, call), 0)
                elif step.kept:
                    total += call.usage.tokens
                else:
                    paid[_identity(step, call)] = call.usage.tokens
    return total


def _identity(step: Step, call: ModelCall) -> object:
    return step.path, len(call.prompt), hash(repr(call.prompt[-1:])), call.guidance, call.reply
