"""What a run's attempts prove of its steps.

A recovery by a repair of one suspect confirms that step and that action. One by a restart, or by
guiding several steps, confirms the steps that were asked the same in the failed and the winning
attempt, and answered otherwise. A step that erred only once it was guided may have been led astray,
so it is confirmed only if no other is.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from recovery.learning.baseline import StepId, place, traits
from recovery.learning.fields import read_fields
from recovery.values import Attempt, Failure, Repair, Step, Trace
from recovery.values.plain import digest

_VOLATILE = re.compile(r"""(?:/tmp|/var/folders)/\S+|[\w-]*\d[\w.:-]*|(?<!\w)(['"`]).{0,200}?\1""")
_NAME = re.compile(r"(?<![\w])[A-Z][a-z]+\b")


def signature(failure: Failure) -> str:
    """What a failure has in common with the same failure on another input."""
    words = " ".join(word[:200] for word in failure.message[:1000].split())
    error = failure.error.type if failure.error else None
    return digest([failure.kind, error, failure.tool, _NAME.sub("#", _VOLATILE.sub("#", words))])


def is_news(reason: str, earlier: Sequence[Attempt]) -> bool:
    """Whether no earlier diagnosis gave this reason, so that no failed repair speaks against it."""
    diagnoses = (attempt.diagnosis for attempt in earlier if attempt.diagnosis)
    return not any(reason in each.reason for found in diagnoses for each in found.suspects)


def is_targeted(repair: Repair) -> bool:
    """Whether the repair answered one suspect, so that its success confirms that suspect."""
    return repair.suspect is not None and not repair.restart and len(repair.changes) <= 1


def confirmed(attempts: Sequence[Attempt]) -> dict[StepId, str | None]:
    """The steps at fault, each with the action that mended it, if that is known.

    `attempts` go from the one that failed to the one that won.
    """
    *failed, won = attempts
    found: dict[StepId, str | None] = {}
    guided: list[StepId] = []
    if len(failed) > 1 or not (won.repair and is_targeted(won.repair)):
        for attempt in failed:
            for where, (old, _) in _first_to_differ(attempt.trace, won.trace).items():
                if any(call.guidance for call in old.model_calls):
                    guided.append(where)
                else:
                    found[where] = None
    # A step that erred only when it was guided may have been led astray.
    found = found or dict.fromkeys(guided)
    if won.repair and won.repair.suspect and is_targeted(won.repair):
        steps = failed[-1].trace.steps
        if won.repair.suspect.step < len(steps):
            found[place(steps[won.repair.suspect.step])] = won.repair.action
    return found


def mended_fields(attempts: Sequence[Attempt]) -> dict[StepId, frozenset[int]]:
    """For each step that was mended, hashes of the labels whose values changed."""
    *failed, won = attempts
    found: dict[StepId, frozenset[int]] = {}
    for attempt in failed:
        for where, pair in _first_to_differ(attempt.trace, won.trace).items():
            old, new = (read_fields(step.model_calls[-1].reply) for step in pair)
            changed = (label for label in {*old, *new} if old.get(label) != new.get(label))
            found[where] = found.get(where) or frozenset(map(hash, changed))
    return found


def _first_to_differ(failed: Trace, won: Trace) -> dict[StepId, tuple[Step, Step]]:
    """The steps that were asked the same in both, and answered otherwise."""
    right = {place(step): step for step in won.steps if step.model_calls}
    found = {}
    for step in failed.steps:
        other = right.get(place(step))
        if step.model_calls and other and other.attempt != step.attempt:
            old, new = traits(step), traits(other)
            if old.prompt == new.prompt and old.answer != new.answer:
                found[place(step)] = step, other
    return found
