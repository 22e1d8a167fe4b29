"""Model replies that were already paid for, ready to answer the same request again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from recovery.runtime.active_changes import Target
from recovery.values import Attempt, ModelCall, Repair, Step, Trace
from recovery.values.plain import digest
from recovery.values.waits import is_wait, may_pass

_Key = tuple[tuple[str, ...], str, str | None, int, str]


class Replay:
    """The pool of earlier replies, as the last of these attempts may draw on it.

    A request gets the sample that the repair chose for it, or else its step's latest reply, unless
    that step has been blamed since. Each reply answers at most once an attempt, so repeated
    sampling keeps its variety.
    """

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        self._calls: dict[_Key, list[tuple[str, ModelCall]]] = defaultdict(list)
        self._taken: set[tuple[str, int, _Key]] = set()
        self._chosen: dict[tuple[str, int], list[ModelCall]] = defaultdict(list)
        latest = attempts[-1].repair
        for change in latest.changes if latest else ():
            if change.sample is not None:
                number, index = change.sample
                self._choose(attempts[number - 1].trace, index, change.outvoted)
        if latest is None or latest.restart:
            return
        blamed: list[Target] = []
        for failed, attempt in reversed(list(pairwise(attempts))):
            repair, trace = attempt.repair, failed.trace
            if repair is not None and not _waits_for_model(failed, repair):
                drawn = set(repair.steps) - {each.step for each in repair.changes if each.sample}
                blamed += [Target.of(trace, trace.steps[index]) for index in drawn]
            kept = set(attempt.kept_from)
            for step in trace.steps:
                if not step.model_calls or step.index in kept:
                    continue
                if not any(target.covers(trace, step) for target in blamed):
                    self._add_discarded(step)

    def _choose(self, trace: Trace, index: int, outvoted: int | None) -> None:
        for step in (trace.steps[index], *trace.within(trace.steps[index])):
            self._chosen[step.lane, step.visit] = [
                call.model_copy(update={"recording": call.recording["outvoted"][outvoted]})
                if call.outvoted and outvoted is not None
                else call
                for call in step.model_calls
                if call.recording
            ]

    def _add_discarded(self, step: Step) -> None:
        """Later attempts are added first, and hide what the same step was told before."""
        calls = [(_key(step, call), call) for call in step.model_calls if call.recording]
        for key, call in calls:
            if (step.lane, step.visit, key) not in self._taken:
                self._calls[key].append((step.lane, call))
        self._taken.update((step.lane, step.visit, key) for key, _ in calls)

    def add(self, step: Step) -> None:
        """Offer the calls of a step that is about to run again from its top."""
        for call in reversed(step.model_calls):
            if call.recording:
                self._calls[_key(step, call)].insert(0, (step.lane, call))

    def take(self, step: Step, call: ModelCall) -> Any:
        """The recording that answers this call, or None."""
        chosen = self._chosen.get((step.lane, step.visit), [])
        for at, old in enumerate(chosen):
            # A chosen sample stands for its request, whatever guidance it was drawn under.
            if (old.identity, old.prompt) == (call.identity, call.prompt):
                return chosen.pop(at).recording
        if not self._calls:
            return None
        offers = self._calls.get(_key(step, call), [])
        same = [at for at, (_, old) in enumerate(offers) if old.prompt == call.prompt]
        if not same:
            return None
        own = next((at for at in same if offers[at][0] == step.lane), same[0])
        return offers.pop(own)[1].recording


def _waits_for_model(failed: Attempt, repair: Repair) -> bool:
    """Then nothing was wrong with the replies that the step already had."""
    calls = (call for index in repair.steps for call in failed.trace.steps[index].model_calls)
    return is_wait(failed.failure, repair) and any(may_pass(call.error) for call in calls)


def _key(step: Step, call: ModelCall) -> _Key:
    return (step.path, call.identity, call.guidance, len(call.prompt), digest(call.prompt[-1:]))
