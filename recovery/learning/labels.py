"""What a recovered run proves of its steps.

The attempt that won shows a right value for each of its requests. A step that first gave the same
request another value is taken to have been at fault, and each later draw of it as a try at mending
it. A recovery by a repair of one suspect confirms that suspect, whatever else changed.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from recovery.learning.samples import Request, Sample, StepId, place, samples
from recovery.values import Attempt, Failure, Repair
from recovery.values.plain import digest

_VOLATILE = re.compile(r"""(?:/tmp|/var/folders)/\S+|[\w-]*\d[\w.:-]*|(?<!\w)(['"`]).{0,200}?\1""")
_NAME = re.compile(r"(?<![\w])[A-Z][a-z]+\b")


def signature(failure: Failure) -> str:
    """What a failure has in common with the same failure on another input."""
    words = " ".join(word[:200] for word in failure.message[:1000].split())
    error = failure.error.type if failure.error else None
    return digest([failure.kind, error, failure.tool, _NAME.sub("#", _VOLATILE.sub("#", words))])


def is_targeted(repair: Repair) -> bool:
    """Whether the repair answered one suspect, so that its success confirms that suspect."""
    if repair.suspect is None or repair.restart or len(repair.changes) > 1:
        return False
    return set(repair.steps) <= {repair.suspect.step, *(each.step for each in repair.changes)}


def at_fault(attempts: Sequence[Attempt]) -> frozenset[StepId]:
    """`attempts` go from the one that failed to the one that won."""
    repair = attempts[-1].repair
    if len(attempts) == 2 and repair and repair.suspect and is_targeted(repair):
        steps = attempts[0].trace.steps
        return frozenset(place(step) for step in steps if step.index == repair.suspect.step)
    return frozenset(place(draw.step) for draw, _ in mending_tries(attempts))


def mending_tries(attempts: Sequence[Attempt]) -> Iterator[tuple[Sample, bool]]:
    """Each draw of a request that had only wrong values so far, and whether it was right."""
    places = {place(step) for step in attempts[-1].trace.steps if step.model_calls}
    by_request: dict[Request, list[Sample]] = defaultdict(list)
    for sample in samples(attempts, places):
        by_request[sample.request].append(sample)
    for first, *later in by_request.values():
        if not later or later[-1].attempt != len(attempts) - 1 or first.value == later[-1].value:
            continue
        for draw in (each for each in later if each.is_drawn):
            yield draw, draw.value == later[-1].value
            if draw.value == later[-1].value:
                break
