"""Watches one attempt as it runs.

A repeat is only ever probably a loop, so how long it may go on depends on what else is known:

| the repeat | is a loop after |
|---|---|
| Of a tool whose policy sets `repeats` | That many rounds |
| Looks like polling | 20 times `repeats`; never once guided, or with no model to guide |
| Goes on after two guided repairs, or after the last that the budget allows | 10 times `repeats` |
| Any other | `repeats` rounds |
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import pairwise

from recovery.detect.caught import caught_errors
from recovery.detect.errors import failure_from_error
from recovery.detect.loops import Call, Cycles, tool_names
from recovery.detect.malformed import malformed_call
from recovery.detect.polling import may_be_polling
from recovery.errors import UsageError
from recovery.values import Attempt, Failure, ModelCall, Step, Trace

Detector = Callable[[Trace], Failure | None]
"""A user's check of an attempt that ran to its end."""

_MAX_WARNINGS = 20
_CODE_PATIENCE = 20
_POLLING_PATIENCE = 20
_INSISTING_PATIENCE = 10
_GUIDED_REPAIRS = 2


class Watch:
    """Told of each call and step as it ends. Only a loop stops an attempt before its end."""

    def __init__(
        self,
        *,
        repeats: int = 5,
        tool_repeats: Callable[[str], int | None] = lambda tool: None,
        swallowed_errors: bool = False,
        detectors: Iterable[Detector] = (),
        attempts: Sequence[Attempt] = (),
        is_last_attempt: bool = False,
        can_repair: Callable[[], bool] = lambda: True,
    ) -> None:
        """`attempts` are the run's, this one included. No loop is stopped unless `can_repair`."""
        self._times_guided = _times_guided(attempts)
        self._is_last_attempt = is_last_attempt
        self._can_repair = can_repair
        self._allowed_repeats: dict[str, None] = {}
        self._repeats = repeats
        self._tool_repeats = tool_repeats
        self._swallowed_errors = swallowed_errors
        self._detectors = tuple(detectors)
        self._steps = Cycles(self._limit, self._patience)
        self._counted: set[int] = set()
        self._calls: dict[int, Cycles] = {}
        self._asked_at_once: Counter[str] = Counter()

    def seen(self, trace: Trace) -> None:
        """Take in the steps that finished before this watch began."""
        for step in trace.steps:
            for call in step.model_calls:
                self._note_requests(call)
            self.after_step(trace, step)

    def after_call(self, trace: Trace, step: Step, call: Call) -> Failure | None:
        """A loop inside `step`, whose calls already include this one."""
        if isinstance(call, ModelCall):
            self._note_requests(call)
        if call.error and call.error.condition in ("transient", "rate_limit"):
            # The workflow's own retries repeat calls, and have their own limit.
            self._calls.pop(step.index, None)
            return None
        calls = self._calls.get(step.index)
        # A step that runs again after a pause starts with no calls.
        if calls is None or len(calls) >= len(step.model_calls) + len(step.tool_calls):
            limit = partial(self._limit_within_step, step)
            calls = self._calls[step.index] = Cycles(limit, self._patience)
        return calls.add_call(step, call)

    def after_step(self, trace: Trace, step: Step) -> Failure | None:
        """A loop that `step` completes."""
        self._calls.pop(step.index, None)
        if step.status not in ("ok", "error") or step.index in self._counted:
            return None
        self._counted.add(step.index)
        return self._steps.add_step(step)

    def at_end(self, trace: Trace) -> Failure | None:
        """What is wrong with an attempt that raised nothing."""
        if failure := malformed_call(trace):
            return failure
        for caught in caught_errors(trace) if self._swallowed_errors else ():
            if not caught.retried:
                return Failure(
                    kind="swallowed_error",
                    message=str(caught),
                    step=caught.step.index,
                    tool=caught.tool,
                    error=caught.error,
                )
        for detector in self._detectors:
            if failure := _run_detector(detector, trace):
                return failure
        return None

    def warnings(self, trace: Trace) -> list[str]:
        """A line for each distinct error that the workflow caught, and for each allowed repeat."""
        ended = (step.error for step in trace.steps[::-1] if step.parent is None)
        raised = next(filter(None, ended), None) if trace.output is None else None
        lines = list(dict.fromkeys(map(str, caught_errors(trace, raised))))
        if len(lines) > _MAX_WARNINGS:
            lines[_MAX_WARNINGS:] = [f"{len(lines) - _MAX_WARNINGS} more errors were caught."]
        return [*lines, *self._allowed_repeats][: 2 * _MAX_WARNINGS]

    def _note_requests(self, call: ModelCall) -> None:
        if len(call.tool_requests) > 1:
            self._asked_at_once |= Counter(request.name for request in call.tool_requests)

    def _limit(self, calls: Sequence[Call]) -> int:
        limits = (self._tool_repeats(tool) or self._repeats for tool in set(tool_names(calls)))
        return max(2, max(limits, default=self._repeats))

    def _patience(self, calls: Sequence[Call], repeat: Failure) -> int | None:
        if any(map(self._tool_repeats, tool_names(calls))):
            return 1
        insists = self._times_guided >= (1 if self._is_last_attempt else _GUIDED_REPAIRS)
        patience: int | None
        if not self._can_repair():
            patience, why = None, "no repair was possible"
        elif may_be_polling(calls):
            has_model = any(isinstance(call, ModelCall) for call in calls)
            patience = _POLLING_PATIENCE if has_model and not self._times_guided else None
            why = "it may be polling"
        elif insists:
            patience, why = _INSISTING_PATIENCE, "guidance did not end it"
        else:
            return 1
        self._allowed_repeats[f"{repeat.message}. It was left to go on, since {why}."] = None
        return patience

    def _limit_within_step(self, step: Step, calls: Sequence[Call]) -> int:
        # Equal calls that one reply asked for are one round, not several.
        batch = max((self._asked_at_once[tool] for tool in tool_names(calls)), default=1)
        # Code that looks one thing up for each of its items is no agent going round in circles.
        by_code = not step.model_calls and not any(map(self._tool_repeats, tool_names(calls)))
        return self._limit(calls) * max(batch, _CODE_PATIENCE if by_code else 1)


