"""Plays an imported log through the detectors that watch a supervised run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import get_args

from recovery.detect.built_in import Finding, Level
from recovery.detect.detectors import DETECTORS
from recovery.detect.errors import failure_from_error
from recovery.detect.watch import Watch
from recovery.errors import UsageError
from recovery.values import Failure, ToolCall, Trace


def detect_in_log(trace: Trace, *, levels: Mapping[str, Level] | None = None) -> Failure | None:
    """The failure that a supervisor would have repaired in this log, if any.

    Args:
        trace: A log from `recovery.logs.read_log`, or the trace of an attempt.
        levels: `off`, `warn` or `repair` by detector, as under `detect` in a policy.
    """
    findings = findings_in_log(trace, levels=levels)
    return next((finding.failure for finding in findings if not finding.is_warning), None)


def findings_in_log(trace: Trace, *, levels: Mapping[str, Level] | None = None) -> list[Finding]:
    """All that the detectors find in this log, warnings included. See `detect_in_log`.

    An exception that ended the log is reported under the detector `exception`.
    """
    _check_arguments(trace, levels or {})
    watch = Watch(levels=levels)
    stop = _play(watch, trace) or _exception(trace)
    found = [stop] if stop else []
    if failure := watch.asked_for(trace):
        found.append(Finding("swallowed_errors", failure, is_warning=False))
    found += [*watch.findings(trace), *watch.passed_over(trace)]
    distinct: dict[str, Finding] = {}
    for finding in found:
        distinct.setdefault(finding.failure.message, finding)
    return list(distinct.values())


def _play(watch: Watch, trace: Trace) -> Finding | None:
    """What would have stopped the run before its end."""
    for step in trace.steps:
        for call in step.calls:
            if isinstance(call, ToolCall) and (failure := watch.before_tool(call.tool)):
                return Finding("cut_off", failure, is_warning=False)
            watch.after_call(step, call)
        watch.after_step(step)
        if watch.stopped_by:
            break
    return watch.stopped_by


def _exception(trace: Trace) -> Finding | None:
    outermost = [step for step in trace.steps if step.parent is None]
    if not outermost or (error := outermost[-1].error) is None:
        return None
    inside = [outermost[-1], *trace.within(outermost[-1])]
    failure = failure_from_error(error, [step for step in inside if step.error][-1])
    return Finding("exception", failure, is_warning=False)


def _check_arguments(trace: object, levels: Mapping[str, str]) -> None:
    if not isinstance(trace, Trace):
        raise UsageError(
            f"The log is a {type(trace).__name__}, not a Trace. Read it with "
            "recovery.logs.read_log first."
        )
    for name, level in levels.items():
        if name not in DETECTORS:
            raise UsageError(f"{name!r} is no detector. Use one of: {', '.join(DETECTORS)}.")
        if level not in get_args(Level):
            raise UsageError(f"{name} is set to {level!r}. Use off, warn or repair.")
