"""A clerk reads an invoice's due date, and its payment is scheduled in a SQLite database."""

from __future__ import annotations

from datetime import date
from pathlib import Path
from typing import TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph

from .common import Graph, create_database, execute

FIRST_WEEK = (
    "Alder Paper, 120 EUR, due 3 March 2027.",
    "Birch Couriers, 48 EUR, due 2027-03-09.",
    "Cedar Cleaning, 310 EUR, due 17 April 2027.",
    "Elm Hosting, 75 EUR, due 28 May 2027.",
    "Fir Catering, 540 EUR, due 2027-04-02.",
    "Hazel Print, 92 EUR, due 11 June 2027.",
)
SECOND_WEEK = (
    "Larch Legal, 860 EUR, due 6 July 2027.",
    "Maple Repairs, 205 EUR, due 2027-07-14.",
    "Oak Furniture, 990 EUR, due 21 August 2027.",
    "Rowan Travel, 430 EUR, due 30 September 2027.",
)


class State(TypedDict, total=False):
    """One invoice on its way to the schedule."""

    invoice: str
    due: str
    scheduled: str


def prepare(folder: Path) -> None:
    create_database(folder / "payments.db", "CREATE TABLE payments (invoice TEXT, due TEXT)")


def payments(folder: Path) -> int:
    return len(execute(folder / "payments.db", "SELECT * FROM payments"))


def build(llm: BaseChatModel, folder: Path) -> Graph:
    @tool
    def schedule_payment(invoice: str, due: str) -> str:
        """Have the invoice paid on its due date."""
        execute(folder / "payments.db", "INSERT INTO payments VALUES (?, ?)", invoice, due)
        return f"to be paid on {due}"

    def clerk(state: State) -> State:
        role = "You are the clerk. Reply with the invoice's due date, and nothing else."
        return {"due": llm.invoke([("system", role), ("user", state["invoice"])]).text.strip()}

    def schedule(state: State) -> State:
        try:
            due = date.fromisoformat(state["due"])
        except ValueError:
            raise ValueError(f"the due date must be YYYY-MM-DD, got {state['due']!r}") from None
        return {
            "scheduled": schedule_payment.invoke({"invoice": state["invoice"], "due": str(due)})
        }

    return StateGraph(State).add_sequence([clerk, schedule]).add_edge(START, "clerk").compile()
