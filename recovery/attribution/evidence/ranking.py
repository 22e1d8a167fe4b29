"""Adds up priors, clues and failed repairs into ranked suspects.

A step's odds are its prior plus the odds of each clue against it, times what failed repairs have
taught. Its confidence is its share of all the odds, some of which belong to no step.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import replace

from recovery.attribution.evidence.clue import Clue
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.logs import likely_messages
from recovery.attribution.evidence.past_recoveries import past_recoveries
from recovery.attribution.evidence.repairs import Lesson, lessons
from recovery.attribution.evidence.roles import only_decides, plans
from recovery.attribution.evidence.signals import SIGNALS
from recovery.attribution.evidence.signals.origin import origin
from recovery.attribution.evidence.signals.raised import raised
from recovery.attribution.evidence.text import quote
from recovery.attribution.evidence.trace_view import name
from recovery.attribution.steps import is_live
from recovery.learning.baseline import place
from recovery.learning.labels import is_news
from recovery.values import Category, Step, Suspect

MAX_SUSPECTS = 64
# Priors alone never reach the 0.8 that counts as decisive.
_PRIOR, _NO_STEP = 0.75, 0.25
_NEGLIGIBLE = 0.002
_WORTH_A_REMINDER = 0.15
"""A weaker clue more likely shows the step's normal work than a mistake, and gives no reminder."""


def rank(view: DataFlow) -> list[Suspect]:
    failure = view.failure
    external = failure.kind == "timeout" or (failure.error and failure.error.condition)
    settled = bool(external and view.failed_step and failure.kind != "swallowed_error")
    clues: dict[int, list[Clue]] = defaultdict(list)
    odds: dict[int, float] = defaultdict(float)
    erred: dict[int, float] = defaultdict(float)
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
            # A wrong value that first shows in a step may follow rightly from an earlier mistake.
            if signal is not origin:
                erred[clue.step.index] += clue.odds
    for index, found in clues.items():
        found.sort(key=lambda clue: -clue.strength)
        odds[index] += sum(clue.odds for clue in found)
    for clue in [] if settled else list(past_recoveries(view, odds, erred)):
        _add_past_recovery(clues[clue.step.index], replace(clue, strength=0))
        odds[clue.step.index] += clue.odds
    learnt = {} if settled else lessons(view)
    steps = view.trace.steps
    for index in odds:
        strongest = clues[index][0] if clues[index] else None
        if not (strongest and strongest.hint and is_news(strongest.reason, view.context.earlier)):
            taught = learnt.get(place(steps[index]), ())
            odds[index] *= math.prod(lesson.factor for lesson in taught)
    if not learnt:
        _put_reviewer_second(odds, clues)
    total = sum(odds.values()) + _NO_STEP
    order = sorted(odds, key=lambda index: (-odds[index], index))[:MAX_SUSPECTS]
    return [
        _suspect(view, steps[index], odds[index] / total, clues[index], learnt)
        for index in order
        if odds[index] >= _NEGLIGIBLE * odds[order[0]]
    ]


def _add_past_recovery(own: list[Clue], past: Clue) -> None:
    if not own or own[0].circumstantial:
        own.insert(0, past)
        return
    # What this run shows of the step tells more of its mistake, so that clue stays first.
    own.append(past)
    if not past.circumstantial:
        own[0] = replace(own[0], reason=f"{own[0].reason} {past.reason}", hint=None)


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


def _suspect(
    view: DataFlow,
    step: Step,
    confidence: float,
    clues: list[Clue],
    learnt: dict[tuple[str, int], list[Lesson]],
) -> Suspect:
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
    quotes = [text for clue in clues for text in clue.quotes] or [quote(view.texts(step).output)]
    notes = [f"Earlier in this run, {lesson.note}." for lesson in learnt.get(place(step), ())[-1:]]
    return Suspect(
        step=step.index,
        agent=name(step),
        category=classed.category,
        kind=classed.kind,
        reason=" ".join(dict.fromkeys([strongest.reason, classed.reason])),
        confidence=round(confidence, 4),
        tool=strongest.tool or classed.tool,
        circumstantial=strongest.circumstantial,
        hint=next((clue.hint for clue in telling if clue.hint), None),
        reminder=next(
            (c.reminder for c in clues if c.reminder and c.strength >= _WORTH_A_REMINDER), None
        ),
        evidence=(*list(dict.fromkeys(filter(None, quotes)))[:4], *notes),
    )
