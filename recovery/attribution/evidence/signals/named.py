"""The failure names a node, an agent, a key of the state or a tool."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.roles import plans
from recovery.values import Step
from recovery.values.text import quote


def named(view: DataFlow) -> Iterator[Clue]:
    words = {term.folded for term in view.terms}
    if not words or view.failure.tool:
        return
    quotes = (quote(view.failure.message),)
    last: dict[str, tuple[Step, str]] = {}
    for step in view.steps:
        if step is view.failed_step and not step.model_calls:
            continue
        for key in view.texts(step).change:
            if key.lower() in words and key != "messages":
                last[f"key {key}"] = (step, f"It wrote `{key}`, which the failure names.")
        for part in {*step.path, step.node, step.agent}:
            if part.lower() in words and step.model_calls and part not in ("model", "agent"):
                last[f"node {part}"] = (step, f"The failure names {part}, where it ran.")
    for step, reason in last.values():
        author = step if step.model_calls else next(iter(view.authors(step)), step)
        kind = "wrong_step" if plans(view, author) else ""
        yield Clue(author, shared(0.45, 1 / len(last)), kind, reason, quotes, circumstantial=True)
