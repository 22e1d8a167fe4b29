"""Jaeger's JSON, from its page or its query API: `{"data": [{"traceID", "spans"}]}`."""

from __future__ import annotations

from typing import Any

from recovery.logs import otel
from recovery.logs.files import label, objects
from recovery.logs.importer import Found
from recovery.logs.payloads import number


def find(records: list[dict[str, Any]]) -> list[Found]:
    traces = (trace for page in records for trace in objects(page.get("data")) or [page])
    spans = (span for trace in traces for span in objects(trace.get("spans")) or [trace])
    return otel.find([_as_otel(span) for span in spans if "spanID" in span])


def _as_otel(span: dict[str, Any]) -> dict[str, Any]:
    tags = _pairs(span.get("tags"))
    # A link to another trace is a reference too, and a parent goes before a predecessor.
    references = sorted(
        (each for each in objects(span.get("references")) if _same_trace(each, span)),
        key=lambda reference: reference.get("refType") != "CHILD_OF",
    )
    logs = [_pairs(log.get("fields")) for log in objects(span.get("logs"))]
    failed = str(tags.get("error")).lower() == "true"
    start = number(span.get("startTime"))
    return {
        "traceId": span.get("traceID"),
        "spanId": span["spanID"],
        "parentSpanId": references[0].get("spanID") if references else span.get("parentSpanID"),
        "name": span.get("operationName"),
        "start_time": start,
        "end_time": start + number(span.get("duration")),
        "attributes": tags,
        "events": [{"name": fields.get("event"), "attributes": fields} for fields in logs],
        "status": {
            "code": "ERROR" if failed else tags.get("otel.status_code"),
            "message": tags.get("otel.status_description"),
        },
    }


def _same_trace(reference: dict[str, Any], span: dict[str, Any]) -> bool:
    return reference.get("traceID") in (None, span.get("traceID"))


def _pairs(pairs: Any) -> dict[str, Any]:
    return {label(pair.get("key")): pair.get("value") for pair in objects(pairs)}
