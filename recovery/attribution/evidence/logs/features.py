"""What makes a turn of a log suspect. Each feature gives every turn a number, mostly 0 to 1."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

from recovery.attribution.evidence.logs.turns import Log, Turn
from recovery.attribution.evidence.text import text_of

ASSUMES = re.compile(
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
    measure: Callable[[Log], list[float]]
    kind: str = ""
    reason: str = ""
    """Said of a turn that has the feature. Empty for those that only weigh position or role."""


def _each(test: Callable[[Turn], object]) -> Callable[[Log], list[float]]:
    return lambda log: [float(bool(test(turn))) for turn in log.turns]


def _first(test: Callable[[Turn], object]) -> Callable[[Log], list[float]]:
    def measure(log: Log) -> list[float]:
        first = next(filter(test, log.turns), None)
        return [float(turn is first) for turn in log.turns]

    return measure


def _lateness(log: Log) -> list[float]:
    before = accumulate((_works(log, turn) for turn in log.turns), initial=0)
    return [math.log1p(count) for count, _ in zip(before, log.turns, strict=False)]


def _works(log: Log, turn: Turn) -> bool:
    return turn.acts and not _briefs(log, turn)


def _briefs(log: Log, turn: Turn) -> bool:
    """The opening turn sets the task out, and nothing comes of it directly."""
    restates = len(turn.words & log.task) >= 0.8 * len(log.task) > 0
    return turn is log.turns[0] and restates and not turn.answers


def _fails(turn: Turn) -> bool:
    steps = [turn.step, *turn.answers]
    return any(
        step.error
        or any(call.error or _EMPTY.search(text_of(call.result)[-80:]) for call in step.tool_calls)
        for step in steps
    )


def _ran(turn: Turn) -> bool:
    return not turn.looks_up and any(step.tool_calls for step in turn.answers)


def _answer_source(log: Log) -> list[float]:
    """The share of the final answer's words that each turn, or its result, was first to say."""
    sources = Counter(log.first_said.get(word) for word in log.answer)
    return [
        sum(sources[step.index] for step in [turn.step, *turn.answers] if step.role != "user")
        / max(len(log.answer), 1)
        for turn in log.turns
    ]


def _unsupported(log: Log) -> list[float]:
    def count(turn: Turn) -> int:
        figures = (word for word in turn.words if word[0].isdigit() and len(word) > 1)
        return sum(log.first_said[figure] == turn.step.index for figure in figures)

    return [min(count(turn), 3) / 3 if turn.acts else 0.0 for turn in log.turns]


def _disputed(log: Log) -> list[float]:
    troubled = [_TROUBLE.search(turn.text[:600]) is not None for turn in log.turns]
    return [
        float(turn.acts and after and not own)
        for turn, own, after in zip(log.turns, troubled, [*troubled[1:], False], strict=False)
    ]


def _repeats(log: Log) -> list[float]:
    """The share of a turn's words that were said before it."""
    return [
        sum(log.first_said[word] < turn.step.index for word in turn.words) / len(turn.words)
        if turn.words
        else 1.0
        for turn in log.turns
    ]


FEATURES = {
    "directs": Feature(_each(lambda turn: turn.directs)),
    "idle": Feature(_each(lambda turn: turn.idle)),
    "looks_up": Feature(_each(lambda turn: turn.looks_up)),
    "briefs": Feature(lambda log: [float(_briefs(log, turn)) for turn in log.turns]),
    "lateness": Feature(_lateness),
    "repeats": Feature(_repeats),
    "first_to_run": Feature(
        _first(_ran), "bad_arguments", "It was the first to run code or to act through a tool."
    ),
    "fails": Feature(_each(_fails), "execution_failed", "What it ran failed or came back empty."),
    "assumes": Feature(
        _first(lambda turn: turn.acts and ASSUMES.search(turn.text)),
        "invented_result",
        "It was the first to assume or make up what it needed.",
    ),
    "unsupported": Feature(
        _unsupported, "invented_result", "It states figures that nothing before it gave."
    ),
    "answer_source": Feature(_answer_source, "", "The final answer first appears here."),
    "disputed": Feature(_disputed, "", "The next turn reports trouble."),
}


def measure(log: Log) -> list[dict[str, float]]:
    """For each turn, the features that it has."""
    columns = {name: feature.measure(log) for name, feature in FEATURES.items()}
    return [
        {name: column[row] for name, column in columns.items() if column[row]}
        for row in range(len(log.turns))
    ]
