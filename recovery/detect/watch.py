"""Runs the detectors over one attempt, each at the level that the policy gives it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from recovery.detect.built_in import Call, Finding, Level, RepeatRules
from recovery.detect.detectors import DETECTORS
from recovery.detect.detectors.cut_off import cut_off_failure
from recovery.detect.detectors.swallowed_errors import swallowed_errors
from recovery.detect.replies import Reply
from recovery.errors import UsageError
from recovery.values import Attempt, Failure, ModelCall, Step, Trace

Detector = Callable[[Trace], Failure | None]
"""A user's check of an attempt that ran to its end."""

_MAX_WARNINGS = 20


class Watch:
    """Told of each call and step as it ends. Only a repeat or a cut call stops an attempt early."""

    def __init__(
        self,
        *,
        levels: Mapping[str, Level] | None = None,
        repeats: int = 5,
        tool_repeats: Callable[[str], int | None] = lambda tool: None,
        detectors: Iterable[Detector] = (),
        attempts: Sequence[Attempt] = (),
        is_last_attempt: bool = False,
        can_repair: Callable[[], bool] = lambda: True,
    ) -> None:
        """`attempts` are the run's, this one included. No repeat is stopped unless `can_repair`."""
        self._levels = {name: each.level for name, each in DETECTORS.items()} | dict(levels or {})
        self._detectors = tuple(detectors)
        rules = RepeatRules(
            repeats, tool_repeats, True, can_repair, _times_guided(attempts), is_last_attempt
        )
        self._finders = {
            name: finder(replace(rules, stops=level == "repair"))
            for name, level in self._levels.items()
            if level != "off" and (finder := DETECTORS[name].finder)
        }
        self._counted: set[int] = set()
        self._cut_calls: dict[str, Reply] = {}
        """By speaker, its latest reply, if that was cut off while it asked for tools."""
        self._cut_calls_made: list[Failure] = []
        self.stopped_by: Finding | None = None
        """The first repeat that was to stop the attempt."""

    # While the attempt runs

    def seen(self, trace: Trace) -> None:
        """Take in the steps that finished before this watch began."""
        for step in trace.steps:
            for call in step.calls if step.status in ("ok", "error") else ():
                self.after_call(step, call)
            self.after_step(step)

    def after_call(self, step: Step, call: Call) -> Failure | None:
        """A repeat that this call completes. The step's calls already include it."""
        if isinstance(call, ModelCall):
            reply = Reply(step, call)
            self._cut_calls.pop(reply.speaker, None)
            if _is_cut_call(call) and self._levels["cut_off"] != "off":
                self._cut_calls[reply.speaker] = reply
        return self._first(
            {n: finder.after_call(step, call) for n, finder in self._finders.items()}
        )

    def after_step(self, step: Step) -> Failure | None:
        """A repeat that `step` completes."""
        if step.status not in ("ok", "error") or step.index in self._counted:
            return None
        self._counted.add(step.index)
        return self._first(
            {name: finder.after_step(step) for name, finder in self._finders.items()}
        )

    def _first(self, found: Mapping[str, Failure | None]) -> Failure | None:
        for name, failure in found.items():
            if failure is not None:
                self.stopped_by = self.stopped_by or Finding(name, failure, is_warning=False)
                return failure
        return None

    def cut_call_in(self, reply: Reply) -> Failure | None:
        """Why none of this reply's tool calls may run, if so."""
        stops = _is_cut_call(reply.call) and self._levels["cut_off"] == "repair"
        return cut_off_failure(reply) if stops else None

    def before_tool(self, tool: str) -> Failure | None:
        """Why this tool must not run: the reply that asked for it was cut off."""
        for reply in self._cut_calls.values():
            if any(request.name == tool for request in reply.call.tool_requests):
                if failure := self.cut_call_in(reply):
                    return failure
                self._cut_calls_made.append(cut_off_failure(reply))
        return None

    # At its end

    def asked_for(self, trace: Trace) -> Failure | None:
        """What the user's own detectors and settings fail an attempt for that raised nothing."""
        strict = self._levels["swallowed_errors"] == "repair"
        swallowed = swallowed_errors(trace, strict=True) if strict else ()
        own = (_run_detector(detector, trace) for detector in self._detectors)
        return next(iter(swallowed), None) or next(filter(None, own), None)

    def findings(self, trace: Trace, *, shown: Collection[int] = ()) -> list[Finding]:
        """What the built-in detectors find in an attempt that ran to its end, earliest first.

        A person has been `shown` some steps at a pause and has let the run go on, so what is found
        in those is only a warning.
        """
        found: dict[int | None, Finding] = {}
        for name, level in self._levels.items():
            if level == "off":
                continue
            for failure in DETECTORS[name].at_end(trace):
                repairs = level == "repair" and failure.advice and failure.step not in shown
                earlier = found.get(failure.step)
                if earlier is None or (earlier.is_warning and repairs and earlier.failure.advice):
                    found[failure.step] = Finding(name, failure, is_warning=not repairs)
        return sorted(found.values(), key=lambda finding: finding.failure.step or 0)

    def passed_over(self, trace: Trace) -> Iterator[Finding]:
        """What an attempt went on from, however it ended: caught errors, cut calls and repeats."""
        if self._levels["swallowed_errors"] != "off":
            ended = (step.error for step in trace.steps[::-1] if step.parent is None)
            raised = next(filter(None, ended), None) if trace.output is None else None
            for failure in swallowed_errors(trace, raised):
                yield Finding("swallowed_errors", failure, is_warning=True)
        yield from (Finding("cut_off", each, is_warning=True) for each in self._cut_calls_made)
        for name, finder in self._finders.items():
            yield from (Finding(name, each, is_warning=True) for each in finder.allowed.values())


def warnings_of(findings: Iterable[Finding]) -> list[str]:
    lines = list(dict.fromkeys(finding.failure.message for finding in findings))
    if len(lines) > _MAX_WARNINGS:
        lines[_MAX_WARNINGS:] = [f"{len(lines) - _MAX_WARNINGS} more warnings are left out."]
    return lines


def _is_cut_call(call: ModelCall) -> bool:
    return call.cut_off and not all(request.is_answer for request in call.tool_requests)


def _times_guided(attempts: Sequence[Attempt]) -> int:
    times = 0
    for failed, repaired in reversed([*pairwise(attempts)]):
        repeated = failed.failure is not None and failed.failure.kind in ("loop", "repeated_error")
        if not (repeated and repaired.repair and repaired.repair.action == "revise_prompt"):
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
