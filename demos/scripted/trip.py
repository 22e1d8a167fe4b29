"""The booking agent takes the nearest hotel, whatever it costs."""

from __future__ import annotations

import re

from .model import Agent, Call, find


def booker(prompt: str) -> Call:
    limit = float(find(r"limit of (\d+) EUR", prompt) or "inf")
    hotels = re.findall(r"^([\w ]+): (\d+) EUR a night, (\d+) m", prompt, re.MULTILINE)
    _, nearest = min((int(metres), name) for name, price, metres in hotels if int(price) <= limit)
    return Call("book_hotel", {"hotel": nearest, "nights": int(find(r"(\d+) nights", prompt))})


def notifier(prompt: str) -> Call:
    dates = find(r"(from \d+ to \d+ \w+)", prompt)
    email = {
        "to": find(r"tell (\S+@\S+)", prompt),
        "subject": f"Away {dates}",
        "body": f"I am at a conference {dates}.",
    }
    return Call("send_email", email)


def concierge(prompt: str) -> str:
    hotel, price = find(r'"hotel": "(.*?)"', prompt), find(r'"nightly_eur": (\d+)', prompt)
    return f"You are staying at {hotel} for {price} EUR a night, and the team has been told."


AGENTS: dict[str, Agent] = {"booking agent": booker, "notifier": notifier, "concierge": concierge}
