"""What a step was asked and what came of it, in a form that can be compared across attempts."""

from __future__ import annotations

import json
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from recovery.values import Attempt, ModelCall, Step, Trace
from recovery.values.plain import digest
from recovery.values.text import fold, last_figure, leaves, plain_figure, text_of

StepId = tuple[str, int]
"""Names a step across attempts and runs."""
Request = tuple[StepId, str]
"""A step with a fingerprint of its prompt, or of its input if it calls no model."""

_SHORT = 80
"""Characters up to which a text is an answer, which two right samples give alike. Past it, it is
prose, which they word differently."""


def place(step: Step) -> StepId:
    """The step's lane and visit, which identify it across attempts and runs."""
    return step.lane or step.node, step.visit


def stable_order(trace: Trace, step: Step) -> list[tuple[int, int, str]]:
    """Sorts steps as they ran, whichever of two parallel steps happened to begin first."""
    lineage = reversed([step, *trace.enclosing(step)])
    return [(each.turn or each.index, each.site.get("wave", 0), each.lane) for each in lineage]


def model_calls(trace: Trace, step: Step) -> list[ModelCall]:
    """The step's own, or else those of the steps inside it."""
    return step.model_calls or [call for each in trace.within(step) for call in each.model_calls]


@dataclass(frozen=True)
class Sample:
    """One step of one attempt."""

    attempt: int
    """A position among the attempts."""
    step: Step
    calls: Sequence[ModelCall]
    request: Request
    value: str
    """A fingerprint of what the step wrote, so that two wordings of one result are equal."""
    wording: str
    """A fingerprint of what its model said."""
    is_drawn: bool
    """False if it was kept or replayed, and so tells nothing new."""
    is_altered: bool
    """A repair had changed its request, as guidance or another model does."""
    is_figure: bool
    """The step took nothing from its reply but the last figure."""
    outvoted: int | None = None
    """For a reply that its step never saw, its position in the call's `outvoted`."""

    @property
    def is_used(self) -> bool:
        return self.outvoted is None

    @property
    def reply(self) -> str:
        call = self.calls[0]
        return call.reply if self.outvoted is None else call.outvoted[self.outvoted]

    @property
    def model(self) -> str:
        return self.calls[0].model if self.calls else ""

    @property
    def is_reply_short(self) -> bool:
        return sum(len(call.reply) for call in self.calls) <= _SHORT

    @property
    def certainty(self) -> float | None:
        """That of a short reply. Prose always holds an unlikely word, which means nothing."""
        known = [call.certainty for call in self.calls if call.certainty is not None]
        return min(known) if known and self.is_used and self.is_reply_short else None

    @property
    def is_answer(self) -> bool:
        return self.is_reply_short or self.is_figure or 0 < len(_text(self.step.output)) <= _SHORT


def samples(attempts: Sequence[Attempt], places: Container[StepId]) -> Iterator[Sample]:
    """Every sample of these steps, oldest first."""
    values: dict[tuple[Request, str], str] = {}
    for at, attempt in enumerate(attempts):
        altered = _altered(attempts[at - 1].trace, attempt) if at else set()
        for step in attempt.trace.steps:
            if place(step) not in places or step.site.get("superseded"):
                continue
            calls = model_calls(attempt.trace, step)
            request = place(step), digest(calls[0].prompt if calls else step.input)
            said = [(each.reply, _requested(each)) for each in calls]
            wrote = [step.output or said, step.goto, step.error and step.error.message]
            wording = digest(said or wrote)
            is_altered = place(step) in altered or any(call.guidance for call in calls)
            figure = _figure_taken(step, calls)
            sample = partial(
                Sample, at, step, calls, request, is_altered=is_altered, is_figure=bool(figure)
            )
            for position, reply in enumerate(calls[0].outvoted if calls and not step.kept else ()):
                unused = digest([(reply, [])])
                answer = (figure and last_figure(reply)) or unused
                value = values.setdefault((request, answer), answer)
                yield sample(value, unused, is_drawn=True, outvoted=position)
            is_new = (request, figure or wording) not in values
            # An answer that comes again is the same sample, even if its step adds a timestamp.
            value = values.setdefault((request, figure or wording), digest(wrote))
            ran = not step.kept and not (calls and all(call.replayed for call in calls))
            yield sample(value, wording, is_drawn=is_new or ran)


def _figure_taken(step: Step, calls: Sequence[ModelCall]) -> str | None:
    """The last figure of the step's one reply, if the step wrote that and nothing else of it."""
    if len(calls) != 1 or not (figure := last_figure(calls[0].reply)):
        return None
    written = {plain_figure(fold(leaf)) for leaf in leaves(step.output)}
    if figure not in written:
        return None
    reply, prompt = fold(calls[0].reply), fold(text_of(calls[0].prompt))
    takes_more = any(each in reply and each not in prompt for each in written - {figure})
    return None if takes_more else figure


def _altered(failed: Trace, attempt: Attempt) -> set[StepId]:
    """A repair alters the steps that it changes, and through them its suspect."""
    repair = attempt.repair
    indexes = {change.step for change in repair.changes if change.alters} if repair else set()
    if indexes and repair and repair.suspect:
        indexes.add(repair.suspect.step)
    return {place(step) for step in failed.steps if step.index in indexes}


def _requested(call: ModelCall) -> list[tuple[str, Any]]:
    return [(request.name, request.arguments) for request in call.tool_requests]


def _text(output: Any) -> str:
    return "" if output is None else json.dumps(output, ensure_ascii=False)
