"""A support desk on real LangGraph, with a scripted model and a world that counts what is done."""

import datetime
from collections import Counter

from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool

from recovery import effect
from tests.supervisor.kit import calls, scripted

ASK = {"messages": [{"role": "user", "content": "Refund order 7."}]}


class Desk:
    """Its agent looks an order up, refunds it, and reports the date in the wrong form."""

    def __init__(self, *, declared="irreversible"):
        self.done = Counter()
        self.refunds = []
        self.model = scripted(lambda text, messages: self._reply(text, messages))

        @tool
        def get_order(order: int) -> dict:
            """Look an order up."""
            self.done["get_order"] += 1
            return {"total": 40, "read": self.done["get_order"], "on": datetime.date(2031, 5, 12)}

        @tool
        def refund(order: int, amount: int) -> str:
            """Pay an order back."""
            self.refunds.append(amount)
            return f"refunded {amount}"

        self.tools = [get_order, effect(declared)(refund) if declared else refund]

    def _reply(self, text, messages):
        self.done["model"] += 1
        turn = max(at for at, each in enumerate(messages) if each.text.startswith(("Refund", "Hi")))
        results = [each for each in messages[turn:] if isinstance(each, ToolMessage)]
        if messages[turn].text.startswith("Hi"):
            return f"Hello, after {turn} messages."
        if not results:
            return calls("get_order", messages, order=7)
        if len(results) == 1:
            return calls("refund", messages, order=7, amount=35 if "Refund 35" in text else 40)
        date = "2031-05-12" if "ISO" in text else "May 12"
        return f"Paid back on {date}." + " Sorry." * ("apolog" in text)

    def graph(self, prompt="You refund orders.", **options):
        return create_agent(self.model, self.tools, system_prompt=prompt, **options)


def said(output):
    return output["messages"][-1].text
