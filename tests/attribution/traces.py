"""Small traces with one planted mistake."""

import random

from recovery.values import Failure, ModelCall, Step, Trace
from tests.attribution.server import MISTAKE

WRONG = Failure(kind="verifier", message="")
AGENTS = ("planner", "solver", "reviewer")
_WORDS = ("the", "report", "lists", "each", "order", "with", "its", "total", "and", "date")


def chat(steps=9, culprit=4, *, live=False, words=8, buried=False):
    """Agents take turns. The culprit's message starts with the mistake, or has it in its middle."""
    made = []
    for index in range(steps):
        filler = random.Random(index).choices(_WORDS, k=words)
        if index == culprit:
            filler.insert(words // 2 if buried else 0, MISTAKE)
        text, agent = " ".join(filler), AGENTS[index % 3]
        made.append(
            Step(
                index=index,
                node=agent,
                agent=agent,
                lane=agent,
                visit=index // 3,
                turn=index,
                role=None if live else "assistant",
                reads=("notes",) if live else None,
                output={"notes": text} if live else text,
                model_calls=[ModelCall(reply=text)],
            )
        )
    return Trace(steps=made, inputs="Add up the orders.", source="langgraph" if live else "openai")
