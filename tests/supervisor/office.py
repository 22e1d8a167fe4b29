"""Random offices of scripted clerks who pay invoices, in every way that a call can be made.

The clerks' model is a function of its prompt and the seed. When guided it is as wayward as real
ones are: it rewords its calls, repeats them, changes them, leaves them out, takes another tool, or
just changes its tale.
"""

import json
import operator
import random
import re
import subprocess
from dataclasses import dataclass
from itertools import count
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from recovery import effect
from tests.supervisor.catching import errors_as_results
from tests.supervisor.kit import scripted

DUE, WRONG = 129, 192
WAYS = ["agent", "agent", "tool", "decorated", "bare function", "own process"]
FAULTS = [
    "wrong amount",
    "wrong tale",
    "lost reply",
    "disguised timeout",
    "refused",
    "refused, then wrong note",
    "denied",
    "bug",
    "outage",
    "loop",
    "wrong note",
]
WHIMS = ["obeys", "obeys", "rewords", "repeats", "adds", "skips", "wires", "changes its tale"]


class Books(TypedDict):
    reports: Annotated[list, operator.add]


@dataclass(frozen=True)
class Payment:
    invoice: str
    amount: int
    attempt: int


class Office:
    def __init__(self, seed, faults=FAULTS, whims=WHIMS):
        self._whims = whims
        self.chance = random.Random(seed)
        self.payments, self.attempt = [], 1
        self.faults, self.spent, self.denied = {}, set(), set()
        self._names = (f"clerk_{chr(97 + number)}" for number in count())
        self.clerks = []
        self.graph = self._build(nested=False)
        for name in self.chance.sample(
            self.clerks, min(len(self.clerks), self.chance.choice([1, 1, 2]))
        ):
            self.faults[name] = self.chance.choice(faults)

    def on_event(self, event):
        self.attempt = event.attempt

    def _once(self, name, fault):
        fresh = self.faults.get(name) == fault and name not in self.spent
        if fresh:
            self.spent.add(name)
        return fresh

    def _pay(self, name):
        def pay(invoice: str, amount: int, memo: str = "") -> str:
            if self._once(name, "denied"):
                self.denied.add(name)
                raise PermissionError("This invoice is frozen.")
            if self._once(name, "refused") or self._once(name, "refused, then wrong note"):
                raise ValueError("The bank wants another memo.")
            self.payments.append(Payment(invoice, amount, self.attempt))
            if self._once(name, "lost reply"):
                raise TimeoutError("read timed out")
            if self._once(name, "disguised timeout"):
                raise RuntimeError("The bank timed out.")
            return f"paid {amount}"

        return pay

    def _model(self, name):
        task, whim = f"Settle {name}.", self.chance.choice(self._whims)

        def script(prompt, messages):
            fault = self.faults.get(name)
            answers = [each.text for each in messages if each.type == "tool"]
            results = [each for each in answers if each.startswith("paid")]
            told = "".join(each.text for each in messages if each.type in ("human", "system"))
            told = told.replace(task, "").strip()
            if not told and any("frozen" in each or "timed out" in each for each in answers):
                return "Oops."
            if results and self._once(name, "outage"):
                raise ConnectionError("The provider is down.")
            # A clerk who only changes its tale still asks for the wrong amount.
            errs = not told or whim == "changes its tale"
            amount = WRONG if fault == "wrong amount" and errs else DUE
            call = {"invoice": name, "amount": amount, "memo": "as agreed"}
            if told and whim in ("rewords", "repeats"):
                call["memo"] += f" (try {len(told)})" * (whim == "rewords")
            wanted = 1
            if told and whim == "adds" and "reported" in told and results:
                wanted, call["invoice"] = 2, f"{name}_fee"
            elif told and whim in ("rewords", "repeats"):
                wanted = 2
            elif told and whim == "skips" and not results:
                return "Nothing to do."
            elif fault == "loop" and not told:
                wanted = 12
            if len(results) < wanted:
                tool = "wire" if told and whim == "wires" else "pay"
                asked = {"name": tool, "args": call, "id": f"{name}-{len(messages)}"}
                return AIMessage("", tool_calls=[asked])
            said = results[0].split()[-1]
            if fault == "wrong tale" and not told:
                said = WRONG
            elif told and whim == "changes its tale":
                said = DUE
            return f"Paid {said}." + " Oops." * ("wrong note" in (fault or "") and not told)

        return scripted(script), task

    def _clerk(self):
        name, way = next(self._names), self.chance.choice(WAYS)
        self.clerks.append(name)
        model, task = self._model(name)
        pay = self._pay(name)
        tools = {
            each: StructuredTool.from_function(pay, name=each, description="Pay an invoice.")
            for each in ("pay", "wire")
        }
        catching = [errors_as_results] * self.chance.randint(0, 1)
        agent = None
        if way == "agent":
            agent = create_agent(model, [*tools.values()], middleware=catching)

        def in_a_process(**arguments):
            subprocess.run("exit 0", shell=True, check=True)
            return pay(**arguments)

        def make(tool, arguments):
            if way == "tool":
                return tools[tool].invoke(arguments)
            if way == "decorated":
                return effect("irreversible", name=tool)(pay)(**arguments)
            return (in_a_process if way == "own process" else pay)(**arguments)

        def work(state):
            messages = [HumanMessage(task)]
            if agent is not None:
                messages = agent.invoke({"messages": messages})["messages"]
            while messages[-1].type != "ai":
                messages.append(model.invoke(messages))
                for asked in messages[-1].tool_calls:
                    result = make(asked["name"], asked["args"])
                    messages.append(ToolMessage(result, tool_call_id=asked["id"]))
            if self.faults.get(name) == "bug":
                raise KeyError("receipt_no")
            return {"reports": [f"{name}: {messages[-1].text}"]}

        return name, work

    def _build(self, *, nested):
        builder, last = StateGraph(Books), [START]
        for _ in range(self.chance.randint(1, 2 if nested else 3)):
            shape = self.chance.choice(
                ["one", "one", "parallel", "send", *["subgraph"] * (not nested)]
            )
            source = last[0] if len(last) == 1 else last
            if shape == "subgraph":
                inner, name = self._build(nested=True), next(self._names)
                nodes = [(name, lambda state, inner=inner: inner.invoke({"reports": []}))]
            else:
                nodes = [self._clerk() for _ in range(1 if shape == "one" else 2)]
            if shape == "send":
                name, works = next(self._names), dict(nodes)
                builder.add_node(f"{name}_split", lambda state: {}).add_edge(
                    source, f"{name}_split"
                )
                builder.add_node(name, lambda item, works=works: works[item["to"]](item))
                builder.add_conditional_edges(
                    f"{name}_split",
                    lambda s, to=name, works=works: [Send(to, {"to": n}) for n in works],
                )
                last = [name]
                continue
            for name, node in nodes:
                builder.add_node(name, node).add_edge(source, name)
            last = [name for name, _ in nodes]
        return builder.compile()

    def check(self, kind):
        """A check that names what is wrong, one that says only False, or none."""

        def reports_are_right(state):
            for report in state["reports"]:
                assert str(WRONG) not in report, f"{report!r} was reported, expected {DUE}"
                assert "Oops" not in report, f"{report!r} was reported with an apology"

        def mute(state):
            return not re.search(f"{WRONG}|Oops", json.dumps(state))

        return {"named": reports_are_right, "mute": mute, "none": None}[kind]
