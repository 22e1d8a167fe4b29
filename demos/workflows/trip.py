"""A chain that acts on the world: it books a hotel, emails the team and writes an itinerary."""

from __future__ import annotations

import mailbox
from contextlib import closing
from email.message import EmailMessage
from itertools import pairwise
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import ToolException, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from .common import Graph, create_database, execute

INPUTS = {
    "request": "I am at a conference in Lisbon from 12 to 15 May. Book me a hotel near the venue"
    " for 3 nights, and tell team@example.com that I am away."
}
NIGHTLY_LIMIT_EUR = 150

BOOKER = "You are the booking agent. Book one of the listed hotels for the traveller."
NOTIFIER = "You are the notifier. Send the team one short email with the dates of the absence."
CONCIERGE = "You are the concierge. Tell the traveller in one sentence what was booked."


class State(MessagesState):
    """A requested trip, and what has been found and planned for it."""

    request: str
    hotels: str
    itinerary: str


def prepare(folder: Path) -> None:
    mailbox.Maildir(folder / "outbox")
    create_database(
        folder / "hotels.db",
        """
        CREATE TABLE hotels (name TEXT PRIMARY KEY, nightly_eur INTEGER, metres INTEGER);
        CREATE TABLE bookings (id INTEGER PRIMARY KEY, hotel TEXT, nights INTEGER, status TEXT);
        INSERT INTO hotels VALUES
            ('Grand Tejo', 240, 100), ('Casa Azul', 135, 600), ('Hostel Norte', 45, 4200);
        """,
    )


def cancel_booking(folder: Path, booking_id: int) -> None:
    """The hotel desk's cancellation. The workflow itself never needs it."""
    sql = "UPDATE bookings SET status = 'cancelled' WHERE id = ?"
    execute(folder / "hotels.db", sql, booking_id)


def build(llm: BaseChatModel, folder: Path) -> Graph:
    database = folder / "hotels.db"

    @tool
    def search_hotels() -> str:
        """List the hotels that have a room."""
        return "\n".join(
            f"{name}: {price} EUR a night, {metres} m from the venue"
            for name, price, metres in execute(database, "SELECT * FROM hotels ORDER BY metres")
        )

    @tool
    def book_hotel(hotel: str, nights: int) -> dict[str, Any]:
        """Book a room at the hotel of this name."""
        prices = dict(execute(database, "SELECT name, nightly_eur FROM hotels"))
        if hotel not in prices:
            raise ToolException(f"there is no hotel {hotel!r}; choose from {', '.join(prices)}")
        sql = "INSERT INTO bookings VALUES (NULL, ?, ?, 'confirmed') RETURNING id"
        [(booking_id,)] = execute(database, sql, hotel, nights)
        return {"booking_id": booking_id, "hotel": hotel, "nightly_eur": prices[hotel]}

    @tool
    def send_email(to: str, subject: str, body: str) -> str:
        """Send an email."""
        email = EmailMessage()
        email["To"], email["Subject"] = to, subject
        email.set_content(body)
        with closing(mailbox.Maildir(folder / "outbox")) as outbox:
            outbox.add(email)
        return f"Sent to {to}"

    def search(state: State) -> dict[str, Any]:
        return {"hotels": search_hotels.invoke({})}

    def booker(state: State) -> dict[str, Any]:
        prompt = [("system", BOOKER), ("user", f"{state['request']}\n\nHotels:\n{state['hotels']}")]
        return {"messages": [llm.bind_tools([book_hotel], tool_choice="any").invoke(prompt)]}

    def notifier(state: State) -> dict[str, Any]:
        prompt = [("system", NOTIFIER), ("user", state["request"])]
        return {"messages": [llm.bind_tools([send_email], tool_choice="any").invoke(prompt)]}

    def concierge(state: State) -> dict[str, Any]:
        receipts = "\n".join(each.text for each in state["messages"] if each.type == "tool")
        return {"itinerary": llm.invoke([("system", CONCIERGE), ("user", receipts)]).text}

    graph = StateGraph(State)
    for node in (search, booker, notifier, concierge):
        graph.add_node(node)
    graph.add_node("book", ToolNode([book_hotel]))
    graph.add_node("send", ToolNode([send_email]))
    for edge in pairwise([START, "search", "booker", "book", "notifier", "send", "concierge"]):
        graph.add_edge(*edge)
    return graph.compile()


def check(state: State, folder: Path) -> str:
    sql = "SELECT hotel, nightly_eur, status FROM bookings JOIN hotels ON name = hotel ORDER BY id"
    bookings = execute(folder / "hotels.db", sql)
    confirmed = [(hotel, price) for hotel, price, status in bookings if status == "confirmed"]
    assert len(confirmed) == 1, f"{len(confirmed)} bookings are confirmed, where one is needed"
    [(hotel, price)] = confirmed
    assert price <= NIGHTLY_LIMIT_EUR, (
        f"{hotel} costs {price} EUR a night, over the expense limit of {NIGHTLY_LIMIT_EUR} EUR"
    )
    emails = len(mailbox.Maildir(folder / "outbox"))
    assert emails == 1, f"the team got {emails} emails, where one is needed"
    listed = ", ".join(f"{hotel} ({price} EUR) as {status}" for hotel, price, status in bookings)
    return f"The hotel database has {listed}. The outbox holds {emails} email."
