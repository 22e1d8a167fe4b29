"""The steps that were at fault when earlier runs recovered from the same failure."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.attribution.evidence.clue import Clue
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.learning.samples import place


def past_recoveries(view: DataFlow, prior: float) -> Iterator[Clue]:
    """Each earlier run counts as much as the `prior` odds of all steps together.

    So a step that is always at fault soon leads, and faults that fall at random even out.
    """
    for step in view.steps:
        runs = [each for each in view.context.experience.at_fault if place(step) in each]
        if odds := sum(prior / len(each) for each in runs):
            reason = f"It caused this failure in {len(runs)} earlier run{'s' * (len(runs) > 1)}."
            yield Clue(step, odds / (1 + odds), "", reason, (reason,), circumstantial=True)
