"""A step that used a tool otherwise than this run's other agents did. It needs no earlier run."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.flow import Flow
from recovery.attribution.evidence.roles import routes
from recovery.attribution.evidence.scene import ends
from recovery.attribution.evidence.sources import reminder_of_form, reminder_to_call, unsourced
from recovery.attribution.evidence.text import is_secret, quote, text_of
from recovery.learning.habits import form
from recovery.values import Step

# An id or a date. Sums and plain numbers have no form to keep to.
_CODE = re.compile(r"(?=.*\d)(?:(?=.*[A-Za-z])[\w#:./-]{4,40}|\d{1,4}([./-])\d\d?\1\d{2,4})")
_MOST_STEPS = 200


def peers(flow: Flow) -> Iterator[Clue]:
    if flow.failure.kind in ("loop", "malformed_call"):
        return
    steps = [step for step in flow.steps if step.model_calls][-_MOST_STEPS:]
    yield from _skipped_tools(flow, steps)
    yield from _odd_arguments(flow, steps)


def _skipped_tools(flow: Flow, steps: list[Step]) -> Iterator[Clue]:
    """An agent called no tool and states a figure of its own, where the others looked theirs up."""
    turns: dict[object, list[Step]] = defaultdict(list)
    for step in steps:
        turns[step.parent, step.lane or step.node].append(step)
    users: Counter[str] = Counter()
    idle: dict[str, list[Step]] = defaultdict(list)
    for own in turns.values():
        asked = {ask.name for step in own for c in step.model_calls for ask in c.tool_requests}
        users.update(asked)
        if not asked and not routes(flow, own[-1]):
            for tool in own[-1].model_calls[-1].tools:
                idle[tool].append(own[-1])
    blamed: set[int] = set()
    for tool, count in users.most_common():
        for step in idle[tool] if len(idle[tool]) <= count else ():
            if step.index in blamed or not unsourced(flow.view(step)):
                continue
            blamed.add(step.index)
            yield Clue(
                step,
                shared(0.65 if count > 1 else 0.5, 1 / len(idle[tool])),
                "invented_result",
                f"It states a figure without calling {tool}, which the other agents call.",
                (quote(flow.view(step).reply),),
                tool,
                reminder=reminder_to_call(flow.view(step), tool),
            )


def _odd_arguments(flow: Flow, steps: list[Step]) -> Iterator[Clue]:
    """All other calls give an argument in one form."""
    given: dict[tuple[str, str], list[tuple[Step, str]]] = defaultdict(list)
    for step in steps:
        for ask in (ask for call in step.model_calls for ask in call.tool_requests):
            for name, value in ask.arguments.items() if isinstance(ask.arguments, dict) else ():
                if isinstance(value, str) and _CODE.fullmatch(value) and not is_secret(name, value):
                    given[ask.name, name].append((step, value))
    for (tool, name), values in given.items():
        forms = Counter(form(value) for _, value in values)
        odd = [(step, value) for step, value in values if forms[form(value)] == 1]
        if len(forms) != 2 or len(odd) != 1:
            continue
        step, value = odd[0]
        # One that it was handed is right, or another step's mistake.
        if value in text_of(ends(step.model_calls[0].prompt)):
            continue
        reason = f"It gave {tool} {quote(value)!r} as {name}, in another form than all other calls."
        strength = 0.65 if len(values) > 3 else 0.5
        quotes, reminder = (quote(flow.view(step).reply),), reminder_of_form(tool, name)
        yield Clue(step, strength, "bad_arguments", reason, quotes, tool, reminder=reminder)
