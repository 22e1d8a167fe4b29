"""Notices a repair that changed what the workflow says of an act, while the act stayed as it was.

Told that 129 was expected, a model that has paid 192 may simply report 129, and pass the check.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any

from recovery.store.journal import Entry
from recovery.values import Attempt, Trace

_FIGURE = re.compile(
    r"(?<![\w.,-])\d{1,3}(?:,\d{3})+(?:\.\d+)?|(?<![\w.,-])\d+(?:\.\d+)?(?!\w|-\d)"
)


def misreported(entry: Entry, attempts: Sequence[Attempt]) -> str | None:
    """How the last attempt's replies put another figure in the place of one of this call's."""
    *failed, last = attempts
    used = _figures([entry.arguments])
    if not used or entry.attempt >= last.number:
        return None
    said = _said_after(entry, last.trace)
    dropped: set[Decimal] = set()
    complaints: set[Decimal] = set()
    for attempt in failed:
        dropped |= (used & _said_after(entry, attempt.trace)) - said
        complaints |= _figures([attempt.failure.message] if attempt.failure else [])
    calls = (call for step in last.trace.steps for call in step.tool_calls)
    invented = said - _figures([call.arguments, call.result] for call in calls)
    for attempt in failed:
        invented -= _said_after(entry, attempt.trace)
    # A reply may leave a figure out, or add one. Only a swap that the failure asked for counts.
    if not dropped or not invented or not complaints & (dropped | invented):
        return None
    return (
        f"the repaired reply now says {min(invented & complaints or invented)} "
        f"where it said {min(dropped)}, and no call was made with that"
    )


def _said_after(entry: Entry, trace: Trace) -> set[Decimal]:
    """The figures in the replies that models gave once the call had been made."""
    replies: list[str] = []
    made = False
    for step in trace.steps:
        if made:
            replies += [call.reply for call in step.model_calls]
        elif entry.id in step.site.get("entries", ()):
            made = True
            order = min((c.order for c in step.tool_calls if c.tool == entry.tool), default=0)
            replies += [call.reply for call in step.model_calls if call.order > order]
    return _figures(replies)


def _figures(values: Iterable[Any]) -> set[Decimal]:
    texts = (text for value in values for text in _texts(value))
    return {Decimal(each.replace(",", "")) for text in texts for each in _FIGURE.findall(text)}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield str(value)
