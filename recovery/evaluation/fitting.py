"""Refits whatever a method learnt from labels, so that no case is scored by a fit that saw it.

A fitted part registers one line in `FITTERS`. Its function is

    def fit(training: Sequence[Case], context: Context) -> Context

`training` holds the labelled cases of the other folds. The function returns a copy of `context`
in which the shipped fit is replaced, for example through `attributors`, whose names take
precedence over the built-in ones. Fitters run in order, each on the context of the one before.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from recovery.attribution import Context
from recovery.attribution.evidence.logs.fitting import fit
from recovery.attribution.research.coverage import calibrate
from recovery.evaluation.cases import Case, examples_of
from recovery.values.plain import digest

FOLDS = 5


class Fitter(NamedTuple):
    """One fitted part of attribution, and the contexts in which it is used."""

    name: str
    fit: Callable[[Sequence[Case], Context], Context]
    applies: Callable[[Context], bool]


def _fit_evidence(training: Sequence[Case], context: Context) -> Context:
    return replace(context, log_weights=fit(examples_of(training)))


def _fit_sequence(training: Sequence[Case], context: Context) -> Context:
    # It needs the extra `sequence`.
    from recovery.attribution.research.sequence.training import train

    model = train(examples_of(training))
    return replace(context, attributors={**context.attributors, "sequence": model})


def _fit_coverage(training: Sequence[Case], context: Context) -> Context:
    return replace(context, calibration=calibrate(examples_of(training), context))


FITTERS: list[Fitter] = [
    Fitter(
        "evidence",
        _fit_evidence,
        lambda context: context.method in ("auto", "evidence") or context.coverage is not None,
    ),
    Fitter("sequence", _fit_sequence, lambda context: context.method == "sequence"),
    Fitter("coverage", _fit_coverage, lambda context: context.coverage is not None),
]


def assign_folds(groups: Iterable[str], folds: int = FOLDS) -> dict[str, int]:
    """Deals the groups out evenly, in an order that depends on nothing but their names."""
    return {group: n % folds for n, group in enumerate(sorted(set(groups), key=digest))}


def fitters_for(context: Context) -> list[Fitter]:
    return [fitter for fitter in FITTERS if fitter.applies(context)]


def refit(training: Sequence[Case], context: Context) -> Context:
    for fitter in fitters_for(context):
        context = fitter.fit(training, context)
    return context
