"""Model replies that were already paid for, ready to answer the same request again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from recovery.runtime.active_changes import Target
from recovery.values import Attempt, ModelCall, Repair, Step
from recovery.values.plain import digest
from recovery.values.waits import is_wait, may_pass

_Key = tuple[tuple[str, ...], str, str | None, int, str]


class Replay:
    """Each reply answers at most once an attempt, so repeated sampling keeps its variety."""

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        self._calls: dict[_Key, list[tuple[str, ModelCall]]] = defaultdict(list)
        self._taken: set[tuple[str, int, _Key]] = set()
        blamed: list[Target] = []
        for failed, attempt in reversed(list(pairwise(attempts))):
            repair, trace = attempt.repair, failed.trace
            if repair is None or repair.restart:
                break
            if not _waits_for_model(failed, repair):
                blamed += [Target.of(trace, trace.steps[index]) for index in repair.steps]
            kept = set(attempt.kept_from)
            for step in trace.steps:
                if not step.model_calls or step.index in kept:
                    continue
                if not any(target.covers(trace, step) for target in blamed):
                    self._add_discarded(step)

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
        if not self._calls:
            return None
        offers = self._calls.get(_key(step, call), [])
        same = [at for at, (_, old) in enumerate(offers) if old.prompt == call.prompt]
        if not same:
            return None
        chosen = next((at for at in same if offers[at][0] == step.lane), same[0])
        return offers.pop(chosen)[1].recording


def _waits_for_model(failed: Attempt, repair: Repair) -> bool:
    """Then nothing was wrong with the replies that the step already had."""
    calls = (call for index in repair.steps for call in failed.trace.steps[index].model_calls)
    return is_wait(failed.failure, repair) and any(may_pass(call.error) for call in calls)


def _key(step: Step, call: ModelCall) -> _Key:
    return (step.path, call.identity, call.guidance, len(call.prompt), digest(call.prompt[-1:]))
