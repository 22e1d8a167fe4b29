"""The step that was given what the failure says is missing, and did not pass it on."""

from __future__ import annotations

from collections.abc import Iterator

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.mentions import Term
from recovery.attribution.evidence.roles import only_decides, plans
from recovery.learning.words import COMMON
from recovery.values import Step
from recovery.values.text import MAX_TEXT, fold, name_parts, quote, text_of


def dropped(view: DataFlow) -> Iterator[Clue]:
    # A test's arguments and results are not meant to stand in the code, or in its plan.
    coded = view.program[0].index if view.program else -1
    best: dict[int, Clue] = {}
    for term in view.terms:
        if not _is_missing(view, term):
            continue
        for clue in _droppers(view, term):
            known = best.get(clue.step.index)
            if clue.step.index > coded and (known is None or known.strength < clue.strength):
                best[clue.step.index] = clue
    yield from best.values()


def _is_missing(view: DataFlow, term: Term) -> bool:
    if len(term.folded) == 1:
        return False
    if term.stance == "wanted":
        return term.weight == 1 or term.folded not in view.names
    telling = term.stance == "named" and term.weight > 0.5 and term.folded not in view.names
    return telling and not term.within(view.product)


def _droppers(view: DataFlow, term: Term) -> Iterator[Clue]:
    workers = [step for step in view.steps if _works(view, step)]
    carriers = [step for step in workers if term.within(view.texts(step).made)]
    last = carriers[-1] if carriers else None
    # Within one step, a tool may return the value and the model then leave it out.
    kept = last is not None and (not last.model_calls or term.within(view.texts(last).said))
    after = [step for step in workers if last is None or step.index >= last.index + kept]
    told = [step for step in after if _was_told(view, step, term)]
    told = [step for step in told if step.model_calls] or told
    told = [step for step in told if not _only_calls_other_tools(view, step)] or told
    if not told:
        return
    knew = {step.index for step in told}
    blind = [step for step in after[-50:] if step.index not in knew]
    fed = {source.index for step in blind for source in view.authors(step)}
    # The hand-off is where a step that had the value feeds one that never saw it.
    handoffs = [step for step in told[-50:] if step.index in fed]
    if last is not None or len(told) == 1:
        shares = [(told[0], 1.0), *((step, 0.1) for step in told[1:][-2:])]
    elif handoffs:
        shares = [(step, 1.0 / len(handoffs)) for step in handoffs]
    else:
        shares = [(told[0], 0.12), *((step, 0.15 / len(told)) for step in told[1:-1][-20:])]
        shares.append((told[-1], 0.15))
    weight = max(term.weight**2, 0.3) if term.stance == "wanted" else term.weight**3 * 0.4
    for step, share in shares:
        texts = view.texts(step)
        part = weight * share * (1.0 if step.model_calls else 0.3)
        reason = f"It was given {quote(term.text)!r}, which the failure misses, and left it out."
        quotes = (f"given: {quote(texts.shown, term.text)}", f"wrote: {quote(texts.output)}")
        yield Clue(step, shared(0.9, part), _kind(view, step, term), reason, quotes)


def _only_calls_other_tools(view: DataFlow, step: Step) -> bool:
    """Its arguments need not hold the value, unless the failure is about that call."""
    call = step.model_calls[-1] if step.model_calls else None
    if call is None or not view.was_obeyed(call):
        return False
    words = set(name_parts(view.failure.message[:MAX_TEXT])) - COMMON
    return all(words.isdisjoint(name_parts(request.name)) for request in call.tool_requests)


def _works(view: DataFlow, step: Step) -> bool:
    texts = view.texts(step)
    if step.model_calls:
        return not (only_decides(view, step) or step.model_calls[-1].unlogged)
    return not texts.encloses and bool(texts.change)


def _was_told(view: DataFlow, step: Step, term: Term) -> bool:
    texts = view.texts(step)
    if not step.model_calls:
        return not step.tool_calls and step.reads is not None and term.within(texts.saw)
    return term.within(texts.saw) or term.within(texts.results)


def _kind(view: DataFlow, step: Step, term: Term) -> str:
    if plans(view, step):
        return "wrong_step"
    prompts = (call.prompt[-1] for call in step.model_calls[-1:] if call.prompt)
    if any(last.get("role") == "tool" and term.within(fold(text_of(last))) for last in prompts):
        return "misread_result"
    return "dropped_context"
