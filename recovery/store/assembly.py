"""Rows as values: the reverse of `rows`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from recovery.store.contents import Content, rebuild
from recovery.store.deferred import defer
from recovery.store.encoding import from_json, from_text
from recovery.store.journal import Entry
from recovery.store.rows import Row
from recovery.values import (
    Attempt,
    ModelCall,
    Run,
    RunSummary,
    Step,
    ToolCall,
    Trace,
    Usage,
    Verdict,
)

RUN_COLUMNS = (
    "id, name, thread_id, status, reason, repairs, started_at, updated_at, escalation, warnings, "
    "output, extra, labels, decisions, parent"
)
"""What `run_from` needs of the run's own row."""

_USAGE = ("model_calls", "input_tokens", "output_tokens", "cost_usd")


def summary_from(row: Row) -> RunSummary:
    return RunSummary(**_summary_fields(row), usage=_usage(row))


def outlines_from(rows: Iterable[Row]) -> list[Run]:
    """Runs without traces, from a row for each attempt that also has its run's columns."""
    runs: dict[str, Run] = {}
    for row in rows:
        if row["id"] not in runs:
            runs[row["id"]] = Run(**_summary_fields(row), **_fields(row, json="decisions"))
        run, fields = runs[row["id"]], _fields(row, json="repair failure diagnosis")
        run.attempts.append(Attempt(number=row["attempt"], usage=_usage(row), **fields))
        run.usage += run.attempts[-1].usage
    return list(runs.values())


def entry_from(row: Row) -> Entry:
    return Entry(
        **_fields(
            row,
            "id attempt kind effect state",
            text="tool key",
            json="arguments result detail",
        ),
        payload=None if row["payload"] is None else (row["payload_type"], row["payload"]),
    )


def contents_from(rows: Iterable[Row]) -> list[Content]:
    return sorted(Content(row["id"], row["kind"], row["base_id"], row["data"]) for row in rows)


def run_from(row: Row, rows_of: Callable[[str], list[Row]], *, deferred: bool = False) -> Run:
    """A whole run, from its own row and a function that gives its rows in any other table."""
    steps, checks = _steps(rows_of, deferred)
    states = {state["attempt"]: state for state in rows_of("attempt_states")}
    attempts: list[Attempt] = []
    for stored in sorted(rows_of("attempts"), key=lambda stored: stored["attempt"]):
        number = stored["attempt"]
        kept = tuple(i for start, end in from_json(stored["kept_from"]) for i in range(start, end))
        inherited = Trace(steps=_padded(attempts, kept)).branch(kept).steps
        trace = Trace(
            steps=_overlay(inherited, steps[number], number),
            checks=checks[number],
            source=from_text(stored["source"]),
            **_fields(states[number], json="inputs output"),
        )
        fields = _fields(stored, json="repair failure diagnosis")
        attempts.append(
            Attempt(number=number, trace=trace, usage=_usage(stored), kept_from=kept, **fields)
        )
    entries = sorted(map(entry_from, rows_of("ledger")), key=lambda entry: entry.id)
    return Run(
        **_summary_fields(row) | _fields(row, json="escalation warnings output decisions"),
        usage=Usage.total(attempt.usage for attempt in attempts),
        attempts=attempts,
        effects=[entry.record() for entry in entries if entry.is_listed],
    )


def _steps(
    rows_of: Callable[[str], list[Row]], deferred: bool
) -> tuple[dict[int, dict[int, Step]], dict[int, list[Verdict]]]:
    """Each attempt's own steps by index, and its verifiers' verdicts."""
    contents = (defer if deferred else rebuild)(contents_from(rows_of("contents")))

    def content(row: Row, column: str) -> Any:
        id_ = row[f"{column}_id"]
        return from_json(row[column]) if id_ is None else contents[id_]

    def in_order(table: str) -> list[Row]:
        return sorted(rows_of(table), key=lambda row: row["position"])

    steps: dict[int, dict[int, Step]] = defaultdict(dict)
    for row in rows_of("steps"):
        steps[row["attempt"]][row["step"]] = Step(
            index=row["step"],
            attempt=row["ran_in"],
            input=content(row, "input"),
            output=content(row, "output"),
            **_fields(
                row,
                "parent visit turn status kept cached seconds",
                text="node agent lane role",
                json="path reads goto error site",
            ),
        )
    for row in in_order("model_calls"):
        fields = _fields(
            row,
            "replayed",
            text="model guidance reply finish_reason identity",
            json="tools tool_requests error recording",
        )
        call = ModelCall(order=row["call_order"], usage=_usage(row), **fields)
        # Assigned, since validation would copy every message of every prompt.
        call.prompt = content(row, "prompt")
        steps[row["attempt"]][row["step"]].model_calls.append(call)
    for row in in_order("tool_calls"):
        fields = _fields(
            row, "effect outcome", text="tool", json="arguments result error recording"
        )
        steps[row["attempt"]][row["step"]].tool_calls.append(
            ToolCall(order=row["call_order"], **fields)
        )
    checks: dict[int, list[Verdict]] = defaultdict(list)
    for row in in_order("checks"):
        verdict = Verdict(row["passed"], from_text(row["message"]), check=from_text(row["name"]))
        attempt, step = row["attempt"], row["step"]
        (checks[attempt] if step is None else steps[attempt][step].checks).append(verdict)
    return steps, checks


def _overlay(inherited: list[Step], own: dict[int, Step], attempt: int) -> list[Step]:
    steps = dict(enumerate(inherited)) | own
    steps = {index: step for index, step in steps.items() if not step.site.get("dropped")}
    return [steps.get(i) or _lost(i, attempt) for i in range(max(steps, default=-1) + 1)]


def _padded(attempts: list[Attempt], kept: tuple[int, ...]) -> list[Step]:
    """The last attempt's steps, long enough for every kept index."""
    steps = attempts[-1].trace.steps if attempts else []
    missing = range(len(steps), max(kept, default=-1) + 1)
    return [*steps, *(_lost(index, len(attempts)) for index in missing)]


def _lost(index: int, attempt: int) -> Step:
    """Holds the place of a step that had begun, but was not yet written, when its process died."""
    return Step(index=index, node="", status="stopped", attempt=attempt)


def _summary_fields(row: Row) -> dict[str, Any]:
    as_is = "status repairs started_at updated_at"
    return _fields(row, as_is, text="id name thread_id parent reason", json="labels")


def _usage(row: Row) -> Usage:
    return Usage(**{name: row[name] or 0 for name in _USAGE})


def _fields(row: Row, as_is: str = "", *, text: str = "", json: str = "") -> dict[str, Any]:
    """The named columns, decoded. An empty JSON cell leaves its field at the default."""
    fields = {name: row[name] for name in as_is.split()}
    fields.update((name, from_text(row[name])) for name in text.split())
    fields.update((name, from_json(row[name])) for name in json.split() if row[name] is not None)
    fields.update(from_json(row.get("extra"), {}))
    return fields
