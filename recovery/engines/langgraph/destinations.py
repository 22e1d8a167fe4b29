"""Notes where a step sent control, against the nodes that its graph has."""

from __future__ import annotations

from typing import Any

from recovery.detect.detectors.unknown_node import note_destinations
from recovery.engines.langgraph import keys
from recovery.engines.langgraph.state import channels_of
from recovery.values import Step

_TRIGGER = "branch:to:"
"""Each node of a `StateGraph` has a channel of this name, and a write to any other is dropped."""


def check_destinations(step: Step, task: Any) -> None:
    channels = channels_of(task)
    triggers = (
        _TRIGGER + str(getattr(value, "node", "")) if channel == keys.TASKS else channel
        for channel, value in task.writes
    )
    unknown = [each for each in triggers if each.startswith(_TRIGGER) and each not in channels]
    if unknown and (nodes := [each for each in channels if each.startswith(_TRIGGER)]):
        note_destinations(step, _names(unknown), _names(nodes))


def _names(triggers: list[str]) -> list[str]:
    return [trigger.removeprefix(_TRIGGER) for trigger in triggers]
