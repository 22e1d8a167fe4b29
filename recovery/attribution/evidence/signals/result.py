"""A result that is a figure, followed back from the check that rejected it. It needs no message.

Only the figure that reached the check is known to be wrong. Steps that passed it on are not at
fault, and an earlier step's other figure has not been tested.

The earlier figure must come from a tool, follow an `=`, or have the same label as the step's own. A
solver may thus be led to repeat a plan's figure in place of calculating it, and a step whose job is
to change the figure loses a repair. The signal is silent if the last reply holds over three
figures, if over two hand-offs change the figure, or if the failure's message names something and
not the figure. It is weaker where other agents worked beside the hand-offs.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.mentions import Term
from recovery.attribution.evidence.roles import only_decides, plans
from recovery.attribution.evidence.text import fold, quote, text_of
from recovery.attribution.evidence.trace_view import name
from recovery.learning.fields import read_fields
from recovery.values import Step, ToolCall, Trace

_FIGURE = re.compile(
    r"(?P<equals>= ?)?(?<![\w.:-])(?<!\d,)(?P<minus>-)?[$€£¥]?(?P<number>\d+(?:\.\d+)?)"
    # Not part of an id, a date, a time or a version, nor a figure whose unit gives its size.
    r"(?!\w|[-:.,]\d| ?(?:%|percent|thousand|[mb]illion))"
)
_MOST_TEXT = 4000
_MOST_STEPS = 30
_FEW_FIGURES = 3
_FEW_CHANGES = 2
_STRONG = 0.85


def result(view: DataFlow) -> Iterator[Clue]:
    if view.failure.kind != "verifier" or view.program:
        return
    chain = _chain(view)
    if len(chain) < 2 or (rejected := _final_figure(chain[0])) is None:
        return
    if view.terms and all(term.folded != rejected for term in view.terms):
        return  # The message objects to something, and not to the figure.
    figures = _Figures(view)
    known_wrong = {rejected, *(_rejected_in(attempt.trace) for attempt in view.context.earlier)}
    wanted = {term.folded for term in view.terms if term.stance == "wanted" and term.is_number}
    hand_offs = list(pairwise(chain))
    changes = sum(figures.sets_aside(step, giver) for step, giver in hand_offs)
    if changes > _FEW_CHANGES:
        return  # These steps are meant to compute each figure from the one before.
    strength = shared(_STRONG, 1 / max(changes, 1) ** 2)
    for step, giver in hand_offs:
        given = figures.handed(giver, step)
        if given and given in known_wrong:
            continue
        if given and wanted and given not in wanted:
            return  # The message says what is right, and the giver did not have it either.
        if figures.sets_aside(step, giver):
            yield _set_aside(view, figures, step, giver, strength)
            yield _fed(view, giver, step, shared(strength, 0.1))
        elif step is not chain[0]:
            yield _arrived(view, figures, step, shared(strength, 0.15))
            yield _fed(view, giver, step, shared(strength, 0.15))
        return
    # Behind a fan-in, any branch may be at fault.
    if not _givers(view, chain[-1]):
        # Unless it names the figure, the check may object to work that was done beside the chain.
        if not view.terms:
            strength = shared(strength, (len(chain) / len(_workers(view))) ** 2)
        yield replace(_arrived(view, figures, chain[-1], strength), hint="Work it out with care.")


def _workers(view: DataFlow) -> list[Step]:
    return [step for step in view.steps if step.model_calls and not only_decides(view, step)]


def _chain(view: DataFlow) -> list[Step]:
    """The step that gave the result, the one whose work it read, and so on."""
    chain = _workers(view)[-1:]
    while chain and len(chain) < _MOST_STEPS and (givers := _givers(view, chain[-1])):
        latest, *others = givers
        if any((each.parent, each.turn) == (latest.parent, latest.turn) for each in others):
            break
        chain.append(latest)
    return chain


def _givers(view: DataFlow, step: Step) -> list[Step]:
    earlier = (each for each in view.authors(step) if each.index < step.index)
    return [each for each in earlier if not only_decides(view, each)]


def _found(text: str) -> list[tuple[str, bool]]:
    """Each figure, and whether it follows an equals sign."""
    matches = _FIGURE.finditer(fold(text[-_MOST_TEXT:]).replace("\N{MINUS SIGN}", "-"))
    return [
        ((each["minus"] or "") + Term(each["number"], 1).folded, bool(each["equals"]))
        for each in matches
    ]


def _labels(text: str, figure: str) -> set[str]:
    fields = read_fields(text).items()
    return {label for label, values in fields if Term(figure, 1).within(fold(" ".join(values)))}


def _final_figure(step: Step) -> str | None:
    """A reply with many figures is a report, and the check may object to any of them."""
    found = _found(step.model_calls[-1].reply)
    return found[-1][0] if 0 < len(dict(found)) <= _FEW_FIGURES else None


def _rejected_in(trace: Trace) -> str | None:
    last = next((step for step in reversed(trace.steps) if step.model_calls), None)
    return _final_figure(last) if last and not all(each.passed for each in trace.checks) else None


class _Figures:
    """The figure at which each step arrived."""

    def __init__(self, view: DataFlow) -> None:
        self._flow = view
        self._tools: dict[int, list[ToolCall]] = defaultdict(list)
        for step in view.steps:
            for call in step.tool_calls:
                self._tools[(view.asker(call) or step).index].append(call)

    def tool(self, step: Step) -> ToolCall | None:
        """The call that followed from the step's last reply."""
        calls = self._tools[step.index]
        last = step.model_calls[-1]
        return calls[-1] if calls and (last.tool_requests or step.calls[-1] is not last) else None

    def of(self, step: Step) -> str | None:
        if tool := self.tool(step):
            found = [] if tool.error else _found(text_of(tool.result))
            return found[0][0] if len(found) == 1 else None
        call = step.model_calls[-1]
        if call.cut_off:
            return None
        found = _found(call.reply)
        own = [each for each, equals in found if equals or not self._saw(step, each)]
        return own[-1] if own else found[-1][0] if len(dict(found)) == 1 else None

    def handed(self, giver: Step, step: Step) -> str | None:
        figure = self.of(giver)
        return figure if figure and self._saw(step, figure) else None

    def _saw(self, step: Step, figure: str) -> bool:
        return Term(figure.removeprefix("-"), 1).within(self._flow.texts(step).saw)

    def sets_aside(self, step: Step, giver: Step) -> bool:
        """Whether `step` arrived at another figure without so much as using the giver's result."""
        given, own = self.handed(giver, step), self.of(step)
        if given is None or own is None or own == given:
            return False
        handed, reply = self._flow.texts(giver).reply, self._flow.texts(step).reply
        if given in dict(_found(reply)):
            return False
        was, now = _labels(handed, given), _labels(reply, own)
        if was and now:
            return not was.isdisjoint(now)  # Under another label it is another quantity.
        # A figure that was not worked out may only be a count of paragraphs, or a list's last item.
        return self.tool(giver) is not None or (given, True) in _found(handed)


