"""What failed, who was blamed and what was done, as data for the template."""

from __future__ import annotations

import json
from collections import deque
from itertools import pairwise
from typing import Any

from recovery.attribution import Context
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.masking import mask_data
from recovery.masking.excerpts import Excerpts
from recovery.report.comparison import comparisons
from recovery.report.details import step_name
from recovery.values import (
    Attempt,
    EffectRecord,
    Escalation,
    Repair,
    Run,
    Status,
    Step,
    Suspect,
    Trace,
)
from recovery.values.budget import count_repairs
from recovery.values.differences import differences, in_context
from recovery.values.plain import plain

_LINE = 300
_MOST_EFFECTS = 200
_MOST_STANDING = 5
_MOST_DIFFERENCES = 20
_ENDED_WELL = (Status.SUCCEEDED, Status.RECOVERED)
_MOST_HOPS = 6
_MOST_SUSPECTS = 10

Path = list[int]
"""Step indexes from cause to symptom. One past the last step stands for the result."""


def overview(run: Run, excerpts: Excerpts) -> dict[str, Any]:
    last = run.attempts[-1]
    output = plain(run.output) if run.status == "paused" else None
    pauses = output.get("__interrupt__", ()) if isinstance(output, dict) else ()
    # Settled calls of undeclared tools can run to thousands; the rest may need a person.
    by_weight = sorted(run.effects, key=lambda each: each.effect is None and each.state == "done")
    effects = sorted(by_weight[:_MOST_EFFECTS], key=lambda each: each.id)
    asked_about = run.escalation.effects if run.escalation else ()
    standing = [each for each in by_weight if each.stands and run.status not in _ENDED_WELL]
    standing.sort(key=lambda each: each.id not in asked_about)
    return {
        "id": run.id,
        "name": run.name,
        "thread": run.thread_id,
        "parent": run.parent,
        "source": last.trace.source,
        "status": str(run.status),
        "reason": excerpts.of(run.reason),
        "started": f"{run.started_at:%Y-%m-%d %H:%M:%S %Z}",
        "labels": list(mask_data(run.labels).items()),
        "repairs": (repairs := count_repairs(run.attempts)),
        "waits": len(run.attempts) - 1 - repairs,
        "steps": len(last.trace.steps),
        "work": work(last),
        "model_calls": run.usage.model_calls,
        "cost": run.usage.cost_usd,
        "choices": dict(run.escalation.choices) if run.escalation else {},
        "asks": [_line(p.get("value") if isinstance(p, dict) else p, excerpts) for p in pauses],
        "warnings": excerpts.of(run.warnings),
        "effects": [_effect(effect, excerpts) for effect in effects],
        "standing": [_effect(effect, excerpts, 4000) for effect in standing[:_MOST_STANDING]],
        "more_standing": len(standing[_MOST_STANDING:]),
        "second_call": run.escalation and _second_call(run, run.escalation, excerpts),
        "decisions": [
            {
                "choice": each.choice,
                "by": excerpts.of(each.by),
                "at": f"{each.at:%Y-%m-%d %H:%M:%S %Z}",
                "question": excerpts.of(each.question),
                "said": _line(each.guidance or each.note or each.result, excerpts),
            }
            for each in run.decisions
        ],
        "more_effects": len(run.effects) - len(effects),
    }


def _effect(effect: EffectRecord, excerpts: Excerpts, limit: int = _LINE) -> dict[str, Any]:
    return {
        "tool": effect.tool,
        "effect": effect.effect,
        "state": effect.state,
        "attempt": effect.attempt,
        "arguments": _line(effect.arguments, excerpts, limit),
        "result": _line(effect.result, excerpts),
    }


def _second_call(run: Run, escalation: Escalation, excerpts: Excerpts) -> dict[str, Any] | None:
    """The call that is asked for, against the one that happened."""
    if (earlier := run.earlier_call(escalation)) is None:
        return None
    found = differences(earlier.arguments, escalation.arguments)
    return {
        "tools": [earlier.tool, escalation.asked_tool or earlier.tool],
        "rows": [
            {
                "label": excerpts.of(path) or "arguments",
                "sides": [in_context(each, context=160, longest=4000, most=40) for each in sides],
            }
            for path, *sides in found[:_MOST_DIFFERENCES]
        ],
        "more": len(found[_MOST_DIFFERENCES:]),
        "same": earlier.arguments == escalation.arguments,
    }


