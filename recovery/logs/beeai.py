"""BeeAI's instrumentation makes a span of each event, so that one call is several spans."""

from __future__ import annotations

import re

from recovery.logs.files import decoded
from recovery.logs.spans import Span

_ROOT = "beeai-framework-main"
_EVENT = re.compile(r"(?P<emitter>[\w.]+)\.(?P<event>\w+)-\d+")


def events_as_calls(ordered: list[Span]) -> None:
    """Gives each call's outcome to the span of its start, and sets the other spans aside."""
    if not any(span.name == _ROOT for span in ordered):
        return
    started: dict[str, Span] = {}
    tool_was_traced = False
    for span in ordered:
        if not (named := _EVENT.fullmatch(span.name)):
            continue
        emitter, event = named.groups()
        span.input = span.input or decoded(span.attributes.get("tool.parameters"))
        if span.kind not in ("model", "tool"):
            span.agent = emitter
            # Only the agent's update tells of a tool whose own events were not recorded.
            if event == "update" and span.tool and span.output and not tool_was_traced:
                span.kind = "tool"
            else:
                span.set_aside()
        elif event == "start":
            started[emitter], span.name = span, emitter
            tool_was_traced = span.kind == "tool"
        elif call := started.get(emitter):
            if event in ("success", "error"):
                call.output, call.reply, call.error = span.output, span.reply, span.error
                call.usage = span.usage if span.usage.tokens else call.usage
                span.error = None
            span.set_aside()
