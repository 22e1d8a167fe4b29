"""OpenTelemetry spans: OTLP JSON, the SDK's own JSON, or one span's bare attributes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from recovery.logs.assembly import span_trace
from recovery.logs.attributes import OPENINFERENCE_KIND, described, is_about_ai
from recovery.logs.files import as_dict, as_list, first, label, objects, text_of
from recovery.logs.importer import Found, LoggedTrace
from recovery.logs.results import error_from
from recovery.logs.spans import Span, seconds
from recovery.logs.supervised import ATTEMPT, RUN_ID, first_attempt
from recovery.values import Error

_CONTAINERS = (
    "resourceSpans",
    "resource_spans",
    "batches",
    "scopeSpans",
    "scope_spans",
    "instrumentationLibrarySpans",
    "spans",
)
_SPAN_IDS = ("spanId", "span_id")
_ROLE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}


def find(records: list[dict[str, Any]]) -> list[Found]:
    traces: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for span in _spans(records):
        traces[_id(span, "traceId", "trace_id") or _session(span)].append(span)
    # A service's export also holds its health checks and database queries.
    relevant = {
        trace_id: spans
        for trace_id, spans in traces.items()
        if any(is_about_ai(_attributes(span)) for span in spans)
    }
    found = [Found(key, partial(_build, spans)) for key, spans in (relevant or traces).items()]
    if not found and any(key in record for record in records for key in _CONTAINERS[:2]):
        return [Found("", LoggedTrace)]
    return found


def _spans(records: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for record in records:
        # Tempo's and Jaeger's query APIs put OTLP under one more key.
        holder = as_dict(first(record, "trace", "result")) if "attributes" not in record else {}
        if inner := objects(first(record, *_CONTAINERS) or first(holder, *_CONTAINERS)):
            yield from _spans(inner)
        elif _id(record, *_SPAN_IDS) or is_about_ai(_attributes(record)):
            yield record
        elif is_about_ai(record):
            yield {"attributes": record}


def _id(span: dict[str, Any], *keys: str) -> str:
    return label(first(span, *keys) or first(as_dict(span.get("context")), *keys))


def _session(span: dict[str, Any]) -> str:
    return label(first(_attributes(span), "gen_ai.conversation.id", "session.id"))


def _build(records: list[dict[str, Any]]) -> LoggedTrace:
    openinference = any(OPENINFERENCE_KIND in _attributes(record) for record in records)
    source = "openinference" if openinference else "otel_genai"
    spans = list(map(_span, records))
    run_of = {
        span.id: label(attributes[RUN_ID])
        for span, attributes in zip(spans, map(_attributes, records), strict=True)
        if RUN_ID in attributes and label(attributes.get(ATTEMPT)) == "1"
    }
    spans = first_attempt(spans, run_of) if run_of else spans
    return span_trace(spans, source=source, may_have_caller=True)


def _span(record: dict[str, Any]) -> Span:
    events = [(label(e.get("name")), _attributes(e)) for e in objects(record.get("events"))]
    attributes = {**_content_in(events), **_attributes(record)}
    span = described(attributes)
    span.id = _id(record, *_SPAN_IDS)
    parent = first(record, "parentSpanId", "parent_span_id", "parent_id")
    span.parent = label(parent or first(as_dict(record.get("parent")), *_SPAN_IDS))
    span.name = label(record.get("name"))
    span.start = seconds(first(record, "startTimeUnixNano", "start_time_unix_nano", "start_time"))
    span.end = seconds(first(record, "endTimeUnixNano", "end_time_unix_nano", "end_time"))
    raised: dict[str, Any] = next(
        (found for name, found in reversed(events) if name == "exception"), {}
    )
    span.error = _error(as_dict(record.get("status")) or record, attributes, raised)
    return span


def _error(
    status: dict[str, Any], attributes: dict[str, Any], raised: dict[str, Any]
) -> Error | None:
    code = label(first(status, "code", "status_code")).upper()
    if not (code == "2" or code.endswith("ERROR") or attributes.get("error.type")):
        return None
    kind = label(raised.get("exception.type") or attributes.get("error.type"))
    said = first(status, "message", "description", "status_message")
    error = error_from(text_of(raised.get("exception.message") or said), default="Error")
    error.type = kind.rpartition(".")[2] or error.type
    error.traceback = text_of(raised.get("exception.stacktrace")) or error.traceback
    return error


def _content_in(events: list[tuple[str, dict[str, Any]]]) -> dict[str, Any]:
    """Some versions of the GenAI conventions put messages in events, not attributes."""
    content: dict[str, Any] = {}
    prompt = []
    for name, found in events:
        body = as_dict(found.get("gen_ai.event.content")) or found
        if name in _ROLE_EVENTS:
            text = body.get("content")
            prompt.append({"role": _ROLE_EVENTS[name], **body, "content": as_list(text) or text})
        elif name == "gen_ai.choice":
            said = body.get("message")
            reply = as_dict(said) or {"content": as_list(said) or said}
            ending = {"finish_reason": body.get("finish_reason")}
            content["gen_ai.output.messages"] = [{"role": "assistant", **ending, **reply}]
        elif name.startswith("gen_ai."):
            content.update(found)
    return {"gen_ai.input.messages": prompt, **content} if prompt else content


def _attributes(holder: dict[str, Any]) -> dict[str, Any]:
    attributes = holder.get("attributes")
    return _pairs(attributes) if isinstance(attributes, list) else as_dict(attributes)


def _pairs(pairs: Any) -> dict[str, Any]:
    return {label(pair.get("key")): _value(pair.get("value")) for pair in objects(pairs)}


def _value(typed: Any) -> Any:
    """OTLP wraps each value in an object whose one key names its type."""
    if not isinstance(typed, dict):
        return typed
    kind, value = next(iter(typed.items()), ("", None))
    if kind.startswith("array"):
        return [_value(item) for item in as_list(as_dict(value).get("values"))]
    return _pairs(as_dict(value).get("values")) if kind.startswith("kvlist") else value