def chapter(run: Run, attempt: Attempt, path: Path, excerpts: Excerpts) -> dict[str, Any]:
    """One failure, its diagnosis, and the repair that followed or waits for approval."""
    failure, diagnosis, trace = attempt.failure, attempt.diagnosis, attempt.trace
    assert failure is not None
    after = following(run, attempt)
    repair = after.repair if after else run.escalation and run.escalation.repair
    chosen = blamed(run, attempt)
    others = [each for each in diagnosis.suspects if each != chosen] if diagnosis else []
    level = diagnosis.about_level if diagnosis else []
    end = symptom(attempt)
    checks = trace.steps[end].checks if end < len(trace.steps) else trace.checks
    hops: list[Any] = [_location(trace, index) for index in path]
    if (extra := len(hops) - _MOST_HOPS) > 1:
        hops[_MOST_HOPS // 2 : -_MOST_HOPS // 2] = [extra]
    return {
        "attempt": attempt.number,
        "kind": failure.kind,
        "error": failure.error and failure.error.type,
        "message": excerpts.of(failure.message),
        "location": _location(trace, end),
        "checks": [verdict.check for verdict in checks if not verdict.passed],
        "diagnosed": diagnosis is not None,
        "method": diagnosis and diagnosis.method,
        "abstained": diagnosis and diagnosis.abstained,
        "blamed": chosen and _suspect(chosen, trace, excerpts),
        "level": [_location(trace, each.step) for each in level[:_MOST_SUSPECTS]],
        "level_count": len(level),
        "others": [_suspect(each, trace, excerpts) for each in others[:_MOST_SUSPECTS]],
        "other_count": len(others),
        "path": hops,
        "repair": repair and _repair(repair, trace, excerpts),
        "outcome": after and _outcome(run, after),
        "work": after and work(after),
        "passed": excerpts.of([dict(v) for v in after.trace.checks if v.passed]) if after else [],
        "comparisons": comparisons(attempt, after, excerpts) if after else [],
    }


def following(run: Run, attempt: Attempt) -> Attempt | None:
    return next((later for each, later in pairwise(run.attempts) if each is attempt), None)


def blamed(run: Run, attempt: Attempt) -> Suspect | None:
    """The suspect that was repaired, which need not be the first."""
    after = following(run, attempt)
    if after and after.repair and after.repair.suspect:
        return after.repair.suspect
    return next(iter(attempt.diagnosis.suspects), None) if attempt.diagnosis else None


def symptom(attempt: Attempt) -> int:
    step, end = attempt.failure and attempt.failure.step, len(attempt.trace.steps)
    return step if isinstance(step, int) and 0 <= step < end else end


def cause_path(run: Run, attempt: Attempt) -> Path:
    """The shortest way by which the blamed step's work reached the failure; empty if none shows."""
    suspect, steps, end = blamed(run, attempt), attempt.trace.steps, symptom(attempt)
    if suspect is None or attempt.failure is None or not steps:
        return []
    view = DataFlow(attempt.trace, attempt.failure, Context())
    last = steps[end] if end < len(steps) else view.children[None][-1]
    towards: dict[int, int] = {last.index: end}
    queue = deque([last])
    while queue and suspect.step not in towards:
        step = queue.popleft()
        # In a conversation, each message answers the one before it.
        earlier = steps[step.index - 1 : step.index] if step.role else []
        for source in view.sources(step) + earlier:
            if source.index not in towards:
                towards[source.index] = step.index
                queue.append(source)
    if suspect.step not in towards:
        # A final check reads the whole state, and whatever tools have done.
        return [suspect.step, end] if end == len(steps) else []
    path = [suspect.step]
    while path[-1] != end:
        path.append(towards[path[-1]])
    return path


def how_it_ran(step: Step) -> str:
    """`kept` from an earlier attempt, `replayed` with all its calls from the record, or `ran`."""
    if step.kept:
        return "kept"
    replayed = [call.replayed for call in step.model_calls]
    replayed += [call.outcome == "replayed" for call in step.tool_calls]
    return "replayed" if replayed and all(replayed) else "ran"


def work(attempt: Attempt) -> dict[str, int]:
    ways = [how_it_ran(step) for step in attempt.trace.steps]
    return {name: ways.count(name) for name in ("kept", "replayed", "ran")}


def _outcome(run: Run, attempt: Attempt) -> str:
    return "failed again" if attempt.failure else str(run.status)


def _location(trace: Trace, index: int) -> dict[str, Any]:
    is_step = 0 <= index < len(trace.steps)
    name = step_name(trace.steps[index]) if is_step else "result"
    return {"index": index if is_step else len(trace.steps), "name": name, "is_step": is_step}


def _suspect(suspect: Suspect, trace: Trace, excerpts: Excerpts) -> dict[str, Any]:
    location = _location(trace, suspect.step)
    return {
        "location": location,
        "agent": location["name"]
        if location["name"].endswith(f"/{suspect.agent}")
        else suspect.agent,
        "category": str(suspect.category),
        "kind": suspect.kind,
        "confidence": round(suspect.confidence * 100),
        "reason": excerpts.of(suspect.reason),
        "evidence": excerpts.of(suspect.evidence),
    }


def _repair(repair: Repair, failed: Trace, excerpts: Excerpts) -> dict[str, Any]:
    changes = [
        text
        for change in repair.changes
        for text in (
            change.model and f"Switched to {change.model}.",
            change.blocked_tools and f"Blocked {', '.join(change.blocked_tools)}.",
            change.trim_to and f"Trimmed prompts to {change.trim_to:,} characters.",
        )
        if text
    ]
    waited = [f"Waited {repair.wait:.1f} s."] if repair.wait else []
    return {
        "action": repair.action,
        "rule": repair.rule,
        "origin": None
        if repair.restart or not repair.steps
        else _location(failed, min(repair.steps)),
        "notes": list(dict.fromkeys([*waited, *changes, *repair.notes])),
        "guidance": excerpts.of(repair.guidance),
    }


def _line(value: Any, excerpts: Excerpts, limit: int = _LINE) -> str:
    # Masked as data first, since a key's name may be all that marks a secret.
    masked = mask_data(excerpts.of(value))
    text = masked if isinstance(masked, str) else json.dumps(masked, ensure_ascii=False)
    return "" if value is None else text if len(text) <= limit else f"{text[: limit - 1]}…"
