"""What `recovery show --json` prints: a run or one attempt, whole or with `--deltas`."""

from __future__ import annotations

from functools import partial
from typing import Any

from pydantic import ValidationError

from recovery.errors import UsageError
from recovery.logs.files import MAX_BYTES, as_dict, check_length, label, objects
from recovery.logs.importer import Found, LoggedTrace

_DELTA_KEYS = {"id", "is", "base", "keys", "parts", "drop", "order"}
_MOST_COPIED = 4 * MAX_BYTES
"""Characters and items that a file's deltas may copy from one another."""


def find(records: list[dict[str, Any]]) -> list[Found]:
    found = []
    for record in records:
        if record.keys() >= {"lane", "model_calls", "tool_calls"}:
            raise UsageError("it holds one step of a run. Show the run again without --step.")
        attempts = [
            each for each in objects(record.get("attempts")) or [record] if _is_attempt(each)
        ]
        # Later attempts were guided, so the first failure is the workflow's own.
        default = next((at for at, each in enumerate(attempts) if each.get("failure")), 0)
        for at, attempt in enumerate(attempts):
            name = f"{label(record.get('id'))} attempt {label(attempt['number'])}".strip()
            found.append(Found(name, partial(_build, attempts, at), default=at == default))
    return found


def _is_attempt(data: dict[str, Any]) -> bool:
    return "number" in data and isinstance(as_dict(data.get("trace")).get("steps"), list)


def _build(attempts: list[dict[str, Any]], at: int) -> LoggedTrace:
    traces = [as_dict(attempt["trace"]) for attempt in attempts[: at + 1]]
    check_length(len(traces[-1]["steps"]), "steps")
    _expand([step for trace in traces for step in objects(trace["steps"])])
    try:
        trace = LoggedTrace.model_validate({**traces[-1], "failure": attempts[at].get("failure")})
    except ValidationError as error:
        problem = error.errors()[0]
        raise _altered(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    for index, step in enumerate(trace.steps):
        if step.index != index or not (step.parent is None or 0 <= step.parent < index):
            raise _altered(f"step {index} has index {step.index} and parent {step.parent}")
    if len(attempts) > 1:
        trace.warnings.append(
            f"This is attempt {at + 1} of {len(attempts)}. Choose another with --trace '#N'."
        )
    return trace


def _expand(steps: list[dict[str, Any]]) -> None:
    """Replaces deltas by their values, in the order in which they were written."""
    from recovery.store.deltas import apply

    slots = [
        slot
        for step in steps
        for slot in (
            (step, "input"),
            (step, "output"),
            *((call, "prompt") for call in objects(step.get("model_calls"))),
        )
    ]
    if not all(_is_delta(holder.get(key)) for holder, key in slots):
        return
    known: dict[Any, Any] = {}
    copied = 0
    try:
        for holder, key in slots:
            delta = holder[key]
            if (copied := copied + _copies(delta)) > _MOST_COPIED:
                break
            base = known[delta["base"]] if "base" in delta else None
            changes = delta.keys() & {"is", "keys", "parts"}
            holder[key] = known[delta.get("id")] = apply(base, delta) if changes else base
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError):
        raise _altered("a delta does not fit the value that it changes") from None
    if copied > _MOST_COPIED:
        raise UsageError(
            f"its deltas expand too far: the limit is {_MOST_COPIED:,} characters and items. "
            "Show one attempt, with --attempt."
        )


def _is_delta(value: Any) -> bool:
    return (
        isinstance(value, dict) and value.keys() <= _DELTA_KEYS and bool({"is", "base"} & {*value})
    )


def _copies(delta: Any) -> int:
    if isinstance(delta, list):
        start, end = delta
        if not 0 <= start <= end:
            raise ValueError(delta)
        return int(end - start)
    return sum(map(_copies, [*delta.get("parts", ()), *delta.get("keys", {}).values()]))


def _altered(problem: str) -> UsageError:
    return UsageError(f"it is not as `recovery show --json` wrote it ({problem}). Show it again.")
