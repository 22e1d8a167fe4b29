"""Reads the run as it unfolded, and stops at the first bad step (Who&When, arXiv 2505.00212).

Ours asks about several steps at a time, and shortens the past so that cost grows linearly.
"""

from collections.abc import Sequence
from functools import partial

from pydantic import BaseModel

from recovery.attribution.hearing import Hearing, Question
from recovery.attribution.opinion import FOCUS, Opinion, explain, find_obstacle
from recovery.attribution.replies import Text, text

_MOST_TOKENS = 8000


class StepVerdict(BaseModel):
    reason: Text = text(120)
    mistake: bool


def step_by_step(hearing: Hearing) -> Opinion:
    found = first_mistakes(hearing, hearing.candidates)
    return explain(hearing, found) if found else find_obstacle(hearing)


def first_mistakes(hearing: Hearing, steps: Sequence[int]) -> dict[int, str]:
    """The first of `steps` that the judge faults, with any others of its batch, and why."""
    width = hearing.judge.concurrency
    for start in range(0, len(steps), width):
        examine = partial(_examine, hearing, len(steps) - start + 1)
        verdicts = hearing.each(examine, steps[start : start + width])
        if found := {step: verdict.reason for step, verdict in verdicts if verdict.mistake}:
            return found
    return {}


def _examine(hearing: Hearing, requests: int, step: int) -> StepVerdict:
    question = Question(
        f"The run is shown up to step {step}. Does step {step} itself make a mistake that puts "
        "the task off course? Being slow or clumsy is no mistake.",
        StepVerdict,
        show=partial(
            hearing.view.render, steps=range(step + 1), weights={step - 1: 4, step: FOCUS}
        ),
        requests=requests,
        most_tokens=_MOST_TOKENS,
    )
    return hearing.ask(question)
