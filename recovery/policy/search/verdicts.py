"""The steps at which a guard or a reviewer said no. Drawing that again would be a way round it."""

from __future__ import annotations

import json
import re

from recovery.policy.search.incurable import is_unreadable
from recovery.policy.spelling import canonical
from recovery.values import Change, Failure, Repair, Step, Trace

_GATE = re.compile(
    r"(?<![a-z])(?:guard\w*|gate(?:keeper)?|moderat\w+|safety|screen(?:er|ing)?|complian\w+"
    r"|approv\w+|review\w*|audit\w*|critic)(?![a-z])"
)
_SAYS_NO = re.compile(
    r"^\W*no\b|\b(?:reject\w*|unsafe|block(?:ed)?|den(?:y|ied)|refus\w+|flag(?:ged)?|violat\w+"
    r"|revise|request_changes|fail(?:ed)?|not (?:approved?|allowed|safe|accept\w*))\b"
    r"|(?:approved?|allow(?:ed)?|safe|pass(?:ed)?|ok)\W+(?:false|no)\b",
    re.I,
)
_ALL_CLEAR = re.compile(
    r"\b(?:no|not|nothing) (?:\w+ )?(?:violat|flag|block|reject|fail|issue|problem|concern)\w*"
    r"|\b(?:unsafe|flagged|blocked|violat\w+)\W+(?:false|no|none)\b",
    re.I,
)
_OPENING = 200
"""A verdict is given in the first so many characters of a reply."""


def refusals(trace: Trace, failure: Failure) -> list[Step]:
    """A reply that could not be read is no verdict, and is repaired like any other."""
    is_garbled = bool(failure.advice or (failure.error and is_unreadable(failure.error)))
    return [
        step
        for step in trace.steps
        if step.model_calls
        and _GATE.search(canonical(f"{step.node} {step.agent}").replace("_", " "))
        and _says_no(step)
        and not (is_garbled and step.index == failure.step)
    ]


def _says_no(step: Step) -> bool:
    call = step.model_calls[-1]
    said = call.reply or json.dumps(
        [each.arguments for each in call.tool_requests if each.is_answer]
    )
    return bool(_SAYS_NO.search(_ALL_CLEAR.sub("", said[:_OPENING])))


def upholding(repair: Repair, refused: list[Step], attempt: int) -> Repair:
    """A restart asks every step again, but a gate that is asked the same keeps its answer."""
    if not repair.restart:
        return repair
    kept = [Change(step=step.index, sample=(attempt, step.index)) for step in refused]
    return repair.model_copy(update={"changes": [*repair.changes, *kept]})
