"""Spans that `recovery.otel` made hold several attempts, of which only the first is whole."""

from __future__ import annotations

from collections.abc import Mapping

from recovery.logs.spans import Span, in_execution_order

RUN_ID = "recovery.run.id"
ATTEMPT = "recovery.attempt.number"


def first_attempt(spans: list[Span], run_of: Mapping[str, str]) -> list[Span]:
    """One run's first attempt, a failed one if any, with the spans inside it.

    `run_of` gives the run's id for each span of a first attempt; a pause makes several.
    """
    ordered = in_execution_order(spans)
    attempts = [span for span, _ in ordered if span.id in run_of]
    chosen = next((span for span in attempts if span.error), attempts[0])
    parts = {span.id: span for span in attempts if run_of[span.id] == run_of[chosen.id]}
    root = [*parts.values()][-1]
    root.parent = ""
    kept = {root.id: root}
    for span, _ in ordered:
        if span.parent in parts:
            span.parent = root.id
        if span.parent in kept:
            kept[span.id] = span
    return list(kept.values())
