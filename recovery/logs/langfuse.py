"""Langfuse exports: a trace with its observations, or observations alone."""

from __future__ import annotations

from collections import defaultdict
from functools import partial
from typing import Any

from recovery.logs import payloads
from recovery.logs.assembly import span_trace
from recovery.logs.attributes import described
from recovery.logs.files import as_dict, decoded, first, label, objects, text_of
from recovery.logs.importer import Found, LoggedTrace
from recovery.logs.messages import is_message
from recovery.logs.pages import missing_pages
from recovery.logs.results import error_from
from recovery.logs.spans import Kind, Span, seconds
from recovery.values import Usage

_KINDS: dict[str, Kind] = {
    "GENERATION": "model",
    "TOOL": "tool",
    "RETRIEVER": "tool",
    "AGENT": "agent",
}
_TYPES = (*_KINDS, "SPAN", "EVENT", "CHAIN", "EVALUATOR", "EMBEDDING", "GUARDRAIL")


def find(records: list[dict[str, Any]]) -> list[Found]:
    found = []
    loose: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for record in (item for page in records for item in objects(page.get("data")) or [page]):
        trace = as_dict(record.get("trace")) or record
        observations = first(record, "observations") or trace.get("observations")
        if isinstance(observations, list) and (trace is not record or "id" in trace):
            found.append(Found(label(trace.get("id")), partial(_build, trace, observations, [])))
        elif record.get("type") in _TYPES and first(record, "startTime", "start_time"):
            loose[label(first(record, "traceId", "trace_id"))].append(record)
    warnings = missing_pages([page for page in records if "data" in page]) if loose else []
    return found + [Found(key, partial(_build, {}, each, warnings)) for key, each in loose.items()]


def _build(trace: dict[str, Any], observations: list[Any], warnings: list[str]) -> LoggedTrace:
    if not observations:
        return LoggedTrace()
    return span_trace(
        map(_span, objects(observations)),
        warnings=warnings,
        may_have_caller=True,
        source="langfuse",
        inputs=trace.get("input"),
        output=trace.get("output"),
    )


def _span(record: dict[str, Any]) -> Span:
    metadata = as_dict(record.get("metadata"))
    span = described(as_dict(metadata.get("attributes")))
    span.id = label(record.get("id"))
    span.parent = label(first(record, "parentObservationId", "parent_observation_id"))
    span.name = label(record.get("name"))
    span.start = seconds(first(record, "startTime", "start_time"))
    span.end = seconds(first(record, "endTime", "end_time"))
    span.input = decoded(record.get("input")) or span.input
    # Langfuse copies ADK's `{}` for "nothing recorded" even where an attribute has the result.
    output = decoded(record.get("output"))
    if output is not None and (output != {} or not span.call_id):
        span.output = output or span.output or output
    span.metadata = {**metadata, **span.metadata}
    span.kind = _KINDS.get(label(record.get("type")).upper(), span.kind)
    if span.kind == "other" and is_message(span.output) and payloads.read_result(span.output).id:
        span.kind = "tool"  # Before Langfuse had the type, a tool's run was a plain span.
    if label(record.get("level")).upper() == "ERROR":
        said = first(record, "statusMessage", "status_message")
        span.error = error_from(text_of(said or span.output), default="Error")
    if span.kind == "model":
        span.model = label(record.get("model")) or span.model
        counts = as_dict(first(record, "usageDetails", "usage_details", "usage"))
        cost = first(record, "totalCost", "calculatedTotalCost", "calculated_total_cost")
        if counts or not span.usage.tokens:
            span.usage = _usage(counts, cost)
    return span


def _usage(counts: dict[str, Any], cost: Any) -> Usage:
    """Langfuse takes cached and reasoning tokens out of `input` and `output`. Old SDKs did not."""
    sides = [payloads.number(counts.get(side)) for side in ("input", "output")]
    if sum(sides) != payloads.number(counts.get("total")):
        tokens = {key: payloads.number(n) for key, n in counts.items() if "cost" not in key.lower()}
        sides = [sum(n for key, n in tokens.items() if side in key) for side in ("input", "output")]
    return payloads.usage(sides[0], sides[1], cost)
