"""Four steps in a row, each of which does a sum with the result of the one before."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from typing import Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langgraph.graph import START, StateGraph

from benchmarks.real.shapes.task import Task, ask_for_number, can_answer
from demos.workflows.common import Graph
from recovery import Verdict

STEPS = 4


class Running(TypedDict):
    """The latest result."""

    value: str


def task(number: int, screen: BaseChatModel) -> Task:
    """The check says only whether the last result is right."""
    dice = random.Random(f"chain/{number}")
    value = start = dice.randint(23, 98)
    questions = []
    for _ in range(STEPS):
        drawn = _operations(dice, value)
        question, value = next(
            (each, result)
            for each, result in drawn
            if can_answer(screen, each.format(value), result)
        )
        questions.append(question)

    def build(llm: BaseChatModel) -> Graph:
        def step(question: str) -> Callable[..., Any]:
            return lambda state: {"value": ask_for_number(llm, question.format(state["value"]))}

        graph = StateGraph(Running)
        graph.add_sequence([(f"step_{at}", step(each)) for at, each in enumerate(questions, 1)])
        return graph.add_edge(START, "step_1").compile()

    return Task(build, {"value": str(start)}, lambda state: Verdict(state["value"] == str(value)))


def _operations(dice: random.Random, value: int) -> Iterator[tuple[str, int]]:
    while True:
        a, b, c = (dice.randint(11, 99) for _ in range(3))
        choices = [
            (f"What is the sum of {{}}, {a}, {b}?", value + a + b),
            (f"What is the sum of {{}}, {a}, {b}, {c}?", value + a + b + c),
            (f"What is {{}} minus {a} minus {b}?", value - a - b),
            (f"What is {{}} times {a // 4}?", value * (a // 4)),
        ]
        yield dice.choice([each for each in choices if 0 < each[1] < 5000])
