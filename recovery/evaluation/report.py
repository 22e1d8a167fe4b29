"""The results of an evaluation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from pydantic import Field

from recovery.detect import detect_in_log
from recovery.evaluation.cases import Case, Label
from recovery.evaluation.scores import Prediction, Rate, Scores, score, wilson
from recovery.evaluation.trivial import trivial_scores
from recovery.values import Usage
from recovery.values.trace import Value


class Outcome(Value):
    """One scored case."""

    id: str
    subset: str
    label: Label
    prediction: Prediction


class Subset(Value):
    """The method's scores on the cases of one folder, or of all."""

    name: str
    cases: int
    method: Scores
    trivial: dict[str, Scores]
    """The trivial rules, on the same cases."""
    missing: dict[str, int]
    """Cases with no prediction, by cause. They count as wrong."""
    tokens_per_trace: float
    ms_per_trace: float


class Detection(Value):
    """What the detectors make of a subset that has passing runs."""

    subset: str
    passing_stopped: Rate
    failed_caught: Rate | None


class Evaluation(Value):
    """All that `evaluate` found: scores by subset, cost, and the outcome of each case."""

    method: str
    model: str | None = None
    coverage: float | None = None
    refitted: list[str] = Field(default_factory=list)
    """What was fitted afresh for each fold."""
    folds: int | None = None
    subsets: list[Subset] = Field(default_factory=list)
    overall: Subset | None = None
    detection: list[Detection] = Field(default_factory=list)
    usage: Usage = Field(default_factory=Usage)
    resumed: int = 0
    """Cases whose prediction was saved by an earlier evaluation."""
    warnings: list[str] = Field(default_factory=list)
    outcomes: list[Outcome] = Field(default_factory=list)


def summarise(name: str, scored: Sequence[tuple[Case, Prediction]]) -> Subset:
    cases = [case for case, _ in scored]
    predictions = [prediction for _, prediction in scored]
    return Subset(
        name=name,
        cases=len(cases),
        method=score(cases, [[prediction] for prediction in predictions]),
        trivial=trivial_scores(cases),
        missing=Counter(prediction.missing for prediction in predictions if prediction.missing),
        tokens_per_trace=round(fmean(prediction.usage.tokens for prediction in predictions), 1),
        ms_per_trace=round(fmean(prediction.ms for prediction in predictions), 2),
    )


def detection(cases: Sequence[Case]) -> list[Detection]:
    found = []
    for subset in dict.fromkeys(case.subset for case in cases if case.passed):
        stopped: dict[bool, list[bool]] = {True: [], False: []}
        for case in cases:
            if case.subset == subset:
                stopped[case.passed].append(detect_in_log(case.trace) is not None)
        passing, failed = stopped[True], stopped[False]
        found.append(
            Detection(
                subset=subset,
                passing_stopped=wilson(sum(passing), len(passing)),
                failed_caught=wilson(sum(failed), len(failed)) if failed else None,
            )
        )
    return found
