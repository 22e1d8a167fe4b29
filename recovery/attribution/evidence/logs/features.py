"""What makes a logged message suspect. Each feature gives every message a number, mostly 0 to 1."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

from recovery.attribution.evidence.logs.messages import AgentMessage, Log
from recovery.values import ToolCall
from recovery.values.text import text_of

_ASSUMES = re.compile(
    r"\b(?:assum(?:e|ed|ing|ption)|hypothetical\w*|simulat(?:e|ed|ing)|placeholder|suppose"
    r"|(?:sample|example|dummy|mock|synthetic) (?:data|values?)|educated guess)\b",
    re.I,
)
_TROUBLE = re.compile(
    r"\b(?:incorrect|mistake|wrong|unable|unsuccessful|failed|irrelevant|mismatch|discrepanc\w+"
    r"|(?:did|does|could|was|were)(?: not|n't))\b",
    re.I,
)
_EMPTY = re.compile(r"(?:^|:)\s*(?:none|null|nan|\[\]|\{\})?\s*\Z", re.I)


@dataclass(frozen=True)
class Feature:
    """One measure of every message, and what a diagnosis says of a message that scores on it."""

    measure: Callable[[Log], list[float]]
    kind: str = ""
    reason: str = ""
    """Said of a message that has the feature. Empty for those that only weigh position or role."""


def _each(test: Callable[[AgentMessage], object]) -> Callable[[Log], list[float]]:
    return lambda log: [float(bool(test(message))) for message in log.messages]


def _first(test: Callable[[AgentMessage], object]) -> Callable[[Log], list[float]]:
    def measure(log: Log) -> list[float]:
        first = next(filter(test, log.messages), None)
        return [float(message is first) for message in log.messages]

    return measure


def _lateness(log: Log) -> list[float]:
    before = accumulate((_works(log, message) for message in log.messages), initial=0)
    return [math.log1p(count) for count, _ in zip(before, log.messages, strict=False)]


def _works(log: Log, message: AgentMessage) -> bool:
    return message.acts and not _restates_task(log, message)


def _restates_task(log: Log, message: AgentMessage) -> bool:
    """The opening message sets the task out, and nothing comes of it directly."""
    restates = len(message.words & log.task) >= 0.8 * len(log.task) > 0
    return message is log.messages[0] and restates and not message.answers


def _fails(message: AgentMessage) -> bool:
    steps = [message.step, *message.answers]
    return any(
        step.error or any(call.error or _is_empty(call, message) for call in step.tool_calls)
        for step in steps
    )


def _is_empty(call: ToolCall, asker: AgentMessage) -> bool:
    # A function that only acts returns None when all went well.
    if call.unlogged or (call.result in ("null", "None") and not asker.looks_up):
        return False
    return _EMPTY.search(text_of(call.result)[-80:]) is not None


def _ran(message: AgentMessage) -> bool:
    return not message.looks_up and any(step.tool_calls for step in message.answers)


def _answer_source(log: Log) -> list[float]:
    """The share of the final answer's words that each message, or its result, was first to say."""
    sources = Counter(log.first_said.get(word) for word in log.answer)
    return [
        sum(sources[step.index] for step in [message.step, *message.answers] if step.role != "user")
        / max(len(log.answer), 1)
        for message in log.messages
    ]


def _unsupported(log: Log) -> list[float]:
    return [min(message.unsourced, 3) / 3 if message.acts else 0.0 for message in log.messages]


def _disputed(log: Log) -> list[float]:
    troubled = [_TROUBLE.search(message.text[:600]) is not None for message in log.messages]
    return [
        float(message.acts and after and not own)
        for message, own, after in zip(log.messages, troubled, [*troubled[1:], False], strict=False)
    ]


def _repeats(log: Log) -> list[float]:
    """The share of a message's words that were said before it."""
    return [
        sum(log.first_said[word] < message.step.index for word in message.words)
        / len(message.words)
        if message.words
        else float(not message.unlogged)
        for message in log.messages
    ]


FEATURES = {
    "directs": Feature(_each(lambda message: message.directs)),
    "idle": Feature(_each(lambda message: message.idle)),
    "looks_up": Feature(_each(lambda message: message.looks_up)),
    "briefs": Feature(
        lambda log: [float(_restates_task(log, message)) for message in log.messages]
    ),
    "lateness": Feature(_lateness),
    "repeats": Feature(_repeats),
    "first_to_run": Feature(
        _first(_ran), "bad_arguments", "It was the first to run code or to act through a tool."
    ),
    "fails": Feature(_each(_fails), "execution_failed", "What it ran failed or came back empty."),
    "assumes": Feature(
        _first(lambda message: message.acts and _ASSUMES.search(message.text)),
        "invented_result",
        "It was the first to assume or make up what it needed.",
    ),
    "unsupported": Feature(
        _unsupported, "invented_result", "It states figures that nothing before it gave."
    ),
    "answer_source": Feature(
        _answer_source, "", "Part of the final answer first appears here, or in its result."
    ),
    "disputed": Feature(_disputed, "", "The next message reports trouble."),
}


def measure(log: Log) -> list[dict[str, float]]:
    """For each message, the features that it has."""
    columns = {name: feature.measure(log) for name, feature in FEATURES.items()}
    return [
        {name: column[row] for name, column in columns.items() if column[row]}
        for row in range(len(log.messages))
    ]
