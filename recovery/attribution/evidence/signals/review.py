"""A reviewer that approved work which then failed, and the author of that work."""

from __future__ import annotations

import re
from collections.abc import Iterator

from recovery.attribution.evidence.clue import Clue
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.roles import plans, reviews
from recovery.attribution.evidence.trace_view import name
from recovery.values import Step
from recovery.values.text import leaves, quote, text_of

_APPROVES = re.compile(
    r"\b(?:approved?|lgtm|accept(?:ed)?|looks (?:good|correct|fine)|pass(?:ed)?|correct|valid"
    r"|ok(?:ay)?|yes|true|no (?:issues|problems|errors))\b",
    re.I,
)
_OBJECTS = re.compile(
    r"\b(?:reject\w*|revise|request_changes|incorrect|invalid|false|fail(?:s|ed)?"
    r"|not (?:approved?|correct|valid|ok|accept\w*))\b",
    re.I,
)
_PLAINLY_APPROVES = re.compile(r"\W*(?:approved?|lgtm)\b", re.I)
_FAILED_RUN = re.compile(r"\bFAIL(?:ED)?\b|\b[1-9]\d* (?:failed|failures?)\b|Traceback \(most")


def review(view: DataFlow) -> Iterator[Clue]:
    if view.failure.kind in ("loop", "malformed_call"):
        return
    last = {step.lane or step.node: step for step in view.steps if step.model_calls}
    for step in last.values():
        authors = [author for author in view.authors(step) if name(author) != name(step)]
        if step is view.failed_step or not authors or not _approves(view, step):
            continue
        texts, author = view.texts(step), authors[0]
        verdict = f"verdict: {quote(texts.reply)}"
        if failed := _failed_run(view, step):
            reason = "It approved work whose own test run, which it was shown, had failed."
            yield Clue(step, 0.93, "wrong_approval", reason, (failed, verdict))
        else:
            reason = f"It approved the work of {name(author)}, which then failed."
            yield Clue(step, 0.1, "wrong_approval", reason, (verdict,), circumstantial=True)
        reason = f"It wrote the work that {name(step)} approved and that then failed."
        kind = "wrong_step" if plans(view, author) else ""
        yield Clue(
            author, 0.3, kind, reason, (quote(view.texts(author).reply),), circumstantial=True
        )


def _approves(view: DataFlow, step: Step) -> bool:
    texts = view.texts(step)
    if _PLAINLY_APPROVES.match(texts.reply):
        return True
    # A field that holds only a verdict outranks the words around it.
    fields = [value for value in leaves(texts.change) if len(value.split()) == 1]
    verdict = " ".join(fields)
    if not (_APPROVES.search(verdict) or _OBJECTS.search(verdict)):
        verdict = texts.reply[:500]
    return reviews(view, step) and bool(_APPROVES.search(verdict)) and not _OBJECTS.search(verdict)


def _failed_run(view: DataFlow, reviewer: Step) -> str | None:
    """The latest result of a tool or of code, if it reports a failure that the reviewer saw."""
    ran = [s for s in view.sources(reviewer) if s.tool_calls or not s.model_calls]
    latest = max([reviewer] if reviewer.tool_calls else ran, key=lambda s: s.index, default=None)
    if latest is None:
        return None
    text = text_of([call.result for call in latest.tool_calls[-1:]] or view.texts(latest).change)
    failed = _FAILED_RUN.search(text)
    return quote(text, failed[0]) if failed and failed[0] in view.texts(reviewer).shown else None
