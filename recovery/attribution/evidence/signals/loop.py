"""A loop is the fault of whoever chose to go round again, at the first time they did."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from recovery.attribution.evidence.clue import Clue
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.mentions import Term
from recovery.attribution.evidence.roles import routes
from recovery.attribution.evidence.trace_view import name
from recovery.detect.cycles import call_signature, tool_names
from recovery.values import Step
from recovery.values.text import quote

_LAST_STEPS = 60


def loop(view: DataFlow) -> Iterator[Clue]:
    repeated = _repeated_steps(view)
    model_steps = [step for step in repeated if step.model_calls]
    if not repeated:
        return
    quotes = (quote(view.failure.message),)
    lanes: dict[str, list[Step]] = defaultdict(list)
    for step in model_steps:
        lanes[step.lane or step.node].append(step)
    if not lanes:
        step = view.failed_step or repeated[0]
        reason = "It repeats the same work, and nothing ends the repetition."
        yield Clue(step, 0.6, "no_stopping_rule", reason, quotes, view.failure.tool)
        for author in view.authors(step)[:1]:
            yield Clue(author, 0.5, "", f"It wrote the input on which {step.node} loops.", quotes)
        return
    if len(lanes) == 1 and not _directs(view, model_steps[0], repeated):
        step = _first_repeat(model_steps)
        tool = view.failure.tool or next(iter(tool_names(step.calls)), None)
        reason = (
            f"It asked for {tool} again with the same arguments, though it had the result."
            if tool
            else "It gave the same reply again, and the work did not move on."
        )
        yield Clue(
            step, 0.95, "repeated_steps", reason, (*quotes, quote(view.texts(step).reply)), tool
        )
        return
    directors = [visits for visits in lanes.values() if _directs(view, visits[0], repeated)]
    ranked = sorted(directors or lanes.values(), key=lambda v: not routes(view, v[0]))
    strengths = (0.95 if len(directors) == 1 else 0.8, 0.55, 0.3)
    for visits, strength in zip(ranked, strengths, strict=False):
        step = _sent_back(view, visits, repeated)
        others = " and ".join(dict.fromkeys(name(s) for s in model_steps if name(s) != name(step)))
        reason = f"It sent the work back to {others or 'a worker'}, whose answer it already had."
        if not directors:
            reason = f"It and {others or 'another step'} keep giving each other the same replies."
        yield Clue(step, strength, "ping_pong", reason, (*quotes, quote(view.texts(step).reply)))


def is_runaway(view: DataFlow) -> bool:
    """Whether the graph ran into its own limit on steps."""
    return view.failure.error is not None and view.failure.error.type == "GraphRecursionError"


def _repeated_steps(view: DataFlow) -> list[Step]:
    steps = view.trace.steps
    if view.failure.kind == "loop":
        related = [steps[index] for index in view.failure.related if 0 <= index < len(steps)]
        return related or [s for s in steps if view.failed_step and s.node == view.failed_step.node]
    if not is_runaway(view):
        return []
    visits = Counter(step.lane or step.node for step in steps[-_LAST_STEPS:])
    return [step for step in steps if visits[step.lane or step.node] > 1]


def _directs(view: DataFlow, step: Step, repeated: list[Step]) -> bool:
    """Whether `step` says who works next: it is a router, or its reply names another member."""
    own = {*step.path, step.node, step.agent}
    ran = {call.tool for each in repeated for call in each.tool_calls}
    asked = {request.name for call in step.model_calls for request in call.tool_requests}
    members = {part for each in repeated for part in (each.node, each.agent)} - own - {""}
    if asked and asked <= ran and not routes(view, step):
        # An agent used as a tool is a worker too.
        return any(
            t.model_calls and name(t) != name(step) and t.parent is not None for t in repeated
        )
    said = view.texts(step).said
    return bool(members) and (routes(view, step) or any(Term(m, 1).within(said) for m in members))


def _first_repeat(visits: list[Step]) -> Step:
    seen: set[tuple[Hashable, ...]] = set()
    for step in visits:
        signature = tuple(map(call_signature, step.model_calls))
        if signature in seen:
            return step
        seen.add(signature)
    return visits[min(1, len(visits) - 1)]


def _sent_back(view: DataFlow, visits: list[Step], repeated: list[Step]) -> Step:
    """The director's visit that led to the first repeat, which may be worded as no earlier one."""
    repeat = _first_repeat(visits)
    if (
        view.failure.kind == "loop"
        and view.failed_step
        and view.failed_step.index > repeated[0].index
    ):
        led = [step for step in visits if step.index <= view.failed_step.index]
        if led and led[-1].index > repeated[0].index:
            return led[-1]
    return repeat
