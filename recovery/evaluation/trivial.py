"""Rules that read nothing of what the agents said. A method must beat them to be worth running."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence

from recovery.evaluation.cases import Case
from recovery.evaluation.scores import Prediction, Scores, score
from recovery.values import Category, Trace

Rankings = list[list[int]]
"""Rankings of steps, all equally likely."""


def _random(trace: Trace) -> Rankings:
    count = len(trace.steps)
    return [[(start + offset) % count for offset in range(3)] for start in range(count)]


def _always_step_1(trace: Trace) -> Rankings:
    return [list(range(len(trace.steps)))[1:4] or [0]]


def _first_worker_step(trace: Trace) -> Rankings:
    """The first agent to speak is taken for the manager, unless it works alone."""
    speakers = [step for step in trace.steps if step.model_calls] or trace.steps
    workers = [step for step in speakers if step.agent != speakers[0].agent] or speakers
    return [[step.index for step in workers[:3]]]


def _last_step(trace: Trace) -> Rankings:
    return [[step.index for step in trace.steps[:-4:-1]]]


RULES: dict[str, Callable[[Trace], Rankings]] = {
    "random step": _random,
    "always step 1": _always_step_1,
    "first worker turn": _first_worker_step,
    "last step": _last_step,
}


def trivial_scores(cases: Sequence[Case]) -> dict[str, Scores]:
    """Each rule's scores. All of them name the category that is commonest in these labels."""
    categories = Counter(case.label.category for case in cases if case.label)
    commonest = next((category for category, _ in categories.most_common() if category), None)
    return {
        name: score(cases, [_predictions(rule, case.trace, commonest) for case in cases])
        for name, rule in RULES.items()
    }


def _predictions(
    rule: Callable[[Trace], Rankings], trace: Trace, category: Category | None
) -> list[Prediction]:
    return [
        Prediction(
            steps=steps, agent=trace.steps[steps[0]].agent, category=category, rewind_to=steps[0]
        )
        for steps in rule(trace)
    ]
