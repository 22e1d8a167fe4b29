"""A repaired step's prompt and output, before the repair and after it."""

from __future__ import annotations

import json
from textwrap import indent
from typing import Any

from recovery.masking import mask_data
from recovery.masking.excerpts import Excerpts
from recovery.report.details import step_name
from recovery.values import Attempt, Message, ModelCall, Step, Trace
from recovery.values.differences import marked

_MOST_STEPS = 3
_LINE = 60


def comparisons(failed: Attempt, after: Attempt, excerpts: Excerpts) -> list[dict[str, Any]]:
    repair = after.repair
    assert repair is not None
    blamed = [repair.suspect.step] if repair.suspect else []
    fresh = {(step.lane, step.visit): step for step in after.trace.steps if not step.kept}
    olds = [failed.trace.steps[index] for index in dict.fromkeys([*blamed, *repair.steps])]
    pairs = [(old, fresh[old.lane, old.visit]) for old in olds if (old.lane, old.visit) in fresh]
    return [
        _compare(old, new, _calls(failed.trace, old), _calls(after.trace, new), excerpts)
        for old, new in pairs[:_MOST_STEPS]
    ]


def _compare(
    old: Step, new: Step, before: list[ModelCall], after: list[ModelCall], excerpts: Excerpts
) -> dict[str, Any]:
    def text(value: Any, between: str = "\n") -> str:
        return str(excerpts.of(_outline(mask_data(excerpts.of(value)), between)))

    # The first call whose answer changed is where the repair took hold.
    pairs = list(zip(before, after, strict=False))
    calls = next((pair for pair in pairs if _answer(pair[0]) != _answer(pair[1])), None)
    calls = calls or next(iter(pairs), None)
    rows = []
    if calls:
        prompts = _row("Prompt", *(text(call.prompt, "\n\n") for call in calls))
        rows.append(prompts | {"guidance": [text(call.guidance or "") for call in calls]})
        rows.append(_row("Reply", *(text(_answer(call)) for call in calls)))
    results = [f"{s.error.type}: {s.error.message}" if s.error else s.output for s in (old, new)]
    rows.append(_row("Output", *map(text, results)))
    return {"name": step_name(old), "before": old.index, "after": new.index, "rows": rows}


def _calls(trace: Trace, step: Step) -> list[ModelCall]:
    return [call for each in (step, *trace.within(step)) for call in each.model_calls]


def _answer(call: ModelCall) -> Message:
    error = f"{call.error.type}: {call.error.message}" if call.error else ""
    requests = [{"name": each.name, "arguments": each.arguments} for each in call.tool_requests]
    return {"role": "", "content": call.reply + error, "tool_calls": requests}


def _outline(value: Any, between: str = "\n") -> str:
    """Data as a person would jot it down: texts keep their lines, and messages read as a chat."""
    if _is_message(value):
        parts = [_outline(value["content"] or ""), *map(_request, value.get("tool_calls", ()))]
        said = "\n".join(filter(None, parts))
        return f"{value['role']}: {said}" if value["role"] else said
    if isinstance(value, list) and any(map(_is_message, value)):
        return between.join(map(_outline, value))
    if isinstance(value, list) and len(_json(value)) > _LINE:
        return "\n".join("- " + _outline(item).replace("\n", "\n  ") for item in value)
    if isinstance(value, dict) and value:
        return "\n".join(_entry(key, item) for key, item in value.items())
    return value if isinstance(value, str) else _json(value)


def _entry(key: str, value: Any) -> str:
    text = _outline(value)
    simple = isinstance(value, str) or text == _json(value)
    return f"{key}: {text}" if simple and "\n" not in text else f"{key}:\n{indent(text, '  ')}"


def _is_message(value: Any) -> bool:
    if not isinstance(value, dict) or not isinstance(value.get("tool_calls", []), list):
        return False
    return {"role", "content"} <= value.keys() <= {"role", "content", "name", "tool_calls", "error"}


def _request(call: Any) -> str:
    named = isinstance(call, dict) and call.keys() == {"name", "arguments"}
    return f"{call['name']}({_json(call['arguments'])})" if named else _json(call)


def _json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, default=str)


def _row(label: str, before: str, after: str) -> dict[str, Any]:
    sides = marked(before, after)
    return {"label": label, "same": before == after, "sides": sides, "guidance": ["", ""]}
