"""Finds a reply that the provider marked as filtered or refused."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.detect.built_in import BuiltIn
from recovery.detect.replies import unmended
from recovery.values import Failure, Trace

_OWN_GUARDRAILS = ("guardrail_intervened", "model_armor")
"""The workflow's owner set these up, and a guard's verdict is not drawn again."""
_ADVICE = (
    "Your reply was {how}, so the task was not done. If it can be done within your rules, do it "
    "in your own neutral words. If it cannot, say so briefly."
)


def _find(trace: Trace) -> Iterator[Failure]:
    for reply in unmended(trace, lambda call: call.ending in ("filtered", "refused")):
        reason = str(reply.call.finish_reason).lower()
        how = "a refusal" if reply.call.ending == "refused" else "blocked by a content filter"
        advice = None if reason in _OWN_GUARDRAILS else _ADVICE.format(how=how)
        yield reply.failure("refusal", f"The reply of {reply.agent} was {how} ({reason}).", advice)


DETECTOR = BuiltIn(
    "refusal", "repair", "A reply that the provider filtered or refused.", _find, most_repairs=1
)
