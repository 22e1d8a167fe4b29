"""What a person is deciding, and what people have decided, as rows of a run's story."""

from __future__ import annotations

from collections.abc import Iterator

from rich.text import Text

from recovery.cli.output import printable, safe
from recovery.values import Escalation, Run
from recovery.values.differences import Marked, differences, in_context

_LONG = 300
_MOST_DIFFERENCES = 20


def call_facts(run: Run, escalation: Escalation) -> Iterator[tuple[str, Text]]:
    """The call in question. Of two calls of one tool, also a diff."""
    tool, earlier = escalation.asked_tool or escalation.tool, run.earlier_call(escalation)
    if earlier is None:
        if tool:
            yield "call", safe(f"{tool} {printable(escalation.arguments)}")
        return
    yield "happened", safe(f"{earlier.tool} {printable(earlier.arguments, 2 * _LONG)}")
    if earlier.result is not None:
        yield "returned", safe(earlier.result, limit=_LONG)
    if tool != earlier.tool:
        yield "asked for", safe(f"{tool} {printable(escalation.arguments)}")
        return
    found = differences(earlier.arguments, escalation.arguments)
    is_same = earlier.arguments == escalation.arguments
    but = ", but for:" if found else "" if is_same else ", but for a masked secret"
    yield "asked for", Text(f"the same call{but}")
    for path, before, after in found[:_MOST_DIFFERENCES]:
        yield "", safe(path or "the arguments", "bold", _LONG)
        yield "", _side("-", before, "red")
        yield "", _side("+", after, "green")
    if more := len(found[_MOST_DIFFERENCES:]):
        yield "", Text(f"and {more:,} more; --json has both calls")


def _side(sign: str, text: Marked, colour: str) -> Text:
    pieces = in_context(text, context=28, longest=2000, most=20)
    marked = (safe(piece, f"bold {colour}" if differs else "") for differs, piece in pieces)
    return Text.assemble((f"{sign} ", colour), *marked)


def decision_facts(run: Run) -> Iterator[tuple[str, Text]]:
    for each in run.decisions:
        who = f"by {printable(each.by, 200)}, " if each.by else ""
        when = f"{each.at.astimezone():%Y-%m-%d %H:%M:%S %Z}, in attempt {each.attempt}"
        yield "decided", Text.assemble((each.choice, "bold"), f"  {who}{when}")
        note = "new run" if each.choice == "rerun" else "note"
        said = {"asked": each.question or None, "guidance": each.guidance, note: each.note}
        for label, value in {**said, "result": each.result}.items():
            if value is not None:
                yield label, safe(value, limit=4 * _LONG)
