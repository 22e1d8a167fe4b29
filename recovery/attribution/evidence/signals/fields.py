"""Labelled values, such as `region: Lisbon`, followed from one hand-off to the next."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.mentions import Term
from recovery.attribution.evidence.roles import plans
from recovery.attribution.evidence.text import fold, is_secret, quote
from recovery.attribution.steps import is_live
from recovery.learning.fields import MOST_TEXT, Fields, read_fields
from recovery.values import Step

_MOST_STEPS = 100


def fields(view: DataFlow) -> Iterator[Clue]:
    if view.failure.kind in ("loop", "malformed_call") or not is_live(view.trace):
        return
    steps = [step for step in view.steps if any(c.reply for c in step.model_calls)][-_MOST_STEPS:]
    written = [(step, found) for step in steps if (found := read_fields(view.texts(step).reply))]
    if not written:
        return
    message = fold(view.failure.message[:MOST_TEXT]).replace("_", " ")
    clues = [(Term(label, 1).within(message), clue) for label, clue in _clues(view, written)]
    clues = [(named, clue) for named, clue in clues if named or not clue.circumstantial]
    rivals = Counter(named for named, _ in clues)
    for named, clue in clues:
        # Where many steps change or leave out fields, that is their job.
        part = (4 if named else 1) / rivals[named] ** 2
        yield replace(clue, strength=shared(clue.strength, part))


def _clues(view: DataFlow, written: list[tuple[Step, Fields]]) -> Iterator[tuple[str, Clue]]:
    writers: dict[str, list[Step]] = defaultdict(list)
    for step, own in written:
        for label in own:
            writers[label].append(step)
    known = {
        label: (None, values)
        for label, values in read_fields(view.texts(written[0][0]).shown).items()
    }
    latest: dict[str, tuple[Step | None, list[str]]] = {**known}
    lost: set[str] = set()
    for step, own in written:
        texts = view.texts(step)
        passed_on = [label for label in own if label in latest]
        for label, values in own.items():
            if label not in latest:
                reason = f"It was the first to give the {label}, which the failure names."
                yield label, Clue(step, 0.5, "", reason, (quote(texts.reply),), circumstantial=True)
            elif clue := _changed(view, step, label, latest[label][1], values):
                yield label, clue
        givers = [None, *view.authors(step)[:1]] if passed_on else []
        for label, (source, values) in latest.items():
            if label in lost or not any(source is giver for giver in givers):
                continue
            passed_later = writers[label] and writers[label][-1].index >= step.index
            value = Term(values[-1], 1)
            if passed_later or not value.within(texts.saw) or value.within(texts.said):
                continue
            lost.add(label)
            if is_secret(label, values[-1]):
                continue
            # A step's own result is meant for the next one only; a requirement travels on.
            if source is None or len(writers[label]) + (label in known) > 1:
                kind = "wrong_step" if plans(view, step) else "dropped_context"
                reason = f"It was given the {label}, {values[-1]}, and left it out."
                reminder = f"Pass on the {label} that you are given."
                yield label, Clue(step, 0.5, kind, reason, (quote(texts.reply),), reminder=reminder)
        latest.update((label, (step, values)) for label, values in own.items())


def _changed(view: DataFlow, step: Step, label: str, old: list[str], new: list[str]) -> Clue | None:
    texts = view.texts(step)
    if len(old) > 1 or len(new) > 1 or not Term(old[0], 1).within(texts.saw):
        return None
    if is_secret(label, old[0]):
        return None
    if Term(old[0], 1).within(texts.said) or Term(new[0], 1).within(
        f"{texts.saw}\n{texts.results}"
    ):
        return None
    kind = "misread_task" if plans(view, step) else "ignored_agent"
    reason = f"It was given {old[0]} as the {label}, and wrote {new[0]} in its place."
    quotes = (f"given: {quote(texts.shown, old[0])}", f"wrote: {quote(texts.reply, new[0])}")
    # A number is often meant to be worked on.
    is_number = Term(new[0], 1).is_number
    hint = f"Keep the {label} that you were given: {old[0]}."
    reminder = None if is_number else f"Keep the {label} that you are given."
    return Clue(
        step, 0.3 if is_number else 0.65, kind, reason, quotes, hint=hint, reminder=reminder
    )
