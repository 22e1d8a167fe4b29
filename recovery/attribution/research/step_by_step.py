"""Reads the run as it unfolded, and stops at the first bad step (Who&When, arXiv 2505.00212).

Ours asks about several steps at a time, and shortens the past so that cost grows linearly.
"""

from collections.abc import Sequence
from functools import partial

from pydantic import BaseModel

from recovery.attribution.judge.opinion import FOCUS, Opinion, explain, find_obstacle
from recovery.attribution.judge.replies import Text, text
from recovery.attribution.judge.session import JudgeSession, Question

_MOST_TOKENS = 8000


class StepVerdict(BaseModel):
    """The judge's answer to whether one step made a mistake."""

    reason: Text = text(120)
    mistake: bool


def step_by_step(session: JudgeSession) -> Opinion:
    found = first_mistakes(session, session.candidates)
    return explain(session, found) if found else find_obstacle(session)


def first_mistakes(session: JudgeSession, steps: Sequence[int]) -> dict[int, str]:
    """The first of `steps` that the judge faults, with any others of its batch, and why."""
    width = session.judge.concurrency
    for start in range(0, len(steps), width):
        examine = partial(_examine, session, len(steps) - start + 1)
        verdicts = session.each(examine, steps[start : start + width])
        if found := {step: verdict.reason for step, verdict in verdicts if verdict.mistake}:
            return found
    return {}


def _examine(session: JudgeSession, requests: int, step: int) -> StepVerdict:
    question = Question(
        f"The run is shown up to step {step}. Does step {step} itself make a mistake that puts "
        "the task off course? Being slow or clumsy is no mistake.",
        StepVerdict,
        show=partial(
            session.trace_text.render, steps=range(step + 1), weights={step - 1: 4, step: FOCUS}
        ),
        requests=requests,
        most_tokens=_MOST_TOKENS,
    )
    return session.ask(question)
