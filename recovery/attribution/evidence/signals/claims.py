"""A reply that claims work which no tool did."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from recovery.attribution.evidence.clue import Clue
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.roles import routes
from recovery.detect.wording import claim_of_success
from recovery.learning.words import COMMON
from recovery.values import ModelCall, Step
from recovery.values.text import name_parts, quote

_IRREGULAR = {"send": "sent", "pay": "paid", "write": "wr[io]t", "run": "ran", "buy": "bought"}


def claims(view: DataFlow) -> Iterator[Clue]:
    if view.failure.kind in ("loop", "malformed_call"):
        return
    ran = {call.tool for step in view.steps for call in step.tool_calls if not call.error}
    asked: dict[object, set[str]] = defaultdict(set)
    answers: dict[object, tuple[Step, ModelCall]] = {}
    for step in view.steps:
        lane: object = (step.parent, step.lane or step.node)
        for call in step.model_calls:
            asked[lane] |= {request.name for request in call.tool_requests}
            if call.tools and call.reply and not call.tool_requests:
                answers[lane] = (step, call)
    for lane, (step, call) in answers.items():
        unused = [tool for tool in call.tools if tool not in ran and tool not in asked[lane]]
        if clue := _unbacked(view, step, call, unused, idle=not asked[lane]):
            yield clue
    if not any(step.tool_calls for step in view.steps):
        yield from islice(_denied(view), 1)


def _denied(view: DataFlow) -> Iterator[Clue]:
    """With no tools to go by: steps that say they did what the failure says was not done."""
    denied = [term for term in view.terms if term.stance == "wanted" and term.folded.isalpha()]
    for step in view.steps if denied else ():
        reply = view.texts(step).reply[:2000]
        claim = claim_of_success(reply)
        if claim and any(term.within(claim[0].lower()) for term in denied):
            reason = "It reports work as done that the failure says was not, and no tool ran."
            yield Clue(step, 0.7, "invented_result", reason, (quote(reply, claim[0]),))


def _unbacked(
    view: DataFlow, step: Step, call: ModelCall, unused: list[str], *, idle: bool
) -> Clue | None:
    reply = call.reply[:2000]
    claim = claim_of_success(reply)
    claimed = next((tool for tool in unused if _tells_of(reply, tool)), None)
    missed = next((tool for tool in unused if _tells_of(view.failure.message, tool)), None)
    quotes = (quote(reply, claim[0] if claim else ""),)
    if claim and (tool := claimed or missed):
        reason = f"It reports the work as done, but {tool} was never called."
        return Clue(step, 0.9, "invented_result", reason, quotes, tool)
    if missed:
        reason = f"It answered without calling {missed}, whose work the failure misses."
        return Clue(step, 0.7, "stopped_early", reason, quotes, missed)
    if not (idle and unused) or routes(view, step):
        return None
    if claim:
        reason = "It reports the work as done, but called none of its tools."
        return Clue(step, 0.7, "invented_result", reason, quotes)
    return Clue(step, 0.35, "invented_result", "It answered without using its tools.", quotes)


def _tells_of(text: str, tool: str) -> bool:
    """Whether `text` names the tool, or has its verb in some form."""
    verb = next(iter(name_parts(tool)), "")
    if tool in text:
        return True
    if verb in COMMON or len(verb) < 3:
        return False
    stems = [verb.removesuffix("e"), *filter(None, [_IRREGULAR.get(verb)])]
    return re.search(rf"\b(?:{'|'.join(stems)})", text, re.I) is not None
