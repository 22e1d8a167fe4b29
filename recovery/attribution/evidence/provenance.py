"""Follows a value back to the step in which it first appeared."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.gaps import first_gap
from recovery.attribution.evidence.mentions import Term
from recovery.attribution.evidence.roles import plans
from recovery.attribution.evidence.trace_view import name, reply_text
from recovery.values import ModelCall, Step, ToolCall
from recovery.values.text import MAX_TEXT, fold, quote, text_of

_ENTRIES = re.compile(r"\n+|; |(?<=[)}\]]), ")


@dataclass(frozen=True)
class Origin:
    """The step and the call in which a term first appeared."""

    term: Term
    step: Step
    call: ModelCall | ToolCall | None
    """None when the node's own code made the value."""


def origin_of(view: DataFlow, term: Term) -> Origin | None:
    """Where `term` first appeared; None when the user gave it, or no step did."""
    if term.within(view.given):
        return None
    makers = (step for step in view.steps if term.within(view.texts(step).made))
    first = next(makers, None)
    if first is None:
        return None
    if first.index not in view.distance:
        # Another branch may hold the same value by chance.
        first = next((step for step in makers if step.index in view.distance), first)
    first = _innermost_maker(view, first, term)
    for call in first.calls:
        text = reply_text(call) if isinstance(call, ModelCall) else text_of(call.result)
        if term.within(fold(text)):
            return Origin(term, first, call)
    return Origin(term, first, None)


def _innermost_maker(view: DataFlow, step: Step, term: Term) -> Step:
    """A tool that runs an agent only hands on what a step inside it wrote."""
    if any(term.within(fold(reply_text(call))) for call in step.model_calls):
        return step
    makers = (each for each in view.within(step) if term.within(view.texts(each).made))
    inner = next(makers, None)
    return _innermost_maker(view, inner, term) if inner else step


def blame_origin(
    view: DataFlow,
    origin: Origin,
    strength: float,
    role: str,
    *,
    kind: str = "",
    tool: str | None = None,
) -> Iterator[Clue]:
    """Clues against whoever is behind a value. `role` says why the value matters."""
    step, call = origin.step, origin.call
    value = f"{quote(origin.term.text)!r}, {role}"
    if isinstance(call, ToolCall):
        yield from _behind_result(view, origin, call, strength, value)
        return
    if call and step.index >= first_gap(view.trace):
        reason = f"It wrote {value}. The log does not hold all that it was given."
        quotes = (quote(reply_text(call), origin.term.text),)
        yield Clue(step, shared(strength, 0.1), kind, reason, quotes, tool, circumstantial=True)
        return
    first = f"It was the first to write {value}."
    if call:
        own = "wrong_step" if plans(view, step) and kind != "wrong_routing" else kind
        quotes = (quote(reply_text(call), origin.term.text),)
        own = own or _kind(view, step, call, origin.term)
        # A common word that the failure happens to share with a reply is no mistake.
        yield Clue(step, strength, own, first, quotes, tool, circumstantial=strength < 0.5)
        # The value may follow rightly from a wrong input. This orders who is tried next.
        feeders = view.authors(step)[:3]
        for feeder in feeders:
            reason = f"It wrote the input from which {name(step)} got {value}."
            own = "wrong_step" if plans(view, feeder) else ""
            quotes = (quote(view.texts(feeder).reply),)
            yield Clue(
                feeder,
                shared(strength, 0.06 / len(feeders)),
                own,
                reason,
                quotes,
                circumstantial=True,
            )
        return
    # Code does the same with the same input, so look to the models that supplied the input.
    quotes = (quote(text_of(view.texts(step).change), origin.term.text),)
    authors = [step] if step.model_calls else view.authors(step)[:3]
    for author, part in zip(authors, (0.3, 0.15, 0.1), strict=False):
        reason = f"From its output {step.node} made {value}."
        own = "wrong_step" if plans(view, author) else kind or "wrong_value"
        yield Clue(author, shared(strength, part), own, reason, quotes, tool)
    if not step.model_calls:
        part = 0.04 if authors else 0.6
        yield Clue(step, shared(strength, part), kind or "wrong_value", first, quotes, tool)


def _behind_result(
    view: DataFlow, origin: Origin, call: ToolCall, strength: float, value: str
) -> Iterator[Clue]:
    """A tool answers what it is asked: the fault is in the question, or in what was picked."""
    step, term, result = origin.step, origin.term, text_of(call.result)
    quotes = (quote(f"{call.tool}({call.arguments})"), quote(result, term.text))
    author = view.asker(call)
    if author is None and any(model.order < call.order for model in step.model_calls):
        author = step
    if author is None and call.arguments:
        author = next(iter(view.authors(step)), None)
    readers = (s for s in view.steps if s.index >= step.index and s.model_calls and s is not author)
    reader = next((s for s in readers if term.within(view.texts(s).saw)), None)
    picked = reader is not None and _offers_a_choice(call.result, term)
    if reader and picked:
        reason = f"Among the results of {call.tool}, it went with {value}."
        yield Clue(reader, shared(strength, 0.4), "misread_result", reason, quotes[1:])
    if author:
        reason = f"With its arguments, {call.tool} returned {value}."
        kind = "wrong_step" if plans(view, author) else "bad_arguments"
        part = 0.15 if picked else 0.3
        yield Clue(author, shared(strength, part), kind, reason, quotes, call.tool)
    reason = f"Its call of {call.tool} returned {value}."
    part = 0.05 if author or picked else 0.2
    yield Clue(step, shared(strength, part), "execution_failed", reason, quotes, call.tool)


def _offers_a_choice(result: object, term: Term) -> bool:
    """Whether a result lists several entries, of which only some hold `term`."""
    if isinstance(result, dict):
        return any(_offers_a_choice(part, term) for part in result.values())
    entries = _ENTRIES.split(result[:MAX_TEXT].strip()) if isinstance(result, str) else result
    if not isinstance(entries, list):
        return False
    return {term.within(fold(text_of(entry))) for entry in entries[:200]} == {True, False}


def _kind(view: DataFlow, step: Step, call: ModelCall, term: Term) -> str:
    if view.was_obeyed(call) and not term.within(fold(call.reply)):
        return "bad_arguments"
    if call.prompt and call.prompt[-1].get("role") == "tool":
        return "misread_result"
    if any(tool.order < call.order for tool in step.tool_calls):
        return "misread_result"
    return "wrong_value" if term.within(view.texts(step).saw) else "invented_result"
