"""A reply that is wrong on its face: empty, cut off, malformed, a refusal or an error's text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.making_up import making_up
from recovery.attribution.evidence.roles import reviews
from recovery.detect.detectors.malformed_call import request_problem
from recovery.detect.detectors.repetition import repeated_passage
from recovery.detect.wording import giving_up, is_error_text
from recovery.values import Step
from recovery.values.text import quote


def replies(view: DataFlow) -> Iterator[Clue]:
    if view.failure.kind in ("loop", "malformed_call"):
        return
    last = {step.lane or step.node: step for step in view.steps}
    asks = (step for step in view.steps if any(call.tool_requests for call in step.model_calls))
    last_to_ask = {step.lane or step.node: step for step in asks}
    # Later steps echo the first one's trouble, so each clue weakens the next.
    part = 1.0
    for step in view.steps:
        clue, lane = _fault(view, step), step.lane or step.node
        if clue is None or (clue.kind == "malformed_call" and last_to_ask[lane] is not step):
            continue
        # A node that ran again may have made up for it.
        final = last[lane] is step
        yield replace(clue, strength=shared(clue.strength, part if final else part * 0.3))
        part *= 0.3 if final else 0.5


def _fault(view: DataFlow, step: Step) -> Clue | None:
    texts = view.texts(step)
    quotes = (quote(texts.output),)
    if not step.model_calls:
        relays = step.tool_calls or texts.encloses or "messages" in texts.change
        if is_error_text(texts.output) and not relays:
            return Clue(step, 0.4, "raised", "It passed on an error as its result.", quotes)
        return None
    call = step.model_calls[-1]
    if call.error:
        return None
    for request in call.tool_requests:
        if problem := request_problem(call, request):
            reason = f"Its call of {request.name} is malformed: {quote(problem)}"
            return Clue(step, 0.85, "malformed_call", reason, quotes, request.name or None)
    # A reviewer's reply that is cut off does no harm to the work that it reviews.
    only_comments = reviews(view, step) and view.failed_step is None
    if repeated_passage(call) and not only_comments:
        reason, hint = "Its reply repeats itself over and over.", "Do not repeat yourself."
        return Clue(step, 0.7, "no_stopping_rule", reason, quotes, hint=hint)
    if call.cut_off and not only_comments:
        reason = "Its reply was cut off at the token limit."
        hint = "Be brief: a long reply is cut off."
        return Clue(step, 0.7, "stopped_early", reason, quotes, hint=hint)
    if call.ending in ("filtered", "refused"):
        return Clue(step, 0.7, "stopped_early", f"Its reply was {call.ending}.", quotes)
    if not (texts.reply or call.unlogged):
        return Clue(step, 0.7, "stopped_early", "Its model's reply was empty.")
    reply = call.reply[:2000]
    if is_error_text(reply) and not reviews(view, step):
        return Clue(step, 0.5, "model_error", "Its reply is the text of an error.", quotes)
    if said := giving_up(reply):
        return Clue(step, 0.4, "stopped_early", "It gave up on its task.", (quote(reply, said[0]),))
    if (said := making_up(reply)) and said[0].lower() not in texts.saw:
        reason = "It says that it assumed or made up what it needed."
        return Clue(step, 0.4, "invented_result", reason, (quote(reply, said[0]),))
    return None
