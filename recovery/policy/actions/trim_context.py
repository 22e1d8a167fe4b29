"""Run the step again with a shorter prompt."""

from __future__ import annotations

import re

from recovery.policy.options import TrimContext
from recovery.policy.situation import Situation
from recovery.values import Change, ModelCall, Repair

_SHORTEST = 200
# Prose has about four characters a token, and JSON or code fewer; the reply needs room too.
_CHARS_PER_TOKEN = 2.5
_WINDOW = re.compile(
    r"(?:context (?:length|window|size)|limit|tokens allowed) (?:is |of |\()(\d[\d,]{2,9})"
    r"|(?:> |Limit )(\d[\d,]{2,9})(?: maximum|, Requested)",
    re.IGNORECASE,
)


def trim_context(situation: Situation) -> Repair | None:
    options = TrimContext.model_validate(dict(situation.options))
    step = situation.model_step
    if step is None:
        return None
    calls = situation.model_calls(step)
    size = max(map(_length, [call for call in calls if call.error] or calls))
    trims = [change.trim_to for _, change in situation.earlier_changes(step) if change.trim_to]
    size = min([size, *trims])
    if options.max_chars is not None and options.max_chars < size:
        target = options.max_chars
    elif options.max_chars is not None and not trims:
        return None
    else:
        shorter = min(size * options.keep ** (len(trims) + 1), _stated_window(situation))
        target = max(int(shorter), min(_SHORTEST, size // 2))
    if not 0 < target < size:
        return None
    change = Change(step=step.index, trim_to=target)
    return Repair(action="trim_context", steps=(step.index,), changes=[change])


def _length(call: ModelCall) -> int:
    return sum(len(str(message.get("content") or "")) for message in call.prompt)


def _stated_window(situation: Situation) -> float:
    """The characters that fit in the window that the provider's error names."""
    error = situation.failure.error
    found = _WINDOW.search(error.message) if error and error.condition else None
    if found is None:
        return float("inf")
    return int((found[1] or found[2]).replace(",", "")) * _CHARS_PER_TOKEN
