"""Five parallel branches, each of which answers one question of arithmetic."""

from __future__ import annotations

import operator
import random
from collections.abc import Iterator
from itertools import islice
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from benchmarks.real.shapes.task import State, Task, ask_for_number, can_answer
from demos.workflows.common import Graph
from recovery import Verdict

BRANCHES = 5


class Sheet(TypedDict, total=False):
    """Questions and answers, by the questions' ids."""

    questions: dict[str, str]
    answers: Annotated[dict[str, str], operator.or_]


class Item(TypedDict):
    """What one branch is sent."""

    id: str
    question: str


def task(number: int, screen: BaseChatModel, *, named: bool) -> Task:
    """With `named`, the check lists the ids of the wrong answers. Else it says only `False`."""
    drawn = _questions(random.Random(f"branches/{number}"))
    fair = islice((each for each in drawn if can_answer(screen, *each)), BRANCHES)
    sheet = {f"q{at}": each for at, each in enumerate(fair, 1)}

    def verify(state: State) -> Verdict:
        wrong = [id for id, (_, answer) in sheet.items() if state["answers"][id] != str(answer)]
        return Verdict(not wrong, f"Wrong answers: {', '.join(wrong)}" if wrong and named else "")

    return Task(_build, {"questions": {id: each[0] for id, each in sheet.items()}}, verify)


def _questions(dice: random.Random) -> Iterator[tuple[str, int]]:
    while True:
        one, other = dice.randint(23, 98), dice.randint(23, 98)
        yield f"What is {one} times {other}?", one * other
        terms = [dice.randint(11, 99) for _ in range(4)]
        yield f"What is the sum of {', '.join(map(str, terms))}?", sum(terms)


def _build(llm: BaseChatModel) -> Graph:
    def hand_out(state: Sheet) -> list[Send]:
        return [Send("solve", Item(id=id, question=q)) for id, q in state["questions"].items()]

    def solve(state: Item) -> Sheet:
        return {"answers": {state["id"]: ask_for_number(llm, state["question"])}}

    return StateGraph(Sheet).add_node(solve).add_conditional_edges(START, hand_out).compile()
