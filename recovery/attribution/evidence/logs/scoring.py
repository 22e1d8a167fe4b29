"""Converts features into a probability for each message, and a reason."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from recovery.attribution.evidence.clue import Clue
from recovery.attribution.evidence.logs.features import FEATURES, measure
from recovery.attribution.evidence.logs.messages import AgentMessage, read
from recovery.attribution.evidence.making_up import making_up
from recovery.values import Trace
from recovery.values.text import quote, text_of

Weights = Mapping[str, float]

WEIGHTS_FILE = Path(__file__).with_name("weights.json")


@cache
def shipped_weights() -> Weights:
    weights: Weights = json.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))
    return weights


def probabilities(rows: Sequence[Mapping[str, float]], weights: Weights) -> list[float]:
    scores = [sum(weights[name] * value for name, value in row.items()) for row in rows]
    top = max(scores, default=0.0)
    powers = [math.exp(score - top) for score in scores]
    total = sum(powers)
    return [power / total for power in powers]


def likely_messages(trace: Trace, weights: Weights | None) -> list[tuple[float, Clue]]:
    """Each message's probability of being the cause, and what is to be said of it."""
    weights = weights or shipped_weights()
    log = read(trace)
    rows = measure(log)
    return [
        (probability, _describe(message, row, weights))
        for message, row, probability in zip(
            log.messages, rows, probabilities(rows, weights), strict=True
        )
    ]


def _describe(message: AgentMessage, row: Mapping[str, float], weights: Weights) -> Clue:
    # Any talk of assumptions raises the odds, but only an admission can be given as the reason.
    assumed = making_up(message.text) if "assumes" in row else None
    shown = [name for name in row if name != "assumes" or assumed]
    telling = [name for name in shown if FEATURES[name].reason and row[name] >= 0.3]
    telling.sort(key=lambda name: -weights[name] * row[name])
    plain = (
        "It does the work that later messages build on."
        if message.acts
        else "It led to the outcome."
    )
    if message.unlogged:
        plain = "It took part, and the log does not hold what it said."
    reason = " ".join(FEATURES[name].reason for name in telling[:2]) or plain
    kind = next((FEATURES[name].kind for name in telling if FEATURES[name].kind), "")
    quotes = [quote(message.text, assumed[0] if assumed else "")]
    calls = [call for step in [message.step, *message.answers] for call in step.tool_calls]
    tool = None
    if calls and kind in ("execution_failed", "bad_arguments"):
        call = next((call for call in calls if call.error), calls[0])
        quotes.append(quote(call.error.message if call.error else text_of(call.result)))
        tool = call.tool
    return Clue(message.step, 0.0, kind, reason, tuple(quotes), tool)
