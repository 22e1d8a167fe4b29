"""Finds an agent that reports its work as done, straight after its tool said that it failed."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.detect.built_in import BuiltIn
from recovery.detect.tool_failures import tool_failures
from recovery.detect.wording import claim_of_success
from recovery.values import Failure, Trace

_ADVICE = (
    "A call of yours failed, and you reported success:\n{failure}\n"
    "Correct the call so that it works. If it cannot work, say that it failed."
)


def _find(trace: Trace) -> Iterator[Failure]:
    for failed in tool_failures(trace):
        report, tool = failed.report, failed.call.tool
        if report and not failed.corrected and claim_of_success(report.call.reply):
            message = f"{report.agent} reported success after {tool} failed: {failed.error:.300}"
            yield failed.asker.failure("false_success", message, _ADVICE, tool)


DETECTOR = BuiltIn(
    "false_success", "warn", "A reply that reports success after its tool failed.", _find
)
