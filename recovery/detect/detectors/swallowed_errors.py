"""Finds an error that the workflow caught, and that no retry or correction made up for."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.detect.built_in import BuiltIn
from recovery.detect.caught import caught_errors
from recovery.detect.tool_failures import tool_failures
from recovery.values import Error, Failure, Trace


def swallowed_errors(trace: Trace, raised: Error | None = None) -> Iterator[Failure]:
    """`raised` is the error that ended the attempt."""
    found = [caught for caught in caught_errors(trace, raised) if not caught.retried]
    corrected = {id(each.call) for each in tool_failures(trace) if each.corrected} if found else ()
    for caught in found:
        if id(caught.call) not in corrected:
            yield Failure(
                kind="swallowed_error",
                message=str(caught),
                step=caught.step.index,
                tool=caught.tool,
                error=caught.error,
            )


DETECTOR = BuiltIn(
    "swallowed_errors",
    "warn",
    "An error that the workflow caught, and did not make up for. `true` is `repair`.",
    swallowed_errors,
)
