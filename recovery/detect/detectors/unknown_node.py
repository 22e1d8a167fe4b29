"""Finds a hand-off to a node that does not exist, which LangGraph passes over without an error."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from recovery.detect.built_in import BuiltIn
from recovery.values import Failure, Step, Trace

_SITE_KEY = "unknown_goto"
_MEANS_THE_END = ("", "end", "finish", "finished", "done", "stop", "exit", "none")
_MOST_NAMED = 30


def note_destinations(step: Step, goto: Collection[str], nodes: Collection[str]) -> None:
    """For an engine: `step` sends control to `goto`, in a graph that has these nodes."""
    unknown = [
        to for to in goto if to not in nodes and to.strip("_ .\n").lower() not in _MEANS_THE_END
    ]
    if unknown:
        others = [node for node in nodes if node != step.node and not node.startswith("__")]
        step.site = {**step.site, _SITE_KEY: {"to": unknown[0], "nodes": others[:_MOST_NAMED]}}


def _find(trace: Trace) -> Iterator[Failure]:
    last_visits = {step.lane: step for step in trace.steps}
    for step in last_visits.values():
        if (noted := step.site.get(_SITE_KEY)) is None:
            continue
        unknown = noted["to"]
        message = f"{step.node} sent the work to {unknown[:80]!r}, which is no node of the graph."
        advice = (
            "Your choice names a destination that does not exist:\n{failure}\n"
            f"Choose one of these, spelt exactly so: {', '.join(noted['nodes'])}."
        )
        chooser = _chooser(trace, step, unknown)
        yield Failure(
            kind="unknown_node",
            message=message,
            step=(chooser or step).index,
            advice=advice if chooser else None,
        )


def _chooser(trace: Trace, step: Step, destination: str) -> Step | None:
    """The model step that chose the destination. None if plain code did, which no prompt mends."""
    own = [each for each in (step, *trace.within(step)) if each.model_calls]
    if own:
        return own[-1]
    for earlier in reversed(trace.steps[: step.index]):
        for call in earlier.model_calls:
            said = f"{call.reply} {[each.arguments for each in call.tool_requests]}".lower()
            if destination.lower() in said:
                return earlier
    return None


DETECTOR = BuiltIn(
    "unknown_node",
    "repair",
    "A `Command(goto)`, a `Send` or a conditional edge to a node that does not exist.",
    _find,
    leaves_work_undone=True,
)
