"""Two tool-calling agents in turn, each with one look-up, answer a customer's question."""

from __future__ import annotations

import random
import re
from typing import Any, TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph

from benchmarks.real.shapes.task import State, Task
from demos.workflows.common import Graph
from recovery import Verdict

_ITEMS = ("kettle", "ladder", "printer", "tent", "mirror", "drill", "helmet", "rug", "lamp")
_CARRIERS = ("DHL", "UPS", "FedEx", "GLS", "DPD")
_TOWNS = ("Leeds", "Porto", "Graz", "Lyon", "Turin", "Ghent", "Malmo", "Brno", "Cork", "Split")
_LIMIT = {"recursion_limit": 25}
"""Some agents guess at a town for ever, and the bare graph would let them."""


class Enquiry(TypedDict, total=False):
    """The customer's order, and what each agent said."""

    order: str
    note: str
    answer: str


def task(number: int) -> Task:
    """The check names the fact that the answer lacks, and in every other task its value too."""
    dice = random.Random(f"agents/{number}")
    order, item, depot = f"A{dice.randint(100, 999)}", dice.choice(_ITEMS), dice.choice(_TOWNS)
    gate, carrier = str(dice.randint(11, 98)), dice.choice(_CARRIERS)
    facts = {"carrier": carrier, "town": depot, "gate": gate}

    @tool
    def get_order(order_id: str) -> str:
        """Look up an order."""
        found = f"{item}, carrier {carrier}, {depot} depot"
        return found if order_id == order else "no such order"

    @tool
    def get_depot(town: str) -> str:
        """Look up a depot."""
        return f"pickup gate: {gate}" if town.lower().startswith(depot.lower()) else "no such depot"

    def build(llm: BaseChatModel) -> Graph:
        clerk = create_agent(llm, [get_order], system_prompt="Be brief.", name="clerk")
        desk = create_agent(llm, [get_depot], system_prompt="Be brief.", name="desk")

        def say(agent: Any, question: str) -> str:
            said = agent.invoke({"messages": [("user", question)]}, _LIMIT)
            return str(said["messages"][-1].text)

        def orders(state: Enquiry) -> Enquiry:
            return {"note": say(clerk, f"Where is my order {state['order']}?")}

        def depots(state: Enquiry) -> Enquiry:
            question = "Find the gate, then tell me what is there, by whom, and the gate."
            return {"answer": say(desk, f"{state['note']}\n{question}")}

        graph = StateGraph(Enquiry).add_sequence([orders, depots])
        return graph.add_edge(START, "orders").compile()

    def verify(state: State) -> Verdict:
        lacking = [
            f"the {name}" + (f" {value}" if number % 2 else "")
            for name, value in facts.items()
            if not re.search(rf"\b{value}", state["answer"], re.I)
        ]
        return Verdict(not lacking, f"The answer lacks {' and '.join(lacking)}." if lacking else "")

    def is_right(state: State) -> bool:
        """It is an answer, with no other gate or carrier, and no tool call in it."""
        stated = re.findall(rf"\b(?:\d+|{'|'.join(_CARRIERS)}|get_depot)\b", state["answer"])
        return set(stated) <= {gate, carrier}

    return Task(build, {"order": order}, verify, is_right)