def _times_guided(attempts: Sequence[Attempt]) -> int:
    """How many of the latest repairs, in a row, answered a loop with guidance alone."""
    times = 0
    for failed, repaired in reversed([*pairwise(attempts)]):
        looped = failed.failure is not None and failed.failure.kind == "loop"
        if not (looped and repaired.repair and repaired.repair.action == "revise_prompt"):
            break
        times += 1
    return times


def _run_detector(detector: Detector, trace: Trace) -> Failure | None:
    name = getattr(detector, "__name__", repr(detector))
    failure: object = detector(trace)
    if failure is None:
        return None
    if not isinstance(failure, Failure):
        raise UsageError(
            f"The detector {name} returned {type(failure).__name__}. Return a Failure or None."
        )
    if failure.step is not None and not 0 <= failure.step < len(trace.steps):
        raise UsageError(
            f"The detector {name} named step {failure.step} of a trace with "
            f"{len(trace.steps)} steps. Give a step's `index`, or None."
        )
    return failure


def detect_in_log(trace: Trace) -> Failure | None:
    """The failure that a supervisor with the default policy would have seen in an imported log."""
    watch = Watch()
    for step in trace.steps:
        for call in step.calls:
            if failure := watch.after_call(trace, step, call):
                return failure
        if failure := watch.after_step(trace, step):
            return failure
    outermost = [step for step in trace.steps if step.parent is None]
    if outermost and (error := outermost[-1].error):
        inside = [outermost[-1], *trace.within(outermost[-1])]
        return failure_from_error(error, [step for step in inside if step.error][-1])
    return watch.at_end(trace)
