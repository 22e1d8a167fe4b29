"""Finds an agent that reports its work as done, straight after its tool said that it failed."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.detect.built_in import BuiltIn
from recovery.detect.tool_failures import tool_failures
from recovery.detect.wording import claim_of_success
from recovery.values import Failure, Trace

_PROBLEM = "A call of yours failed, and you reported success:\n{failure}\n"
_CORRECT_IT = _PROBLEM + "Correct the call so that it works. If it cannot work, say that it failed."
_OWN_UP = _PROBLEM + "Do not call it again. Say that it failed, and why."


def _find(trace: Trace) -> Iterator[Failure]:
    for failed in tool_failures(trace):
        report, call = failed.report, failed.call
        if report is None or not claim_of_success(report.call.reply):
            continue
        message = f"{report.agent} reported success after {call.tool} failed: {failed.error:.300}"
        # A call that returned may have acted all the same, and a second one would need a person.
        refused = call.effect is None and call.error is not None
        if refused or call.effect in ("none", "idempotent"):
            yield failed.asker.failure("false_success", message, _CORRECT_IT, call.tool)
        else:
            yield report.failure("false_success", message, _OWN_UP, call.tool)


DETECTOR = BuiltIn(
    "false_success", "warn", "A reply that reports success after its tool failed.", _find
)
