"""Fits the weights to labelled logs."""

from __future__ import annotations

from collections.abc import Sequence

from recovery.attribution.evidence.logs.features import FEATURES, measure
from recovery.attribution.evidence.logs.messages import read
from recovery.attribution.evidence.logs.scoring import Weights, probabilities
from recovery.attribution.examples import Example

# A standard normal prior on each weight.
_PENALTY = 1.0
_ROUNDS = 150


def fit(labelled: Sequence[Example]) -> Weights:
    """The weights under which the labelled messages are likeliest (a conditional logit)."""
    examples = []
    for case in labelled:
        log = read(case.trace)
        indexes = [message.step.index for message in log.messages]
        if case.step in indexes:
            examples.append((measure(log), indexes.index(case.step)))
    weights = dict.fromkeys(FEATURES, 0.0)
    for _ in range(_ROUNDS):
        slope = {name: -_PENALTY * weight for name, weight in weights.items()}
        curvature = dict.fromkeys(FEATURES, _PENALTY)
        for rows, true in examples:
            for at, (row, chance) in enumerate(
                zip(rows, probabilities(rows, weights), strict=True)
            ):
                for name, value in row.items():
                    slope[name] += ((at == true) - chance) * value
                    curvature[name] += chance * value * value
        steps = {name: slope[name] / curvature[name] for name in weights}
        weights = {name: weight + steps[name] for name, weight in weights.items()}
        if max(map(abs, steps.values())) < 1e-3:
            break
    return {name: round(weight, 2) for name, weight in weights.items()}
