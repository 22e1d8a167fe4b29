"""Follows a value back to the step in which it first appeared."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.flow import Flow
from recovery.attribution.evidence.roles import plans
from recovery.attribution.evidence.scene import name, reply_text
from recovery.attribution.evidence.terms import Term
from recovery.attribution.evidence.text import fold, quote, text_of
from recovery.values import ModelCall, Step, ToolCall


@dataclass(frozen=True)
class Origin:
    term: Term
    step: Step
    call: ModelCall | ToolCall | None
    """None when the node's own code made the value."""


def origin_of(flow: Flow, term: Term) -> Origin | None:
    """Where `term` first appeared; None when the user gave it, or no step did."""
    if term.within(flow.given):
        return None
    makers = (step for step in flow.steps if term.within(flow.view(step).made))
    first = next(makers, None)
    if first is None:
        return None
    if first.index not in flow.distance:
        # Another branch may hold the same value by chance.
        first = next((step for step in makers if step.index in flow.distance), first)
    for call in first.calls:
        text = reply_text(call) if isinstance(call, ModelCall) else text_of(call.result)
        if term.within(fold(text)):
            return Origin(term, first, call)
    return Origin(term, first, None)


def blame_origin(
    flow: Flow,
    origin: Origin,
    strength: float,
    role: str,
    *,
    kind: str = "",
    tool: str | None = None,
) -> Iterator[Clue]:
    """Clues against whoever is behind a value. `role` says why the value matters."""
    step, call, value = origin.step, origin.call, origin.term.text
    view = flow.view(step)
    quotes: tuple[str, ...]
    if isinstance(call, ModelCall):
        if plans(flow, step) and kind != "wrong_routing":
            kind = "wrong_step"
        reason = f"It was the first to write {quote(value)!r}, {role}."
        kind = kind or _kind(flow, step, call, origin.term)
        yield Clue(step, strength, kind, reason, (quote(reply_text(call), value),), tool)
        # The value may follow rightly from a wrong input. This orders who is tried next.
        feeders = flow.authors(step)[:3]
        for feeder in feeders:
            reason = f"It wrote the input from which {name(step)} got {quote(value)!r}, {role}."
            kind = "wrong_step" if plans(flow, feeder) else ""
            quotes = (quote(flow.view(feeder).reply),)
            yield Clue(feeder, shared(strength, 0.06 / len(feeders)), kind, reason, quotes)
        return
    if isinstance(call, ToolCall):
        # A tool answers what it is asked, so the question is the likelier fault.
        quotes = (quote(f"{call.tool}({call.arguments})"), quote(text_of(call.result), value))
        asker = flow.asker(call) or (step if step.model_calls else None)
        authors = [asker] if asker else flow.authors(step)[:1] if call.arguments else []
        for author in authors:
            reason = f"With its arguments, {call.tool} returned {quote(value)!r}, {role}."
            kind = "wrong_step" if plans(flow, author) else "bad_arguments"
            yield Clue(author, shared(strength, 0.3), kind, reason, quotes, call.tool)
        reason = f"Its call of {call.tool} returned {quote(value)!r}, {role}."
        part = 0.05 if authors else 0.2
        yield Clue(step, shared(strength, part), "execution_failed", reason, quotes, call.tool)
        return
    # Code does the same with the same input, so look to the models that supplied the input.
    quotes = (quote(text_of(view.change), value),)
    authors = [step] if step.model_calls else flow.authors(step)[:3]
    for author, part in zip(authors, (0.3, 0.15, 0.1), strict=False):
        reason = f"From its output {step.node} made {quote(value)!r}, {role}."
        found = "wrong_step" if plans(flow, author) else kind or "wrong_value"
        yield Clue(author, shared(strength, part), found, reason, quotes, tool)
    if not step.model_calls:
        reason = f"It was the first to write {quote(value)!r}, {role}."
        part = 0.04 if authors else 0.6
        yield Clue(step, shared(strength, part), kind or "wrong_value", reason, quotes, tool)


def _kind(flow: Flow, step: Step, call: ModelCall, term: Term) -> str:
    if call.tools and not term.within(fold(call.reply)):
        return "bad_arguments"
    if call.prompt and call.prompt[-1].get("role") == "tool":
        return "misread_result"
    if any(tool.order < call.order for tool in step.tool_calls):
        return "misread_result"
    return "wrong_value" if term.within(flow.view(step).saw) else "invented_result"
