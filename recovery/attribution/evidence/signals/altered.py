"""A value that a step was given and passed on changed. It needs no message from the failure."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.mentions import Term
from recovery.attribution.evidence.roles import plans
from recovery.masking import mask
from recovery.values import Step
from recovery.values.text import fold, quote, text_of

_VALUE = re.compile(r"(?<![\w.])[a-z]{0,12}[-_#]?\d(?:[\w]|[-./:](?=\d))*")
_CURRENCY = re.compile(r"(?<![a-z])(?:usd|eur|gbp)(?=\d)|(?<=\d)(?:usd|eur|gbp)\b")
_DIGITS = re.compile(r"\d")
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_MOST_STEPS = 100
_MOST_VALUES = 60
_FEW_VALUES = 3


def altered(view: DataFlow) -> Iterator[Clue]:
    if view.failure.kind in ("loop", "malformed_call"):
        return
    model_steps = [
        step
        for step in view.steps
        if step.model_calls and not any(call.unlogged for call in step.calls)
    ][-_MOST_STEPS:]
    found = [clue for step in model_steps if (clue := _misread(view, step) or _changed(view, step))]
    # Where many steps turn values into others, that is their job.
    for clue in found:
        yield replace(clue, strength=shared(clue.strength, 1 / len(found) ** 2))


def _values(folded: str) -> list[str]:
    values = (Term(value, 1).folded for value in _VALUE.findall(_CURRENCY.sub(" ", folded[-4000:])))
    return list(dict.fromkeys(value for value in values if len(value) > 1))[-_MOST_VALUES:]


def _misread(view: DataFlow, step: Step) -> Clue | None:
    """A tool gave figures, and the reply has none of them but others from nowhere."""
    call, texts = step.model_calls[-1], view.texts(step)
    if not call.prompt or call.prompt[-1].get("role") != "tool" or call.tool_requests:
        return None
    result = text_of(call.prompt[-1])
    given, stated = _values(fold(result)), _values(fold(call.reply))
    new = [value for value in stated if not Term(value, 1).within(texts.saw)]
    asked = fold(text_of(call.prompt[-2:-1]))
    answers = [value for value in given if not Term(value, 1).within(asked)]
    if not answers or not new or set(answers) & set(stated):
        return None
    reason = f"It states {new[0]}, and nothing of what its tool returned."
    quotes = (f"tool: {quote(result)}", f"wrote: {quote(call.reply, new[0])}")
    # The hint quotes only figures, because the model obeys it and a tool's words are untrusted.
    shown = fold(mask(result))
    figures = [each for each in answers if _NUMBER.fullmatch(each) and Term(each, 1).within(shown)]
    listed = f": {', '.join(figures)}" if 0 < len(figures) <= _FEW_VALUES else ""
    hint = f"Keep to what your tool returned{listed}."
    return Clue(step, 0.55, "misread_result", reason, quotes, hint=hint)


def _changed(view: DataFlow, step: Step) -> Clue | None:
    texts = view.texts(step)
    stated, given = _values(texts.said), _values(texts.saw)
    lost = [value for value in given if value not in stated]
    for new in (value for value in stated if not Term(value, 1).within(texts.saw)):
        for old in lost:
            if _resembles(old, new) or _same_position(old, texts.saw, new, texts.said):
                shown = mask(texts.shown)
                if old not in fold(shown):
                    return None  # It is a secret, which masking would not know in a reason.
                spelt = re.search(re.escape(old), shown, re.IGNORECASE)
                reason = f"It was given {old} and wrote {new} in its place."
                quotes = (f"given: {quote(texts.shown, old)}", f"wrote: {quote(texts.reply, new)}")
                hint = f"Keep {spelt[0] if spelt else old} as you were given it."
                return Clue(step, 0.45, _kind(view, step), reason, quotes, hint=hint)
    return None


def _resembles(old: str, new: str) -> bool:
    """A date or an id with a digit or two wrong. Plain numbers are too often computed."""
    if _NUMBER.fullmatch(new) or _DIGITS.sub("0", old) != _DIGITS.sub("0", new) or len(new) < 5:
        return False
    return sum(a != b for a, b in zip(old, new, strict=True)) <= 2


def _same_position(old: str, before: str, new: str, after: str) -> bool:
    """Whether the old and the new value follow the same words in their texts."""
    lead = after[: after.find(new)][-20:].rpartition("\n")[2]
    return len(lead.strip()) >= 5 and f"{lead}{old}" in before


def _kind(view: DataFlow, step: Step) -> str:
    if plans(view, step):
        return "misread_task"
    call = step.model_calls[-1]
    return "bad_arguments" if view.was_obeyed(call) else "ignored_agent"
