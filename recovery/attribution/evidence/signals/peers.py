"""A step that used a tool otherwise than this run's other agents did. It needs no earlier run.

An agent may be right to leave an effect out. So this signal is silent about a declared effect,
gives no reason for an undeclared tool, and orders a call only of a tool declared `effect: none`.
`claims` and `unusual` do name a missing call, since to forget an effect is a common fault.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.mentions import Term
from recovery.attribution.evidence.roles import routes
from recovery.attribution.evidence.sources import (
    figures,
    only_reads,
    reminder_of_form,
    reminder_of_source,
    unsourced,
)
from recovery.attribution.evidence.text import fold, is_secret, quote, text_of
from recovery.attribution.evidence.trace_view import ends
from recovery.learning.baseline import form
from recovery.values import ModelCall, Step

# This matches ids and dates. Amounts and plain numbers have no fixed form to compare.
_CODE = re.compile(r"(?=.*\d)(?:(?=.*[A-Za-z])[\w#:./-]{4,40}|\d{1,4}([./-])\d\d?\1\d{2,4})")
_MOST_STEPS = 200
_MOST_RESULTS = 20


def peers(view: DataFlow) -> Iterator[Clue]:
    if view.failure.kind in ("loop", "malformed_call"):
        return
    steps = [step for step in view.steps if step.model_calls][-_MOST_STEPS:]
    yield from _skipped_tools(view, steps)
    yield from _odd_arguments(view, steps)


def _skipped_tools(view: DataFlow, steps: list[Step]) -> Iterator[Clue]:
    """An agent called no tool and states a figure of its own, where the others looked theirs up."""
    by_agent: dict[object, list[Step]] = defaultdict(list)
    for step in steps:
        by_agent[step.parent, step.lane or step.node].append(step)
    users: Counter[str] = Counter()
    idle: dict[str, list[Step]] = defaultdict(list)
    for own in by_agent.values():
        asked = {ask.name for step in own for c in step.model_calls for ask in c.tool_requests}
        users.update(sorted(asked))
        if not asked and not routes(view, own[-1]) and unsourced(view.texts(own[-1])):
            for tool in own[-1].model_calls[-1].tools:
                idle[tool].append(own[-1])
    clues: dict[int, Clue] = {}
    for tool, count in users.most_common():
        if 0 < len(idle[tool]) <= count:
            for clue in _went_without(view, tool, idle[tool], users=count):
                clues.setdefault(clue.step.index, clue)
    yield from clues.values()


def _went_without(view: DataFlow, tool: str, idle: list[Step], *, users: int) -> Iterator[Clue]:
    calls = [call for step in view.steps for call in step.tool_calls if call.tool == tool]
    if any(call.effect not in (None, "none") for call in calls):
        return  # The agent may have left the effect out on purpose.
    answers = [figures(fold(text_of(call.result))) for call in calls[-_MOST_RESULTS:]]
    harmless = only_reads(view, tool)
    strength = 0.35 if not harmless else 0.65 if users > 1 else 0.5
    for step in idle:
        texts = view.texts(step)
        # One that was shown all of the tool's answers may rightly work from them.
        if all(_is_shown(answer, texts.saw) for answer in answers if answer):
            continue
        yield Clue(
            step,
            shared(strength, 1 / len(idle)),
            "invented_result",
            f"It states a figure without calling {tool}, which the other agents call.",
            (quote(texts.reply),),
            tool,
            circumstantial=not harmless,
            reminder=reminder_of_source(view, texts, tool),
        )


def _is_shown(answer: list[Term], saw: str) -> bool:
    return any(figure.within(saw) for figure in answer)


def _odd_arguments(view: DataFlow, steps: list[Step]) -> Iterator[Clue]:
    """All other calls give an argument in one form."""
    given: dict[tuple[str, str], list[tuple[Step, ModelCall, str]]] = defaultdict(list)
    calls = ((step, call) for step in steps for call in step.model_calls)
    for step, call, ask in ((*pair, ask) for pair in calls for ask in pair[1].tool_requests):
        for name, value in ask.arguments.items() if isinstance(ask.arguments, dict) else ():
            if isinstance(value, str) and _CODE.fullmatch(value) and not is_secret(name, value):
                given[ask.name, name].append((step, call, value))
    for (tool, name), uses in given.items():
        forms = Counter(form(value) for *_, value in uses)
        odd = [use for use in uses if forms[form(use[-1])] == 1]
        if len(forms) != 2 or len(odd) != 1:
            continue
        step, call, value = odd[0]
        # A value that stood in its prompt is either right or another step's mistake.
        if value in text_of(ends(call.prompt)):
            continue
        reason = f"It gave {tool} {quote(value)!r} as {name}, in another form than all other calls."
        strength = 0.65 if len(uses) > 3 else 0.5
        quotes, reminder = (quote(view.texts(step).reply),), reminder_of_form(tool, name)
        yield Clue(step, strength, "bad_arguments", reason, quotes, tool, reminder=reminder)
