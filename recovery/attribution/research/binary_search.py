"""Halves the range that holds the cause until one step is left (Who&When, arXiv 2505.00212).

Ours keeps the steps outside the range as a summary, and names the last step ruled out second.
"""

from functools import partial
from typing import Annotated, Literal

from pydantic import BaseModel

from recovery.attribution.judge.opinion import FOCUS, Opinion, explain
from recovery.attribution.judge.replies import Text, Word, text
from recovery.attribution.judge.session import JudgeSession, Question


class Half(BaseModel):
    """The judge's choice of the half that contains the cause."""

    reason: Text = text(120)
    half: Annotated[Literal["first", "second"], Word]


def binary_search(session: JudgeSession) -> Opinion:
    return explain(session, halve(session))


def halve(session: JudgeSession) -> dict[int, str]:
    """The step that is left and the runner-up, each with a reason."""
    steps, reason = session.candidates, ""
    runner_up: list[int] = []
    while len(steps) > 1:
        first, second = steps[: len(steps) // 2], steps[len(steps) // 2 :]
        in_range = dict.fromkeys(range(steps[0], steps[-1] + 1), FOCUS)
        question = Question(
            f"The first half is steps {first[0]} to {first[-1]}, and the second half is steps "
            f"{second[0]} to {second[-1]}. Which half holds the cause?",
            Half,
            show=partial(session.trace_text.render, weights=in_range),
            requests=len(steps).bit_length() + 1,
        )
        answer = session.ask(question)
        steps, runner_up = (first, second[:1]) if answer.half == "first" else (second, first[-1:])
        reason = answer.reason
    return {steps[0]: reason} | dict.fromkeys(runner_up, "The search's runner-up.")
