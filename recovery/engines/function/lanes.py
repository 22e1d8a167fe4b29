"""Sorts a function's model calls into lanes, which play the part of a graph's nodes.

Guidance reaches a lane's later visits, so a lane holds only calls that do the same work: those
that continue one conversation, or that one line of code makes in a row under one system prompt.
"""

from __future__ import annotations

from collections.abc import Container, Hashable
from dataclasses import dataclass
from itertools import count

from recovery.engines.function.callers import Caller
from recovery.values import Message, Step


@dataclass
class _Lane:
    base: str
    origin: Hashable
    prompt: list[Message]
    step: Step


def origin_of(caller: Caller | None, prompt: list[Message]) -> Hashable:
    """What the calls of a lane share. None for a named agent, whose name is enough."""
    if caller is None:
        return None
    system = str(prompt[0]["content"]) if prompt and prompt[0]["role"] == "system" else None
    return caller.worker, caller.site, system


class Lanes:
    """The lanes that one execution has used. Parallel ones of one name are `name[1]` and so on."""

    def __init__(self) -> None:
        self._lanes: dict[str, _Lane] = {}

    def continued_by(self, base: str, prompt: list[Message]) -> str | None:
        """The lane whose conversation this prompt goes on with."""
        found, longest = None, 0
        for name, lane in self._lanes.items():
            length = len(lane.prompt)
            could = lane.base == base and longest <= length < len(prompt) and lane.step.model_calls
            if could and prompt[:length] == lane.prompt:
                found, longest = name, length
        return found

    def choose(self, base: str, origin: Hashable, taken: Container[str]) -> str:
        """For a call that continues no conversation. `taken` lanes wait for their kept steps."""
        for name, lane in self._lanes.items():
            step = lane.step
            is_free = step.status != "running" or (origin is not None and step.model_calls)
            if lane.base == base and lane.origin == origin and is_free and name not in taken:
                return name
        names = (f"{base}[{number}]" if number else base for number in count())
        return next(name for name in names if name not in self._lanes and name not in taken)

    def is_calling(self, name: str) -> bool:
        """Whether the lane's model has yet to reply."""
        lane = self._lanes.get(name)
        return lane is not None and lane.step.status == "running" and not lane.step.model_calls

    def enter(self, step: Step, base: str, origin: Hashable, prompt: list[Message]) -> None:
        self._lanes[step.lane] = _Lane(base, origin, prompt, step)
