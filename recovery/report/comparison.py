"""A repaired step's prompt and output, before the repair and after it."""

from __future__ import annotations

import json
import re
from difflib import SequenceMatcher
from typing import Any

from recovery.excerpts import Excerpts
from recovery.masking import mask_data
from recovery.report.details import step_name
from recovery.values import Attempt, ModelCall, Step, Trace

_MOST_STEPS = 3
_MOST_WORDS = 1500
_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)
_LEAST_ALIKE = 0.4

Marked = list[tuple[bool, str]]
"""A text in pieces, each with whether it differs from the other side."""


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
    def text(value: Any) -> str:
        masked = mask_data(excerpts.of(value))
        shown = masked if isinstance(masked, str) else _json(masked)
        return str(excerpts.of(shown))

    # The first call whose answer changed is where the repair took hold.
    pairs = list(zip(before, after, strict=False))
    calls = next((pair for pair in pairs if _answer(pair[0]) != _answer(pair[1])), None)
    calls = calls or next(iter(pairs), None)
    rows = []
    if calls:
        prompts = [text(_transcript(mask_data(excerpts.of(call.prompt)))) for call in calls]
        answers = [text("\n".join(map(text, _answer(call)))) for call in calls]
        rows.append(
            _row("Prompt", *prompts) | {"guidance": [text(c.guidance or "") for c in calls]}
        )
        rows.append(_row("Reply", *answers))
    results = [f"{s.error.type}: {s.error.message}" if s.error else s.output for s in (old, new)]
    rows.append(_row("Output", *map(text, results)))
    return {"name": step_name(old), "before": old.index, "after": new.index, "rows": rows}


def _calls(trace: Trace, step: Step) -> list[ModelCall]:
    return [call for each in (step, *trace.within(step)) for call in each.model_calls]


def _answer(call: ModelCall) -> list[Any]:
    error = f"{call.error.type}: {call.error.message}" if call.error else ""
    requests = ({request.name: request.arguments} for request in call.tool_requests)
    return [part for part in (call.reply, *requests, error) if part]


def _transcript(prompt: list[Any]) -> str:
    lines = []
    for message in prompt:
        if not isinstance(message, dict):
            lines.append(str(message))
            continue
        parts = [message.get("content"), *message.get("tool_calls", ())]
        said = (part if isinstance(part, str) else _json(part) for part in parts if part)
        lines.append(f"{message.get('role')}: " + "\n".join(said))
    return "\n\n".join(lines)


def _json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False, indent=2, default=str)


def _row(label: str, before: str, after: str) -> dict[str, Any]:
    sides = _differences(before, after)
    return {"label": label, "same": before == after, "sides": sides, "guidance": ["", ""]}


def _differences(before: str, after: str) -> tuple[Marked, Marked]:
    old, new = _WORD.findall(before), _WORD.findall(after)
    by_word = max(len(old), len(new)) <= _MOST_WORDS
    if not by_word:
        old, new = before.splitlines(keepends=True), after.splitlines(keepends=True)
    matcher = SequenceMatcher(str.isspace, old, new, autojunk=not by_word)
    # Marking the few words that two unlike texts share only makes them harder to read.
    if before == after or matcher.ratio() < _LEAST_ALIKE:
        return [(before != after, before)], [(before != after, after)]
    codes = matcher.get_opcodes()
    return (
        [(tag != "equal", "".join(old[start:end])) for tag, start, end, _, _ in codes],
        [(tag != "equal", "".join(new[start:end])) for tag, _, _, start, end in codes],
    )
