"""The editor keeps sending the researcher after a detail that is recorded nowhere."""

from __future__ import annotations

import re

from .model import Agent, Call, find

_RESEARCH = r"\b(?:researcher|read_changes)\b"
_IN_VAIN = r"\b(?:same|repeat\w*|loop\w*)\b"


def editor(prompt: str) -> Call:
    def assign(worker: str, task: str) -> Call:
        return Call("Assignment", {"worker": worker, "task": task})

    if "Findings:\n(none yet)" in prompt:
        return assign("researcher", "List the merged changes.")
    if "Notes:\n(none yet)" not in prompt:
        return assign("nobody", "The notes are done.")
    gap = find(r"^(#\d+) .*\(team unknown\)", prompt)
    knows_asking_is_futile = any(
        re.search(_RESEARCH, line) and re.search(_IN_VAIN, line) for line in prompt.splitlines()
    )
    if gap and not knows_asking_is_futile:
        return assign("researcher", f"Find out which team made {gap}.")
    return assign("writer", "Write the notes from the findings as they stand.")


def researcher(prompt: str) -> str:
    changes = re.findall(r"^(#\d+ .*)(?:\nTeam: (.*))?", prompt, re.MULTILINE)
    return "\n".join(f"{change} (team {team or 'unknown'})" for change, team in changes)


def writer(prompt: str) -> str:
    changes = re.findall(r"^(#\d+) (.*) \(team .*\)$", prompt, re.MULTILINE)
    return "# What is new\n\n" + "".join(f"- {text} ({number})\n" for number, text in changes)


AGENTS: dict[str, Agent] = {"editor": editor, "researcher": researcher, "writer": writer}
