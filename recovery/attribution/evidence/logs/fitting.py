"""Fits the weights to labelled logs. Run as a module with a folder, it prints them."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from recovery.attribution.context import Context
from recovery.attribution.evidence.logs.features import FEATURES, measure
from recovery.attribution.evidence.logs.scoring import Weights, probabilities
from recovery.attribution.evidence.logs.turns import read

if TYPE_CHECKING:
    from recovery.evaluation.cases import Case

# A standard normal prior on each weight.
_PENALTY = 1.0
_ROUNDS = 150


def fit(cases: Sequence[Case]) -> Weights:
    """The weights under which the labelled turns are likeliest (a conditional logit)."""
    examples = []
    for case in cases:
        log = read(case.trace)
        indexes = [turn.step.index for turn in log.turns]
        if case.label and case.label.step in indexes:
            examples.append((measure(log), indexes.index(case.label.step)))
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


def refit(training: Sequence[Case], context: Context) -> Context:
    """`context`, with weights that were fitted to `training` alone."""
    return replace(context, log_weights=fit(training))


if __name__ == "__main__":
    from recovery.evaluation.cases import load_cases

    if len(sys.argv) != 2:
        sys.exit("Name one folder of labelled logs. The weights are printed as JSON.")
    print(json.dumps(fit(load_cases(sys.argv[1])), indent=2))
