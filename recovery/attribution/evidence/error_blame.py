"""Who is behind an error, whether it ended the attempt or was caught."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.mentions import Term, terms_in, weight_of
from recovery.attribution.evidence.provenance import blame_origin, origin_of
from recovery.attribution.evidence.roles import plans, routes
from recovery.detect.errors import summary
from recovery.values import Error, ModelCall, Step, ToolCall
from recovery.values.text import fold, leaves, quote, text_of

_CONDITIONS = {
    "transient": "hit a passing fault",
    "rate_limit": "was rate limited",
    "quota": "found the quota exhausted",
    "auth": "was refused for its credentials",
    "refusal": "was refused by the model or its provider",
    "denied": "was stopped by one of the workflow's guards",
    "bad_request": "was rejected by the provider as malformed",
    "context_overflow": "overflowed the model's context window",
}
_UNREADABLE = re.compile(r"JSON|Pars|Validation|Syntax|Indentation|StructuredOutput|YAML|Scanner")


def blame_condition(
    step: Step, error: Error, call: ModelCall | ToolCall | None, strength: float
) -> Clue:
    """A provider's or the network's error is blamed on the step that met it."""
    assert error.condition
    tool = call.tool if isinstance(call, ToolCall) else None
    subject = f"Its call of {tool}" if tool else "Its model call" if call else "It"
    reason = f"{subject} {_CONDITIONS[error.condition]}."
    quotes = [quote(summary(error))]
    if error.condition == "context_overflow" and isinstance(call, ModelCall) and call.prompt:
        sizes = [sum(map(len, leaves(message))) for message in call.prompt]
        largest = call.prompt[sizes.index(max(sizes))]
        source = largest.get("name") or largest.get("role")
        quotes.append(f"a message from {source} holds {max(sizes):,} of {sum(sizes):,} characters")
    return Clue(step, strength, error.condition, reason, tuple(quotes), tool)


def blame_tool_error(
    view: DataFlow, step: Step, call: ToolCall, error: Error, strength: float
) -> Iterator[Clue]:
    """The step that made up the arguments, the one that asked for the call, and the call itself."""
    quotes = (quote(f"{call.tool}({call.arguments})"), quote(summary(error)))
    asker = view.asker(call)
    if asker is None and any(model.order < call.order for model in step.model_calls):
        asker = step
    arguments = fold(text_of(call.arguments, keys=False))
    named = [
        term for term in terms_in(error.message) if term.weight > 0.5 and term.within(arguments)
    ]
    terms = named[:3] or _values(call)
    origins = [origin for term in terms if (origin := origin_of(view, term))]
    upstream = [
        origin for origin in origins if origin.step is not asker and origin.step is not step
    ]
    inherited = bool(named and upstream) and all(
        isinstance(origin.call, ModelCall) for origin in upstream
    )
    for origin in upstream:
        part = (1.0 if named or not asker else 0.15) / len(origins)
        role = f"which {call.tool} {'rejected' if named else 'was given when it failed'}"
        yield from blame_origin(
            view, origin, shared(strength, part), role, kind="bad_arguments", tool=call.tool
        )
    makers = {origin.step.index: origin.step for origin in upstream}
    if len(makers) > 1 and not named:
        for planner in (step for step in view.authors(makers[min(makers)]) if plans(view, step)):
            reason = f"It planned the {len(makers)} parts that together made {call.tool} fail."
            plan = (quote(view.texts(planner).reply), quotes[1])
            yield Clue(planner, shared(strength, 0.5), "wrong_step", reason, plan, call.tool)
    if asker:
        reason = f"It asked for a call of {call.tool} that failed: {quote(error.message)}"
        part = 0.12 if inherited else 1.0 if call.arguments else 0.3
        yield Clue(asker, shared(strength, part), "bad_arguments", reason, quotes, call.tool)
    elif not upstream and call.arguments:
        for author in view.authors(step)[:1]:
            reason = f"It wrote the input of {step.node}, whose call of {call.tool} failed."
            kind = "wrong_step" if plans(view, author) else "bad_arguments"
            yield Clue(author, shared(strength, 0.2), kind, reason, quotes, call.tool)
    if asker is not step:
        reason = f"Its call of {call.tool} failed: {quote(error.message)}"
        part = 0.04 if asker or upstream else 0.15
        yield Clue(step, shared(strength, part), "execution_failed", reason, quotes, call.tool)


def blame_code_error(view: DataFlow, step: Step, error: Error, strength: float) -> Iterator[Clue]:
    """A node's own code raised: on its model's reply, or on what it read."""
    quotes = (quote(summary(error)),)
    unreadable = _UNREADABLE.search(error.type) is not None
    replied = any(call.error is None for call in step.model_calls)
    if replied:
        reason = f"Its node raised on its model's reply: {quote(summary(error))}"
        kind = "malformed_output" if unreadable else "raised"
        reply = (quote(view.texts(step).reply),)
        yield Clue(
            step, shared(strength, 1.0 if unreadable else 0.25), kind, reason, reply + quotes
        )
    authors = view.authors(step)[:4]
    share = 0.05 if replied else 0.6 if unreadable else 0.25
    for rank, author in enumerate(authors):
        reason = f"It wrote what {step.node} read before raising {quote(summary(error))}"
        kind = "wrong_step" if plans(view, author) else "malformed_output" if unreadable else ""
        part = share / len(authors) / (rank + 1) ** 0.5
        yield Clue(
            author,
            shared(strength, part),
            kind,
            reason,
            (quote(view.texts(author).reply),),
            circumstantial=True,
        )
    if error.type == "KeyError" and not replied and (skipper := _skipped_key(view, step, error)):
        reason = f"After it, {step.node} ran without {error.message}, which no step had written."
        kind = "wrong_routing" if routes(view, skipper) else "dropped_context"
        authors.append(skipper)
        yield Clue(
            skipper, shared(strength, 0.25), kind, reason, (quote(view.texts(skipper).reply),)
        )
    if not replied:
        reason = f"It raised {quote(summary(error))}"
        yield Clue(step, shared(strength, 0.03 if authors else 0.3), "raised", reason, quotes)


def _skipped_key(view: DataFlow, step: Step, error: Error) -> Step | None:
    """When `step` asked the state for a key that is not there, the last model step before it."""
    key = error.message.strip("'")
    if key not in (step.reads or ()) or not isinstance(step.input, dict) or key in step.input:
        return None
    return next((s for s in reversed(view.steps) if s.model_calls and s.index < step.index), None)


def _values(call: ToolCall) -> list[Term]:
    values = (value.strip() for value in islice(leaves(call.arguments), 8))
    lines = (value.partition("\n")[0][:120] for value in values)
    return [Term(line, 1.0) for line in lines if line and weight_of(line) > 0.0 and len(line) > 1]
