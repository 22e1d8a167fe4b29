"""Clears spans of what several instrumentations said twice, and of what no agent did."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from recovery.logs.beeai import events_as_calls
from recovery.logs.files import decoded
from recovery.logs.results import condition_of
from recovery.logs.spans import Span, in_execution_order

# LangGraph pauses and hands off by raising these, and tracers record them as errors.
_CONTROL_FLOW = ("GraphInterrupt", "NodeInterrupt", "ParentCommand")
# ADK adds this span for a batch of parallel tool calls, each of which has its own.
_ADK_BATCH = "(merged tools)"
_REQUESTS = ("http.", "db.", "rpc.", "messaging.")

Ordered = list[tuple[Span, Span | None]]
"""Each span with its parent, never before that parent."""


def tidied(spans: Iterable[Span]) -> Ordered:
    ordered = in_execution_order(spans)
    for span, _ in ordered:
        span.input, span.output = decoded(span.input), decoded(span.output)
        if span.tool == _ADK_BATCH:
            span.set_aside()
        if span.error and span.error.type.endswith(_CONTROL_FLOW):
            span.error = None
        elif span.error:
            span.error.condition = condition_of(span.error)
    events_as_calls([span for span, _ in ordered])
    _forget_infrastructure_errors(ordered)
    _count_model_calls_once(ordered)
    return ordered


def missing_parents(ordered: Ordered, *, may_have_caller: bool) -> list[str]:
    """A warning if the tree is in pieces, as when a page or a batch of an export is lost."""
    around_work = _around_work(ordered)
    roots = {span.parent for span, parent in ordered if parent is None and span in around_work}
    if roots <= {""} or (may_have_caller and len(roots) == 1):
        return []
    return [
        "Some spans name a parent that is not in the file, so steps may be missing. "
        "Export the whole trace, with every page."
    ]


def missing_times(ordered: Ordered) -> list[str]:
    """A warning if only some calls have a time, since those without one are put first."""
    calls = [span for span, _ in ordered if span.kind in ("model", "tool")]
    untimed = [span for span in calls if not span.start]
    if not untimed or len(untimed) == len(calls):
        return []
    return [f"The span {untimed[0].name[:80]!r} has no start time, so steps may be out of order."]


def _around_work(ordered: Ordered) -> set[Span | None]:
    """The spans of agents, nodes and calls, and all that enclose one."""
    found: set[Span | None] = set()
    for span, parent in reversed(ordered):
        is_node = "langgraph_node" in span.metadata
        if span.kind != "other" or span.has_content or is_node or span in found:
            found |= {span, parent}
    return found


def _forget_infrastructure_errors(ordered: Ordered) -> None:
    """A request that fails beside the agent, such as a cache's 404, is no part of its work."""
    around_work = _around_work(ordered)
    in_tool: set[Span | None] = set()
    for span, parent in ordered:
        if span.kind == "tool" or (parent in in_tool and span.kind == "other"):
            in_tool.add(span)
        passed_up = parent is not None and parent.error and parent.kind != "model"
        is_request = span.error and any(key.startswith(_REQUESTS) for key in span.attributes)
        if is_request and not (passed_up or span in around_work or span in in_tool):
            span.error = None


def _count_model_calls_once(ordered: Ordered) -> None:
    """A framework and the client under it may both record a call, and the framework several as one.

    The inner spans are nearer to what was sent, so they count unless the outer one says more.
    """
    around: dict[Span | None, Span | None] = {None: None}
    inner: dict[Span, list[Span]] = defaultdict(list)
    for span, parent in ordered:
        outer = around[parent]
        if span.kind == "model" and outer:
            inner[outer].append(span)
        # ADK runs tools, and the agent that it hands over to, inside the model call's span.
        around[span] = {"model": span, "other": outer}.get(span.kind)
    roots = {span for span, parent in ordered if parent is None}
    for outer in (span for span, _ in reversed(ordered) if span in inner):
        calls = _model_spans_in(outer, inner)
        if _says_more(outer, calls):
            for call in calls:
                call.set_aside()
                call.error = None
            continue
        for call in calls:
            call.tools = call.tools or outer.tools
        last = calls[-1]
        last.finish_reason = last.finish_reason or outer.finish_reason
        if len(calls) == 1 and not last.usage.tokens:
            last.usage = outer.usage
        given = outer.input, outer.output
        outer.set_aside()
        if roots == {outer}:
            outer.input, outer.output = given  # They are the whole run's.


def _model_spans_in(outer: Span, inner: dict[Span, list[Span]]) -> list[Span]:
    return [
        call
        for span in inner[outer]
        for call in ([span] if span.kind == "model" else _model_spans_in(span, inner))
    ]


def _says_more(outer: Span, calls: list[Span]) -> bool:
    last = calls[-1]
    if outer.error and not last.error:
        return True
    has_prompt, has_reply = last.prompt or last.input, last.reply or last.output or last.error
    return outer.has_content and not (has_prompt and has_reply)
