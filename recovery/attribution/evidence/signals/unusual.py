"""A step that did otherwise than in the workflow's successful runs.

A reason quotes only this run, and names of tools and keys.

The suspect is the first step to depart from those runs: it left out a tool or key that it always
has, gave an argument in another form, answered the same question with other figures or names, or
left out a word that it always passes on.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from recovery.attribution.evidence.clue import Clue, shared
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.roles import plans
from recovery.attribution.evidence.sources import only_reads, reminder_of_form, reminder_of_source
from recovery.attribution.evidence.text import is_secret, quote, text_of
from recovery.learning.baseline import Traits, form, place, requests, traits, words
from recovery.learning.fields import read_fields
from recovery.learning.words import COMMON
from recovery.values import Step

_MOST_STEPS = 200
_FEW_WORDS = 3
_FIRM_BASELINE = 3


def unusual(view: DataFlow) -> Iterator[Clue]:
    baseline = view.context.experience.baseline
    steps = [step for step in view.steps if step.model_calls and place(step) in baseline]
    earlier = 0
    for step in steps[-_MOST_STEPS:]:
        usual = baseline[place(step)]
        if not step.model_calls[-1].error and (clue := _departure(view, step, usual)):
            # A departure spreads to later steps, and one run is a weak baseline.
            part = 0.2**earlier * min(len(usual), _FIRM_BASELINE) / _FIRM_BASELINE
            yield replace(clue, strength=shared(clue.strength, part))
            earlier += 1


def _departure(view: DataFlow, step: Step, usual: Sequence[Traits]) -> Clue | None:
    now, texts = traits(step), view.texts(step)
    quotes = (quote(texts.reply),)
    for tool in sorted(frozenset.intersection(*(each.tools for each in usual)) - now.tools):
        reason = f"It did not call {tool}, which it does in successful runs."
        reminder = reminder_of_source(view, texts, tool)
        hint = reminder if only_reads(view, tool) else None
        clue = Clue(step, 0.85, "invented_result", reason, quotes, tool, hint=hint)
        return replace(clue, reminder=reminder)
    forms = frozenset.intersection(*(each.forms for each in usual))
    for tool, arguments in requests(step):
        for name, value in arguments.items() if isinstance(arguments, dict) else ():
            expected = {each for *argument, each in forms if argument == [tool, name]}
            if expected and form(value) not in expected:
                shown = (
                    "a value" if is_secret(name, text_of(value)) else repr(quote(text_of(value)))
                )
                given = f"It gave {tool} {shown} as {name}"
                reason = f"{given}, which has another form in successful runs."
                reminder = reminder_of_form(tool, name)
                return Clue(step, 0.85, "bad_arguments", reason, quotes, tool, reminder=reminder)
    kind = "wrong_step" if plans(view, step) else "dropped_context"
    keys = frozenset.intersection(*(each.keys for each in usual)) - now.keys
    if keys and step.status == "ok" and not now.tools and len(usual) > 1:
        return Clue(step, 0.6, kind, "It left out a part that successful runs have.", quotes)
    answers = {each.answer for each in usual if each.prompt == now.prompt}
    if len(answers) == 1 and now.answer not in answers:
        reason = "It answered otherwise than a successful run did when asked the same."
        return Clue(step, 0.85, "", reason, quotes, circumstantial=True)
    always = frozenset.intersection(*(each.words for each in usual))
    # Only replies that follow a pattern have words that must not be missing.
    if len(usual) > 1 and 2 * len(always) >= max(len(each.words) for each in usual):
        lost = always - now.words
        seen = dict.fromkeys(words(texts.shown[-4000:]) if lost else ())
        missing = [word for word in seen if hash(word) in lost and word not in COMMON]
        if 0 < len(missing) <= _FEW_WORDS:
            reason = f"It left out {' '.join(missing)!r}, which it passes on in successful runs."
            labels = " ".join(read_fields(texts.shown)).split()
            # Two replies may share a phrase by chance.
            chance = len(usual) < _FIRM_BASELINE and not any(word in labels for word in missing)
            return Clue(step, 0.5, kind, reason, quotes, circumstantial=chance)
    return None
