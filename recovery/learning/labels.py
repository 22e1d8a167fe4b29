"""Which steps a recovered run proves to have been at fault."""

from __future__ import annotations

import re
from collections.abc import Sequence

from recovery.learning.habits import Place, place, traits
from recovery.values import Attempt, Failure, Repair, Trace, digest

_VOLATILE = re.compile(r"""(?:/tmp|/var/folders)/\S+|[\w-]*\d[\w.:-]*|(?<!\w)(['"`]).{0,200}?\1""")
_NAME = re.compile(r"(?<![\w])[A-Z][a-z]+\b")


def signature(failure: Failure) -> str:
    """What a failure has in common with the same failure on another input."""
    words = " ".join(word[:200] for word in failure.message[:1000].split())
    error = failure.error.type if failure.error else None
    return digest([failure.kind, error, failure.tool, _NAME.sub("#", _VOLATILE.sub("#", words))])


def is_targeted(repair: Repair) -> bool:
    """Whether the repair answered one suspect, so that its success is that suspect's guilt."""
    return repair.suspect is not None and not repair.restart and len(repair.changes) <= 1


def confirmed(attempts: Sequence[Attempt]) -> dict[Place, str | None]:
    """The steps at fault, each with the action that mended it, if that is known.

    `attempts` go from the one that failed to the one that won.
    """
    *failed, won = attempts
    found: dict[Place, str | None] = {}
    if len(failed) > 1 or not (won.repair and is_targeted(won.repair)):
        for attempt in failed:
            found |= dict.fromkeys(_first_to_differ(attempt.trace, won.trace))
    if won.repair and won.repair.suspect and is_targeted(won.repair):
        steps = failed[-1].trace.steps
        if won.repair.suspect.step < len(steps):
            found[place(steps[won.repair.suspect.step])] = won.repair.action
    return found


def _first_to_differ(failed: Trace, won: Trace) -> list[Place]:
    """The steps that were asked the same in both, and answered otherwise."""
    right = {place(step): step for step in won.steps if step.model_calls}
    found = []
    for step in failed.steps:
        other = right.get(place(step))
        if step.model_calls and other and other.attempt != step.attempt:
            old, new = traits(step), traits(other)
            if old.prompt == new.prompt and old.answer != new.answer:
                found.append(place(step))
    return found
