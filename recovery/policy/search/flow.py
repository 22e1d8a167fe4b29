"""Which steps a rewind discards, which of those it asks something new, and what they cost."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean

from recovery.learning.samples import StepId, place
from recovery.values import Attempt, Repair, Step, Trace, Usage

_CHARS_PER_TOKEN = 4


def discards(trace: Trace, start: Step, step: Step) -> bool:
    """A rewind keeps the steps before its start, and those that ran beside it."""
    first, other = _side_by_side(trace, start, step)
    if first is other:
        return True
    if "wave" in first.site and "wave" in other.site:
        return bool(other.site["wave"] > first.site["wave"])
    # A trace that does not know its supersteps has 0 for all.
    beside = first.turn == other.turn > 0 and first.site.get("ns") == other.site.get("ns")
    return other.index > first.index and not beside


def dependents(trace: Trace, start: Step) -> set[StepId]:
    """The steps inside `start`, and the later ones that may read what comes of it."""
    found = {place(step) for step in trace.within(start)}
    changed = {key for step in (start, *trace.enclosing(start)) for key in _keys(step)}
    for step in trace.steps[start.index + 1 :]:
        first, other = _side_by_side(trace, start, step)
        # What `Send` hands to a task has keys of its own.
        is_blind = (
            other.reads is not None and "[" not in other.lane and changed.isdisjoint(other.reads)
        )
        if first is not other and discards(trace, start, step) and not is_blind:
            found.add(place(step))
            changed.update(_keys(other))
    return found


def _keys(step: Step) -> list[str]:
    return list(step.output) if isinstance(step.output, dict) else []


def _side_by_side(trace: Trace, one: Step, other: Step) -> tuple[Step, Step]:
    """The two steps, or those around them, that share a parent."""
    around = {each.parent: each for each in (one, *trace.enclosing(one))}
    theirs = next(each for each in (other, *trace.enclosing(other)) if each.parent in around)
    return around[theirs.parent], theirs


class Prices:
    """What each step took when it was last paid for, without its guidance."""

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        self._tokens: dict[StepId, float] = {}
        paid = Usage.total(attempt.usage for attempt in attempts)
        self.usd_per_token = paid.cost_usd / paid.tokens if paid.tokens else 0.0
        for step in (step for attempt in attempts for step in attempt.trace.steps):
            if tokens := sum(c.usage.tokens / (1 + len(c.outvoted)) for c in step.model_calls):
                notes = sum(len(call.guidance or "") for call in step.model_calls)
                self._tokens[place(step)] = max(tokens - notes / _CHARS_PER_TOKEN, tokens / 4)
        self._usual = fmean(self._tokens.values()) if self._tokens else 0.0
        finished = [each.trace for each in attempts if each.trace.output is not None]
        self._whole = finished[-1].steps if finished else []

    def tokens(self, trace: Trace) -> dict[StepId, float]:
        return {
            place(step): self._tokens.get(place(step), self._usual)
            for step in trace.steps
            if step.model_calls
        }

    def unreached(self, trace: Trace) -> float:
        """The tokens of the work that an attempt never got to, as far as another has shown it."""
        if trace.output is not None:
            return 0.0
        reached = {place(step) for step in trace.steps}
        return sum(self._tokens.get(where, 0) for where in set(map(place, self._whole)) - reached)


def guidance_tokens(repair: Repair, trace: Trace) -> float:
    """Guidance is read by every call of its step, of the steps inside, and of later visits."""
    total = 0.0
    for change in (each for each in repair.changes if each.guidance):
        steps = trace.steps
        if change.step is not None:
            lane = trace.steps[change.step].lane
            steps = [s for s in steps[change.step :] if f"{s.lane}/".startswith(f"{lane}/")]
        calls = sum(len(step.model_calls) for step in steps)
        total += calls * len(change.guidance or "") / _CHARS_PER_TOKEN
    return total
