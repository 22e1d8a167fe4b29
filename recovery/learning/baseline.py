"""What steps do, reduced to traits that can be compared across runs."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from recovery.values import Step, Trace
from recovery.values.plain import digest

StepId = tuple[str, int]
"""Names a step across attempts and runs."""

_MOST_TEXT = 4000
_LATEST_MESSAGES = 8
_WORD = re.compile(r"[^\W\d_]{3,}")
# What has a digit, or a capital in mid-sentence. Two samples of one answer share these.
_VALUE = re.compile(r"\b[\w-]*\d[\w-]*|(?<=[a-z:] )[A-Z]\w+|(?<=: \")[A-Z]\w+(?=\")")


@dataclass(frozen=True)
class Traits:
    """What one step did. Text is hashed, so that nothing of one run can be quoted in another."""

    tools: frozenset[str]
    """Those that it asked for or called."""
    keys: frozenset[str]
    """Those of the state that it wrote."""
    forms: frozenset[tuple[str, str, int]]
    """Each tool, argument, and the `form` of its value."""
    words: frozenset[int]
    prompt: str
    answer: str
    """Its `substance`."""


def place(step: Step) -> StepId:
    """The step's lane and visit, which identify it across attempts and runs."""
    return step.lane or step.node, step.visit


def baseline(traces: Iterable[Trace]) -> dict[StepId, list[Traits]]:
    """For each step with a model call, its traits in each of these traces where it ended well."""
    found = defaultdict(list)
    for trace in traces:
        for step in trace.steps:
            if step.model_calls and step.status == "ok":
                found[place(step)].append(traits(step))
    return dict(found)


def look_ups(traces: Iterable[Trace]) -> frozenset[str]:
    """The tools that were called, and are declared to change nothing."""
    calls = (call for trace in traces for step in trace.steps for call in step.tool_calls)
    return frozenset(call.tool for call in calls if call.effect == "none")


def traits(step: Step) -> Traits:
    asked = requests(step)
    return Traits(
        tools=frozenset(tool for tool, _ in asked),
        keys=frozenset(step.output if isinstance(step.output, dict) else ()),
        forms=frozenset(
            (tool, name, form(value))
            for tool, arguments in asked
            if isinstance(arguments, dict)
            for name, value in arguments.items()
        ),
        words=frozenset(map(hash, words(step.model_calls[-1].reply))),
        prompt=digest(_values(_prompt(step)) or _prompt(step)),
        answer=substance(step),
    )


def requests(step: Step) -> list[tuple[str, Any]]:
    asked = [(ask.name, ask.arguments) for call in step.model_calls for ask in call.tool_requests]
    return asked or [(call.tool, call.arguments) for call in step.tool_calls]


def words(text: str) -> list[str]:
    return _WORD.findall(text[:_MOST_TEXT].lower())


def form(value: Any) -> int:
    """The pattern of a code or a date, such as `AAA-0`; of anything else, only its type."""
    if isinstance(value, str) and re.fullmatch(r"(?=\D*\d)\S{1,40}", value):
        return hash(re.sub(r"\d+", "0", re.sub(r"[^\W\d]", "A", value)))
    return hash("number" if type(value) in (int, float) else type(value).__name__)


def substance(step: Step) -> str:
    """A fingerprint of what a step's model said, which outlasts a change of wording."""
    said = "\n".join(call.reply[:_MOST_TEXT] for call in step.model_calls)
    return digest([_values(said) or said, requests(step)])


def _values(text: str) -> list[str]:
    return sorted(set(_VALUE.findall(text)))


def _prompt(step: Step) -> str:
    prompt = step.model_calls[0].prompt
    shown = [*prompt[:2], *prompt[2:][-_LATEST_MESSAGES:]]
    contents = (message.get("content") for message in shown)
    texts = (each if isinstance(each, str) else json.dumps(each) for each in contents)
    return "\n".join(text[-_MOST_TEXT:] for text in texts)
