"""Finds an error that the workflow caught, and that no retry or correction made up for."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.detect.built_in import BuiltIn
from recovery.detect.caught import caught_errors
from recovery.detect.tool_failures import ToolFailure, tool_failures
from recovery.values import Error, Failure, Trace


def swallowed_errors(
    trace: Trace, raised: Error | None = None, *, strict: bool = False
) -> Iterator[Failure]:
    """`raised` ended the attempt. Unless `strict`, an error that an agent reported is none."""
    found = [caught for caught in caught_errors(trace, raised) if not caught.retried]
    failures = tool_failures(trace) if found else []
    settled = {id(each.call) for each in failures if _is_settled(each, strict=strict)}
    for caught in found:
        if id(caught.call) not in settled:
            yield Failure(
                kind="swallowed_error",
                message=str(caught),
                step=caught.step.index,
                tool=caught.tool,
                error=caught.error,
            )


def _is_settled(failed: ToolFailure, *, strict: bool) -> bool:
    # An outage or a denial is the operator's business, whatever the user was told.
    is_ordinary = failed.call.error is None or failed.call.error.condition is None
    return failed.corrected or (not strict and is_ordinary and failed.was_reported)


DETECTOR = BuiltIn(
    "swallowed_errors",
    "warn",
    "An error that the workflow caught, and did not make up for. `true` is `repair`.",
)
