"""LangSmith runs: a flat list, pages of either query API, or a tree of `child_runs`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from recovery.errors import UsageError
from recovery.logs import payloads
from recovery.logs.assembly import span_trace
from recovery.logs.files import as_dict, as_list, first, label, objects, text_of
from recovery.logs.importer import Found, LoggedTrace
from recovery.logs.pages import REMEDY, missing_pages, skipped_supersteps
from recovery.logs.results import error_from
from recovery.logs.spans import Kind, Span, seconds
from recovery.values import Usage

_KINDS: dict[str, Kind] = {
    "llm": "model",
    "chat_model": "model",
    "tool": "tool",
    "retriever": "tool",
}
_SELECTS = (
    "ID, TRACE_ID, PARENT_RUN_IDS, NAME, RUN_TYPE, START_TIME, END_TIME, INPUTS, OUTPUTS, ERROR, "
    "METADATA, EXTRA and TOTAL_TOKENS"
)


def find(records: list[dict[str, Any]]) -> list[Found]:
    pages = [record for record in records if record.keys() & {"runs", "items"}]
    listed = [run for page in records for run in objects(first(page, "runs", "items")) or [page]]
    runs = list(_flattened([run for run in listed if "run_type" in run], parent=""))
    if not runs and any(page.get("items") and "next_cursor" in page for page in pages):
        raise UsageError(
            "its items have no run_type. LangSmith returns only the fields that a query names "
            f"in `selects`: ask for {_SELECTS}."
        )
    parents = {run["id"]: run["ancestor"] or run["parent_run_id"] for run in runs}
    roots: dict[str, str] = {}
    traces: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for run in runs:
        traces[label(run.get("trace_id")) or _root(run["id"], parents, roots)].append(run)
    warnings = missing_pages(pages) if runs else []
    build = partial(_build, warnings=warnings, is_paged=len(pages) > 1)
    return [Found(key, partial(build, members)) for key, members in traces.items()]


def _flattened(runs: list[dict[str, Any]], parent: str) -> Iterator[dict[str, Any]]:
    for position, run in enumerate(runs):
        # A dotted order lists the ancestors, each as a time, a Z and an id.
        ids = [part.partition("Z")[2] for part in label(run.get("dotted_order")).split(".")]
        own = label(first(run, "id", "run_id")) or ids[-1] or f"{parent}.{position}"
        ancestors = list(map(label, as_list(run.get("parent_run_ids")))) or ids[:-1]
        above = parent or label(run.get("parent_run_id")) or "".join(ancestors[-1:])
        # A run whose parent is on a missing page still belongs to its root's trace.
        yield {**run, "id": own, "parent_run_id": above, "ancestor": "".join(ancestors[:1])}
        yield from _flattened(objects(run.get("child_runs")), own)


def _root(run: str, parents: dict[str, str], known: dict[str, str]) -> str:
    chain: set[str] = set()
    while run not in known and run not in chain and parents.get(run):
        chain.add(run)
        run = parents[run]
    root = known.get(run, run)
    known.update(dict.fromkeys(chain, root))
    return root


def _build(runs: list[dict[str, Any]], warnings: list[str], is_paged: bool) -> LoggedTrace:
    runs = sorted(runs, key=lambda run: label(run.get("dotted_order")))
    spans = list(map(_span, runs))
    if is_paged:
        warnings = warnings or _missing_runs(runs) or skipped_supersteps(spans)
    return span_trace(spans, source="langsmith", warnings=warnings)


def _missing_runs(runs: list[dict[str, Any]]) -> list[str]:
    """A warning if a run lists children, or sums up tokens, that no other run accounts for."""
    listed = {label(child) for run in runs for child in as_list(run.get("child_run_ids"))}
    if absent := listed - {run["id"] for run in runs}:
        return [f"The export lacks {len(absent)} of the runs that it names, {REMEDY}"]
    tokens = {run["id"]: int(payloads.number(run.get("total_tokens"))) for run in runs}
    whole = sum(tokens[run["id"]] for run in runs if not run["parent_run_id"])
    held = sum(tokens[run["id"]] for run in runs if _counts_own_tokens(run))
    if held < whole:
        return [f"The export's calls hold {held:,} of the trace's {whole:,} tokens, {REMEDY}"]
    return []


def _counts_own_tokens(run: dict[str, Any]) -> bool:
    return label(run.get("run_type")).lower() not in ("chain", "parser", "prompt")


def _span(run: dict[str, Any]) -> Span:
    extra = as_dict(run.get("extra"))
    metadata = as_dict(extra.get("metadata") or run.get("metadata"))
    said = first(run, "error", "error_preview")
    failed = said or label(run.get("status")).upper() == "ERROR"
    span = Span(
        id=run["id"],
        parent=run["parent_run_id"],
        name=label(run.get("name")),
        kind=_KINDS.get(label(run.get("run_type")).lower(), "other"),
        start=seconds(run.get("start_time")),
        end=seconds(run.get("end_time")),
        input=run.get("inputs"),
        output=run.get("outputs") or None,
        error=error_from(text_of(said), default="Error") if failed else None,
        metadata=metadata,
        call_id=label(extra.get("tool_call_id")),
    )
    if span.kind == "model":
        settings = as_dict(extra.get("invocation_params"))
        span.model = label(metadata.get("ls_model_name") or first(settings, "model", "model_name"))
        span.tools = payloads.tool_names(settings.get("tools"))
        span.usage = _usage(run)
    return span


def _usage(run: dict[str, Any]) -> Usage:
    """The server adds token counts to a run; one that never reached it has them in its reply."""
    outputs = as_dict(run.get("outputs"))
    generations = [one for batch in as_list(outputs.get("generations")) for one in objects(batch)]
    message = as_dict(as_dict(generations[0].get("message")).get("kwargs")) if generations else {}
    counts = as_dict(outputs.get("usage_metadata") or message.get("usage_metadata"))
    return payloads.usage(
        run.get("prompt_tokens") or counts.get("input_tokens"),
        run.get("completion_tokens") or counts.get("output_tokens"),
        run.get("total_cost"),
    )
