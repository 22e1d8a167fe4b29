"""Seeded teams of scripted agents, one of which makes a mistake that only guidance mends.

They stand for a strong model at temperature 0: the same prompt always gets the same reply.
"""

import operator
import random
from dataclasses import dataclass
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph

from tests.search.models import Replying

BRIEF = "You are one of a team that prepares an order. Do your own part, and pass on the rest. " * 6


class Notes(TypedDict):
    notes: Annotated[dict, operator.or_]


@dataclass
class Team:
    graph: object
    model: object
    verify: object


def team(seed, *, wordless=False, note=lambda: ""):
    """Stages of one to three agents. Each adds its own code to those that it was given."""
    dice = random.Random(seed)
    widths = [dice.choice([1, 1, 2, 3]) for _ in range(dice.randint(4, 7))]
    stages = [[f"{'abcdefg'[at]}{'xyz'[n]}_agent" for n in range(w)] for at, w in enumerate(widths)]
    names = [name for stage in stages for name in stage]
    numbers = dice.sample(range(1000, 9999), len(names) + 1)
    codes = {name: f"K-{number}" for name, number in zip(names, numbers, strict=False)}
    culprit, invented = dice.choice(names), f"K-{numbers[-1]}"
    mistake = dice.choice(["invents", "drops", "raises"])
    tries_needed = dice.choice([1, 1, 1, 2])
    guided = set()

    def script(prompt):
        name, given = prompt.splitlines()[:2]
        own = codes[name]
        if name == culprit:
            if "earlier attempt" in prompt:
                guided.add(prompt)
            if len(guided) < tries_needed or "earlier attempt" not in prompt:
                own = "" if mistake == "drops" else invented
        return " ".join([*given.split(), own]).strip()

    model = Replying(script=script)

    def agent(name, sources):
        def node(state):
            given = dict.fromkeys(code for each in sources for code in state["notes"][each].split())
            prompt = f"{name}\n{' '.join(given)}\nYour code: {codes[name]}\n{BRIEF}{note()}"
            return {"notes": {name: model.invoke(prompt).text}}

        return node

    def stated(state):
        return " ".join(state["notes"][name] for name in stages[-1])

    def file(state):
        if mistake == "raises" and invented in stated(state) and not wordless:
            raise ValueError(f"unknown code {invented}")

    builder = StateGraph(Notes)
    for before, stage in zip([[], *stages], stages, strict=False):
        for name in stage:
            builder.add_node(name, agent(name, before)).add_edge(before or START, name)
    builder.add_node(file).add_edge(stages[-1], "file")

    def verify(state):
        if wordless:
            return codes[culprit] in stated(state)
        assert invented not in stated(state), f"the order holds the unknown code {invented}"
        assert codes[culprit] in stated(state), f"the order lacks {codes[culprit]}"
        return True

    return Team(builder.compile(), model, verify)
