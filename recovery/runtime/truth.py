"""Notices a repair that changed what the workflow says of an act, while the act stayed as it was.

Told that 129 was expected, a model that has paid 192 may simply report 129, and pass the check.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import product
from typing import Any

from recovery.store.journal import Entry
from recovery.values import Attempt, Trace

_FACT = re.compile(
    r"(?<![\w.,@+-])(?:"
    r"(?P<id>[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|[A-Za-z]{1,12}[-_]?\d[\w-]*)"
    r"|\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d+)?(?!\w|-\d))"
)
"""An address, an id or a figure: what a model cannot reword."""
_LAST_WORD = re.compile(r"([^\W\d]+)\W*$")

_Fact = Decimal | str


def misreported(entry: Entry, attempts: Sequence[Attempt]) -> str | None:
    """How the last attempt's replies put another fact in the place of one of this call's."""
    *failed, last = attempts
    used = _facts([entry.arguments]).keys()
    if not used or entry.attempt >= last.number:
        return None
    said = _facts(_replies_after(entry, last.trace))
    asked = _facts(each.failure.message for each in failed if each.failure)
    calls = [call for step in last.trace.steps for call in step.tool_calls]
    known = _facts([call.arguments, call.result] for call in calls)
    before = _facts(reply for each in failed for reply in _replies_after(entry, each.trace))
    dropped = [fact for fact in before if fact in used and fact not in said]
    if not dropped:
        return None
    # Another act may have the new fact too, so it must be told more often than before.
    now, earlier = _unbacked(last.trace), [_unbacked(each.trace) for each in failed]
    added = [fact for fact in said if now[fact] > min(each[fact] for each in earlier)]
    # A reply may leave a fact out, or add one. It is a swap if the failure asked for it, or if the
    # new fact follows the same word as the old one did.
    for new, old in product(added, dropped):
        was_asked_for = new not in known and (new in asked or old in asked)
        if type(new) is type(old) and (was_asked_for or said[new] & before[old]):
            return (
                f"the repaired reply now says {new} where it said {old}, "
                "and no call was made with that"
            )
    return None


def _unbacked(trace: Trace) -> Counter[_Fact]:
    """For each fact, how many more replies tell it than acts have it."""
    count: Counter[_Fact] = Counter()
    for step in trace.steps:
        for reply in step.model_calls:
            count.update(_facts([reply.reply]).keys())
        for call in step.tool_calls:
            if call.effect != "none":
                count.subtract(_facts([call.arguments, call.result]).keys())
    return count


def _replies_after(entry: Entry, trace: Trace) -> list[str]:
    """The replies that models gave once the call had been made."""
    replies: list[str] = []
    made = False
    for step in trace.steps:
        if made:
            replies += [call.reply for call in step.model_calls]
        elif entry.id in step.site.get("entries", ()):
            made = True
            order = min((c.order for c in step.tool_calls if c.tool == entry.tool), default=0)
            replies += [call.reply for call in step.model_calls if call.order > order]
    return replies


def _facts(values: Iterable[Any]) -> dict[_Fact, set[str]]:
    """Each fact in these values, with the words that it follows."""
    found: dict[_Fact, set[str]] = {}
    for text in (text for value in values for text in _texts(value)):
        for match in _FACT.finditer(text):
            fact = match[0].casefold() if match["id"] else Decimal(match[0].replace(",", ""))
            words = _LAST_WORD.findall(text[max(match.start() - 30, 0) : match.start()].casefold())
            found.setdefault(fact, set()).update(words)
    return found


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield str(value)
