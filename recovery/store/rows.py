"""Values as rows. No SQL is here, so that every database stores the same cells."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from pydantic import BaseModel

from recovery.store.contents import Cells
from recovery.store.encoding import (
    count_cell,
    json_cell,
    model_cell,
    real_cell,
    text_cell,
    time_cell,
    to_json,
)
from recovery.store.journal import Entry
from recovery.values import Attempt, ModelCall, Run, Status, Step, ToolCall, Usage, Verdict
from recovery.values.plain import plain

Row = dict[str, Any]
"""Cells by column. The caller adds those that say which run, attempt and step it belongs to."""

_FIELDS_WITH_COLUMNS: dict[type[BaseModel], str] = {
    Run: "id name thread_id status reason repairs usage started_at updated_at output attempts "
    "effects escalation warnings labels decisions parent",
    Attempt: "number repair trace failure diagnosis usage kept_from",
    Step: "index node path agent parent lane visit turn role status input reads output goto "
    "model_calls tool_calls error checks attempt kept cached seconds site",
    ModelCall: "model prompt guidance tools reply tool_requests finish_reason error usage "
    "replayed order identity recording",
    ToolCall: "tool arguments result error effect outcome order recording",
    Entry: "id tool effect arguments result state attempt kind key detail payload",
}


def run_row(run: Run, progress: dict[str, Any]) -> Row:
    cancelled = bool(progress.get("cancelled"))
    return {
        "name": text_cell(run.name),
        "thread_id": text_cell(run.thread_id),
        "parent": text_cell(run.parent),
        "family": progress.get("family"),
        "status": str(run.status),
        "reason": text_cell(run.reason),
        "repairs": run.repairs,
        "started_at": time_cell(run.started_at),
        "updated_at": time_cell(run.updated_at),
        "escalation": model_cell(run.escalation),
        "warnings": to_json(run.warnings),
        "output": json_cell(plain(run.output)),
        "extra": _extra(run, Run),
        "progress": to_json(progress),
        "cancelled": int(cancelled),
        "labels": json_cell(run.labels or None),
        "decisions": json_cell([each.model_dump(warnings=False) for each in run.decisions] or None),
        "in_inbox": int(_may_need_a_person(run, cancelled=cancelled)),
    }


def _may_need_a_person(run: Run, *, cancelled: bool) -> bool:
    """Whether a running run has lost its owner shows only when the inbox is read."""
    if run.status == Status.ESCALATED or (run.status == Status.RUNNING and not cancelled):
        return True
    return run.status in (Status.FAILED, Status.RUNNING) and run.has_unattended_effects


def attempt_row(attempt: Attempt) -> Row:
    return {
        **usage_row(attempt.usage),
        "kept_from": to_json(_ranges(attempt.kept_from)),
        "repair": model_cell(attempt.repair),
        "failure": model_cell(attempt.failure),
        "diagnosis": model_cell(attempt.diagnosis),
        "source": text_cell(attempt.trace.source),
        "extra": _extra(attempt, Attempt),
    }


def attempt_state_row(attempt: Attempt) -> Row:
    """Apart from the attempt's row, which is written again whenever its usage grows."""
    return {"inputs": json_cell(attempt.trace.inputs), "output": json_cell(attempt.trace.output)}


def usage_row(usage: Usage) -> Row:
    return {
        "model_calls": count_cell(usage.model_calls),
        "input_tokens": count_cell(usage.input_tokens),
        "output_tokens": count_cell(usage.output_tokens),
        "cost_usd": real_cell(usage.cost_usd),
    }


def step_row(step: Step, input_: Cells, output: Cells) -> Row:
    return {
        "node": text_cell(step.node),
        "path": _names(tuple(step.path)),
        "agent": text_cell(step.agent),
        "parent": step.parent,
        "lane": text_cell(step.lane),
        "visit": step.visit,
        "turn": step.turn,
        "role": text_cell(step.role),
        "status": step.status,
        "ran_in": step.attempt,
        "kept": int(step.kept),
        "cached": int(step.cached),
        "seconds": real_cell(step.seconds),
        "reads": None if step.reads is None else _names(tuple(step.reads)),
        "goto": _names(tuple(step.goto)) if step.goto else None,
        "error": model_cell(step.error),
        "input": input_[0],
        "input_id": input_[1],
        "output": output[0],
        "output_id": output[1],
        "site": json_cell(step.site or None),
        "extra": _extra(step, Step),
    }


def model_call_row(call: ModelCall, prompt: Cells) -> Row:
    return {
        "call_order": call.order,
        "model": text_cell(call.model),
        "prompt": prompt[0],
        "prompt_id": prompt[1],
        "guidance": text_cell(call.guidance),
        "tools": json_cell(call.tools or None),
        "reply": text_cell(call.reply),
        "tool_requests": json_cell([vars(request) for request in call.tool_requests] or None),
        "finish_reason": text_cell(call.finish_reason),
        "error": model_cell(call.error),
        **usage_row(call.usage),
        "replayed": int(call.replayed),
        "identity": text_cell(call.identity),
        "recording": json_cell(call.recording),
        "extra": _extra(call, ModelCall),
    }


def tool_call_row(call: ToolCall) -> Row:
    return {
        "call_order": call.order,
        "tool": text_cell(call.tool),
        "arguments": json_cell(call.arguments),
        "result": json_cell(call.result),
        "error": model_cell(call.error),
        "effect": call.effect,
        "outcome": call.outcome,
        "recording": json_cell(call.recording),
        "extra": _extra(call, ToolCall),
    }


def check_row(verdict: Verdict) -> Row:
    return {
        "name": text_cell(verdict.check),
        "passed": int(verdict.passed),
        "message": text_cell(verdict.message),
    }


def entry_row(entry: Entry) -> Row:
    payload_type, payload = entry.payload or (None, None)
    return {
        "id": entry.id,
        "attempt": entry.attempt,
        "kind": entry.kind,
        "tool": text_cell(entry.tool),
        "effect": entry.effect,
        "state": entry.state,
        "arguments": json_cell(entry.arguments),
        "result": json_cell(entry.result),
        "key": text_cell(entry.key),
        "detail": to_json(entry.detail),
        "payload_type": payload_type,
        "payload": payload,
        "extra": _extra(entry, Entry),
    }


@lru_cache(maxsize=1024)
def _names(names: tuple[str, ...]) -> str:
    """The same few lists of nodes and keys come back at every step."""
    return to_json(names)


def _ranges(indexes: Sequence[int]) -> list[list[int]]:
    """Runs of consecutive indexes, as `[start, end)`."""
    ranges: list[list[int]] = []
    for index in indexes:
        if ranges and ranges[-1][1] == index:
            ranges[-1][1] += 1
        else:
            ranges.append([index, index + 1])
    return ranges


def _extra(value: BaseModel, kind: type[BaseModel]) -> str | None:
    """Fields that have no column, so that a new optional field needs no migration."""
    names = _fields_without_columns(kind)
    return to_json({name: getattr(value, name) for name in names}) if names else None


@cache
def _fields_without_columns(kind: type[BaseModel]) -> list[str]:
    return [name for name in kind.model_fields if name not in _FIELDS_WITH_COLUMNS[kind].split()]
