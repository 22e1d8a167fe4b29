"""Refits whatever a method learnt from labels, so that no case is scored by a fit that saw it.

A fitted part registers one line in `FITTERS`. Its function is

    def fit(training: Sequence[Case], context: Context) -> Context

`training` holds the labelled cases of the other folds. The function returns a copy of `context`
in which the shipped fit is replaced, for example through `attributors`, whose names take
precedence over the built-in ones. Fitters run in order, each on the context of the one before.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from recovery.evaluation.cases import Case
from recovery.values import digest

if TYPE_CHECKING:
    from recovery.attribution import Context

FOLDS = 5


class Fitter(NamedTuple):
    name: str
    function: str
    """`module:function`, imported only when it applies."""
    applies: Callable[[Context], bool]


FITTERS: list[Fitter] = [
    Fitter(
        "evidence",
        "recovery.attribution.evidence.logs.fitting:refit",
        lambda context: context.method in ("auto", "evidence") or context.coverage is not None,
    ),
    Fitter(
        "sequence",
        "recovery.attribution.sequence.training:refit",
        lambda context: context.method == "sequence",
    ),
    Fitter(
        "coverage",
        "recovery.attribution.coverage:refit",
        lambda context: context.coverage is not None,
    ),
]


def assign_folds(groups: Iterable[str], folds: int = FOLDS) -> dict[str, int]:
    """Deals the groups out evenly, in an order that depends on nothing but their names."""
    return {group: n % folds for n, group in enumerate(sorted(set(groups), key=digest))}


def fitters_for(context: Context) -> list[Fitter]:
    return [fitter for fitter in FITTERS if fitter.applies(context)]


def refit(training: Sequence[Case], context: Context) -> Context:
    for fitter in fitters_for(context):
        context = pkgutil.resolve_name(fitter.function)(training, context)
    return context
