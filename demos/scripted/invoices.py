"""The clerk copies the date as the invoice writes it, unless its prompt names another form."""

from __future__ import annotations

from datetime import datetime

from .model import Agent, find


def clerk(prompt: str) -> str:
    due = find(r"EUR, due (.+)\.$", prompt)
    if "YYYY-MM-DD" in prompt and " " in due:
        return datetime.strptime(f"{due} Z", "%d %B %Y %z").date().isoformat()
    return due


AGENTS: dict[str, Agent] = {"clerk": clerk}
