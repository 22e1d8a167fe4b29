"""Tells a log's format by its shape, and chooses one trace of it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from recovery.errors import UsageError
from recovery.logs import (
    agentrx,
    jaeger,
    langfuse,
    langsmith,
    openai,
    otel,
    shown,
    updates,
    who_and_when,
)
from recovery.logs.files import check_entries, no_content, read_records
from recovery.logs.importer import Found, Importer, LoggedTrace
from recovery.logs.messages import is_message
from recovery.values import Step

# The first importer that finds a trace wins, so the loosest shape stands last.
IMPORTERS: dict[str, Importer] = {
    "`recovery show --json`": shown.find,
    "Who&When": who_and_when.find,
    "AgentRx": agentrx.find,
    "LangSmith": langsmith.find,
    "Langfuse": langfuse.find,
    "Jaeger": jaeger.find,
    "OpenTelemetry GenAI or OpenInference spans": otel.find,
    "LangGraph updates": updates.find,
    "OpenAI messages": openai.find,
}
_LISTED = 10


def read_log(path: str | os.PathLike[str], *, trace: str | int | None = None) -> LoggedTrace:
    """Read a log in any supported format. Labels in the file are ignored.

    `trace` chooses among several in one file: an id, the start of one, or `"#N"` for the Nth.
    Raises `UsageError` naming the cause if the file cannot be diagnosed.
    """
    path = Path(path).expanduser()
    records = read_records(path)
    if not any(records):
        raise UsageError(f"{path} is empty: it holds no messages or spans. Export the log again.")
    try:
        found = _find(_unlisted(records))
        return _with_content(_choose(found, None if trace is None else str(trace)).build())
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _unlisted(entries: list[Any]) -> list[Any]:
    """A list of messages is a conversation of its own; a list of anything else is one batch."""
    if part := updates.as_part(entries):
        return [part]
    records = []
    for entry in entries:
        if not isinstance(entry, list):
            records.append(entry)
        elif part := updates.as_part(entry):
            records.append(part)
        else:
            is_conversation = any(map(is_message, check_entries(entry)))
            records += [{"messages": entry}] if is_conversation else entry
        check_entries(records)
    return records


def _find(entries: list[Any]) -> list[Found]:
    records, total = [entry for entry in entries if isinstance(entry, dict)], len(entries)
    if records and len(records) < total:
        raise UsageError(
            f"{total - len(records)} of its {total} entries are not JSON objects. Remove them."
        )
    for importer in IMPORTERS.values():
        if records and (found := importer(records)):
            return found
    keys = ", ".join(repr(key[:30]) for key in list(records[0])[:_LISTED]) if records else ""
    raise UsageError(
        f"unknown format ({f'its keys are {keys}' if keys else 'it is not a list of objects'}). "
        f"Export the log as one of: {', '.join(IMPORTERS)}."
    )


def _choose(found: list[Found], wanted: str | None) -> Found:
    numbered = {f"#{number}": one for number, one in enumerate(found, 1)}
    if wanted is None:
        defaults = {number: one for number, one in numbered.items() if one.default}
        matches = defaults if len(defaults) == 1 else numbered
    elif wanted in numbered:
        return numbered[wanted]
    else:
        matches = {number: one for number, one in numbered.items() if one.id == wanted} or {
            number: one for number, one in numbered.items() if one.id.startswith(wanted)
        }
    if len(matches) == 1:
        return next(iter(matches.values()))
    if wanted is None:
        problem = f"it holds {len(found)} traces"
    else:
        problem = f"{len(matches) or 'no'} traces match {wanted!r}"
    choices = [f"{number} {one.id[:64]}".strip() for number, one in (matches or numbered).items()]
    more = f", and {len(choices) - _LISTED} more" if len(choices) > _LISTED else ""
    raise UsageError(
        f"{problem}. Choose one with --trace ID or --trace '#N' (in Python, trace=): "
        f"{', '.join(choices[:_LISTED])}{more}."
    )


def _with_content(trace: LoggedTrace) -> LoggedTrace:
    if not trace.steps:
        raise UsageError("the log is empty: it holds no messages or spans. Export it again.")
    if not any(map(_has_content, trace.steps)):
        raise no_content()
    if steps := [str(s.index) for s in trace.steps if any(call.unlogged for call in s.calls)]:
        listed = ", ".join(steps[:_LISTED]) + (" and more" if len(steps) > _LISTED else "")
        trace.warnings.append(
            f"The log has no readable reply or result for step{'s' * (len(steps) > 1)} {listed}. "
            "What is unknown counts against no step."
        )
    return trace


def _has_content(step: Step) -> bool:
    values = [step.input, step.output]
    for call in step.model_calls:
        values += [call.reply, call.tool_requests, *(m.get("content") for m in call.prompt)]
    values += [call.result for call in step.tool_calls]
    return any(value.strip() if isinstance(value, str) else value for value in values)
