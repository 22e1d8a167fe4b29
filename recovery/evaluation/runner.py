"""Runs a method over labelled cases, fold by fold if anything is fitted."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from pathlib import Path

from recovery.attribution import Attributor, Context, Judge
from recovery.errors import UsageError
from recovery.evaluation.cases import Case, load_cases
from recovery.evaluation.fitting import FOLDS, assign_folds, fitters_for
from recovery.evaluation.predict import Predictor
from recovery.evaluation.report import Evaluation, Outcome, detection, summarise
from recovery.evaluation.saved import Saved, default_folder
from recovery.evaluation.scores import Prediction
from recovery.logs.diagnosis import context_for
from recovery.values import Usage
from recovery.values.plain import digest, plain

_OUTAGES_IN_A_ROW = 3

_Fold = tuple[list[Case], list[Case]]
"""The cases to train on, and those to score."""


def evaluate(
    data: str | os.PathLike[str] | Sequence[Case],
    *,
    method: str = "auto",
    model: str | Judge | None = None,
    coverage: float | None = None,
    attributors: Mapping[str, Attributor] | None = None,
    limit: int | None = None,
    folds: int | None = FOLDS,
    cache: str | os.PathLike[str] | None = None,
    resume: bool = True,
    on_progress: Callable[[int, int], None] | None = None,
) -> Evaluation:
    """Score a method on labelled logs, beside the trivial rules.

    Whatever is fitted is refitted for each of `folds` folds, grouped by question; `None` scores
    the fit as shipped. `limit` scores that many cases, taken from each subset in turn.
    Predictions are saved under `cache`, except with `attributors`, whose code may have changed.
    `on_progress` is told how many cases are done, and of how many.
    """
    if limit is not None and limit < 1:
        raise UsageError(f"limit is {limit}. Give at least 1.")
    if folds is not None and folds < 2:
        raise UsageError(f"folds is {folds}. Give at least 2.")
    context = context_for(method, model, coverage, attributors=attributors)
    cases = load_cases(data) if isinstance(data, str | os.PathLike) else list(data)
    labelled = [case for case in cases if case.label]
    if not labelled and not any(case.passed for case in cases):
        raise UsageError(
            f"None of the {len(cases)} logs has a label. Who&When files need `mistake_step`; "
            "AgentRx runs need their labels in the same folder."
        )
    evaluation = Evaluation(
        method=context.method,
        model=context.judge.model if context.judge else None,
        coverage=coverage,
        detection=detection(cases),
    )
    if unlabelled := sum(not case.label and not case.passed for case in cases):
        evaluation.warnings.append(f"{unlabelled} failed logs have no label and are not scored.")
    chosen = _spread(labelled, limit)
    plan = _plan(chosen, labelled, context, folds, evaluation)
    saved = None if attributors else Saved(Path(cache or default_folder()).expanduser(), context)

    found: dict[int, Prediction] = {}
    report_progress = on_progress or (lambda done, total: None)
    report_progress(0, len(chosen))
    for case, prediction, was_saved in _predictions(plan, context, saved, resume):
        found[id(case)] = prediction
        evaluation.resumed += was_saved
        report_progress(len(found), len(chosen))
    if saved and saved.problem:
        evaluation.warnings.append(saved.problem)
    _fill_in(evaluation, [(case, found[id(case)]) for case in labelled if id(case) in found])
    return evaluation


def _spread(cases: list[Case], limit: int | None) -> list[Case]:
    subsets: dict[str, list[Case]] = {}
    for case in cases:
        subsets.setdefault(case.subset, []).append(case)
    return [case for case in chain(*zip_longest(*subsets.values())) if case][:limit]


def _plan(
    chosen: list[Case],
    labelled: list[Case],
    context: Context,
    folds: int | None,
    evaluation: Evaluation,
) -> list[_Fold]:
    fitted = [fitter.name for fitter in fitters_for(context)]
    fold_of = assign_folds((case.group for case in labelled), folds or 1)
    count = len(set(fold_of.values()))
    if fitted and chosen and count < 2:
        evaluation.warnings.append(
            f"Scored with the shipped fit ({', '.join(fitted)}), not cross-validated. "
            "The figures hold only if these logs were not fitted on."
        )
    if not fitted or count < 2:
        return [([], chosen)]
    evaluation.refitted, evaluation.folds = fitted, count
    return [
        (
            [case for case in labelled if fold_of[case.group] != fold],
            [case for case in chosen if fold_of[case.group] == fold],
        )
        for fold in range(count)
    ]


def _predictions(
    plan: list[_Fold], context: Context, saved: Saved | None, resume: bool
) -> Iterator[tuple[Case, Prediction, bool]]:
    predictor = Predictor(context)
    outages = 0
    for training, scored in plan:
        fitted = None if training else predictor.context
        trained_on = digest([[_content(case), plain(case.label), case.group] for case in training])
        for case in scored:
            key = digest([_content(case), trained_on])
            if resume and saved and (prediction := saved.get(key)):
                yield case, prediction, True
                continue
            fitted = fitted or predictor.refitted(training)
            prediction = predictor.predict(case.trace, fitted)
            outages = outages + 1 if predictor.outage else 0
            if outages == _OUTAGES_IN_A_ROW:
                raise predictor.gave_up(f"on {outages} logs in a row")
            if saved and not predictor.outage:
                saved.put(key, prediction)
            yield case, prediction, False


def _content(case: Case) -> str:
    return digest(case.trace.model_dump_json())


def _fill_in(evaluation: Evaluation, scored: list[tuple[Case, Prediction]]) -> None:
    evaluation.subsets = [
        summarise(name, [entry for entry in scored if entry[0].subset == name])
        for name in dict.fromkeys(case.subset for case, _ in scored)
    ]
    evaluation.overall = summarise("all", scored) if scored else None
    evaluation.usage = Usage.total(prediction.usage for _, prediction in scored)
    evaluation.outcomes = [
        Outcome(id=case.id, subset=case.subset, label=case.label, prediction=prediction)
        for case, prediction in scored
        if case.label
    ]
    if down := sum(prediction.missing == "judge_down" for _, prediction in scored):
        evaluation.warnings.append(
            f"The judge could not be reached for {down} of {len(scored)} logs, which count as "
            "wrong. Run this again to try only those."
        )
