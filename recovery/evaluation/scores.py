"""Compares predictions with labels. A missing prediction is a wrong one."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from statistics import fmean

from pydantic import Field

from recovery.evaluation.cases import Case, Label
from recovery.logs.conversation import agent_name
from recovery.values import Category, Diagnosis, Usage
from recovery.values.trace import Value

_Z_95 = 1.959964


class Rate(Value):
    """A share with its 95% Wilson interval."""

    hits: float
    """Fractional for the random rule, whose expected value is given."""
    of: int
    share: float
    low: float
    high: float


class Prediction(Value):
    """What is scored of a diagnosis. It quotes nothing from the log."""

    steps: list[int] = Field(default_factory=list)
    """The three best suspects."""
    agent: str | None = None
    category: Category | None = None
    rewind_to: int | None = None
    missing: str | None = None
    """Why nothing is predicted: `abstained`, `no_answer` or `judge_down`."""
    usage: Usage = Field(default_factory=Usage)
    ms: float = 0.0

    @classmethod
    def of(cls, diagnosis: Diagnosis, ms: float) -> Prediction:
        if not diagnosis.suspects:
            return cls(
                missing="abstained", rewind_to=diagnosis.rewind_to, usage=diagnosis.usage, ms=ms
            )
        best = diagnosis.suspects[0]
        return cls(
            steps=list(dict.fromkeys(suspect.step for suspect in diagnosis.suspects))[:3],
            agent=best.agent,
            category=best.category,
            rewind_to=best.step if diagnosis.rewind_to is None else diagnosis.rewind_to,
            usage=diagnosis.usage,
            ms=ms,
        )


class Scores(Value):
    """How often a method or a trivial rule agrees with the labels, by each measure."""

    exact_step: Rate
    top_3: Rate
    agent: Rate
    category: Rate | None
    """None where no label has a category."""
    rewind: Rate
    """The rewind point is at or before the true step."""
    kept: float
    """The mean share of a log that lies before the rewind point. Step 0 covers all, keeps none."""


def wilson(hits: float, of: int) -> Rate:
    share = hits / of
    spread = _Z_95**2 / of
    middle = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    low, high = middle - half if hits else 0.0, middle + half if hits < of else 1.0
    return Rate(hits=hits, of=of, share=share, low=low, high=high)


def same_agent(one: str | None, other: str) -> bool:
    return one is not None and _folded(one) == _folded(other)


def score(cases: Sequence[Case], predictions: Sequence[Sequence[Prediction]]) -> Scores:
    """Scores labelled cases. Each has one prediction, or several that are equally likely."""
    rows = [
        [
            fmean(column)
            for column in zip(*(_marks(one, case, case.label) for one in guesses), strict=True)
        ]
        for case, guesses in zip(cases, predictions, strict=True)
        if case.label
    ]
    exact, top, agent, category, rewind, kept = map(sum, zip(*rows, strict=True))
    categorised = sum(case.label.category is not None for case in cases if case.label)
    return Scores(
        exact_step=wilson(exact, len(rows)),
        top_3=wilson(top, len(rows)),
        agent=wilson(agent, len(rows)),
        category=wilson(category, categorised) if categorised else None,
        rewind=wilson(rewind, len(rows)),
        kept=kept / len(rows),
    )


def _marks(prediction: Prediction, case: Case, label: Label) -> tuple[float, ...]:
    return (
        prediction.steps[:1] == [label.step],
        label.step in prediction.steps[:3],
        same_agent(prediction.agent, label.agent),
        label.category is not None and prediction.category == label.category,
        prediction.rewind_to is not None and prediction.rewind_to <= label.step,
        (prediction.rewind_to or 0) / len(case.trace.steps),
    )


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", agent_name(name).casefold())
