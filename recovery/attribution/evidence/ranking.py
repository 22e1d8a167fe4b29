"""Adds up priors and clues into ranked suspects.

A step's odds are its prior plus the odds of each clue against it. Its confidence is its share of
all the odds, some of which belong to no step. What failed repairs teach is the search's to weigh.
"""

from __future__ import annotations

from collections import defaultdict

from recovery.attribution.evidence.clue import Clue
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.logs import likely_messages
from recovery.attribution.evidence.past_recoveries import past_recoveries
from recovery.attribution.evidence.roles import only_decides, plans
from recovery.attribution.evidence.signals import SIGNALS
from recovery.attribution.evidence.signals.raised import raised
from recovery.attribution.evidence.trace_view import name
from recovery.attribution.steps import is_live
from recovery.learning.samples import stable_order
from recovery.values import Category, Step, Suspect
from recovery.values.text import quote

MAX_SUSPECTS = 64
# Priors alone never reach the 0.8 that counts as decisive.
_PRIOR, _NO_STEP = 0.75, 0.25
_NEGLIGIBLE = 0.002


def rank(view: DataFlow) -> list[Suspect]:
    failure = view.failure
    external = failure.kind == "timeout" or (failure.error and failure.error.condition)
    settled = bool(external and view.failed_step and failure.kind != "swallowed_error")
    clues: dict[int, list[Clue]] = defaultdict(list)
    odds: dict[int, float] = defaultdict(float)
    if not settled and is_live(view.trace):
        odds.update(_priors(view))
    elif not settled:
        for probability, clue in likely_messages(view.trace, view.context.log_weights):
            odds[clue.step.index] = _PRIOR * probability
            clues[clue.step.index].append(clue)
    # A bare list of messages, with no word of what failed, gives the signals nothing to follow.
    bare = failure.kind == "log" and not failure.message and view.trace.steps[0].role
    for signal in (raised,) if settled else () if bare else SIGNALS:
        for clue in signal(view):
            clues[clue.step.index].append(clue)
    for clue in () if settled else past_recoveries(view, _PRIOR):
        clues[clue.step.index].append(clue)
    for index, found in clues.items():
        found.sort(key=lambda clue: -clue.strength)
        odds[index] += sum(clue.odds for clue in found)
    steps = view.trace.steps
    _put_reviewer_second(odds, clues)
    total = sum(odds.values()) + _NO_STEP
    order = sorted(odds, key=lambda at: (-round(odds[at], 9), stable_order(view.trace, steps[at])))
    return [
        _suspect(view, steps[index], odds[index] / total, clues[index])
        for index in order[:MAX_SUSPECTS]
        if odds[index] >= _NEGLIGIBLE * odds[order[0]]
    ]


def _priors(view: DataFlow) -> dict[int, float]:
    weights = {step.index: _prior(view, step) for step in view.steps}
    total = sum(weights.values())
    return {index: _PRIOR * weight / total for index, weight in weights.items()}


def _prior(view: DataFlow, step: Step) -> float:
    """A repair can change what a model says, and seldom what code does."""
    if step.model_calls:
        weight = 1.3 if plans(view, step) else 0.5 if only_decides(view, step) else 1.0
    elif view.texts(step).encloses:
        weight = 0.001
    else:
        weight = 0.1 if step.tool_calls else 0.03
    hops = view.distance.get(step.index)
    if hops is None:
        return weight * 0.3
    return weight * (0.3 + 0.7 * 0.5**hops if view.failed_step else 0.8 + 0.2 * 0.5**hops)


def _put_reviewer_second(odds: dict[int, float], clues: dict[int, list[Clue]]) -> None:
    """Whoever is at fault, the reviewer that let the fault through is at fault too."""
    order = sorted(odds, key=lambda index: -odds[index])
    for index in order[2:]:
        if index > order[0] and any(clue.kind == "wrong_approval" for clue in clues.get(index, ())):
            odds[index] = min(odds[order[1]] * 1.05, (odds[order[0]] + odds[order[1]]) / 2)
            return


def _suspect(view: DataFlow, step: Step, confidence: float, clues: list[Clue]) -> Suspect:
    feeds = "Its output feeds" if step.index in view.distance else "It ran before"
    fallback = Clue(
        step, 0, "", f"{feeds} the failure; nothing more points to it.", circumstantial=True
    )
    strongest = clues[0] if clues else fallback
    # The strongest clue gives the reason; one nearly as strong may know the category.
    telling = [
        clue for clue in clues if clue.odds >= strongest.odds / 3 or clue.kind == "wrong_approval"
    ]
    classed = next((clue for clue in telling if clue.category is not Category.UNKNOWN), strongest)
    # Where the failure names a branch, it is the failure that does or does not say what is wanted.
    naming = next((clue for clue in clues if clue.named), None)
    quotes = [text for clue in clues for text in clue.quotes] or [quote(view.texts(step).output)]
    return Suspect(
        step=step.index,
        agent=name(step),
        category=classed.category,
        kind=classed.kind,
        reason=" ".join(dict.fromkeys([strongest.reason, classed.reason])),
        confidence=round(confidence, 4),
        tool=strongest.tool or classed.tool,
        circumstantial=(naming or strongest).circumstantial,
        hint=next((clue.hint for clue in telling if clue.hint), None),
        named=naming is not None,
        evidence=tuple(dict.fromkeys(filter(None, quotes)))[:4],
    )