def _set_aside(view: DataFlow, figures: _Figures, step: Step, giver: Step, strength: float) -> Clue:
    given, tool = figures.of(giver), figures.tool(giver)
    source = tool.tool if tool else name(giver)
    handed = text_of(tool.result) if tool else view.texts(giver).reply
    return Clue(
        step,
        strength,
        "misread_result" if tool else "ignored_agent",
        f"It was given {given} by {source}, and set it aside for another result.",
        (f"given: {quote(handed, given or '')}", f"wrote: {quote(view.texts(step).reply)}"),
        circumstantial=True,
        hint=f"Keep to the result that you were given: {given}.",
    )


def _arrived(view: DataFlow, figures: _Figures, step: Step, strength: float) -> Clue:
    figure, tool = figures.of(step), figures.tool(step)
    return Clue(
        step,
        strength,
        "wrong_step" if plans(view, step) else "bad_arguments" if tool else "",
        f"It was the first to arrive at {figure}, which the check rejected.",
        (quote(view.texts(step).reply, figure or ""),),
        tool.tool if tool else None,
        circumstantial=True,
    )


def _fed(view: DataFlow, giver: Step, step: Step, strength: float) -> Clue:
    reason = f"It wrote the input from which {name(step)} got the result that the check rejected."
    kind = "wrong_step" if plans(view, giver) else ""
    quotes = (quote(view.texts(giver).reply),)
    return Clue(giver, strength, kind, reason, quotes, circumstantial=True)
