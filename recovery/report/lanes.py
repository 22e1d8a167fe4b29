"""Lays out the drawings: attempts as branches, and each attempt's steps in their agents' lanes."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

from recovery.report.details import step_name
from recovery.report.story import Path, blamed, how_it_ran, symptom, work
from recovery.values import Attempt, Run, Step

_ROW = 28
"""A lane's height in pixels, as in the style sheet."""
_WIDTH = 520
_WIDEST_COLUMN = 76
_GAP = 10
_WORTH_MARKING = 0.1

Lane = tuple[str, ...]
"""An agent, after the agents that it works inside."""


def branches(run: Run) -> list[dict[str, Any]]:
    """Where each attempt leaves the one before it and where it ends, in percent of the width."""
    scale = 96 / max(1, *(len(attempt.trace.steps) for attempt in run.attempts))
    return [
        {
            "fork": round(1 + work(attempt)["kept"] * scale, 2),
            "end": round(1 + len(attempt.trace.steps) * scale, 2),
        }
        for attempt in run.attempts
    ]


def lanes(run: Run, attempt: Attempt, path: Path) -> dict[str, Any]:
    steps, failure, cause = attempt.trace.steps, attempt.failure, blamed(run, attempt)
    names, rows = _rows(steps)
    longest = max(len(each.trace.steps) for each in run.attempts) + 1
    column = max(16 + 7 * len(str(longest)) + _GAP - 6, min(_WIDTH // longest, _WIDEST_COLUMN))
    ranked = attempt.diagnosis.suspects if attempt.diagnosis else []
    suspects = {each.step for each in ranked if each.confidence >= _WORTH_MARKING}
    failed_step = symptom(attempt) if failure else None
    repeats = set(failure.related) if failure else set()

    def mark(index: int, row: int, name: str, tags: dict[str, object]) -> dict[str, Any]:
        tags |= {"blamed": cause and index == cause.step, "symptom": index == failed_step}
        return {
            "index": index,
            "name": name,
            "x": _GAP + index * column,
            "y": row * _ROW + 4,
            "tags": " ".join(tag for tag, holds in tags.items() if holds),
        }

    marks = [
        mark(
            step.index,
            rows[name],
            step_name(step),
            {
                how_it_ran(step): True,
                step.status: step.status != "ok",
                "cached": step.cached,
                "suspect": step.index in suspects and not (cause and cause.step == step.index),
                "repeat": step.index in repeats,
                "guided": how_it_ran(step) == "ran"
                and any(call.guidance for call in step.model_calls),
                "effect": any(c.effect in ("reversible", "irreversible") for c in step.tool_calls),
            },
        )
        for step, name in zip(steps, names, strict=True)
    ]
    outcome = "failed" if failure else str(run.status)
    if attempt.trace.output is not None or attempt.trace.checks or failed_step == len(steps):
        passed = outcome in ("recovered", "succeeded")
        marks.append(mark(len(steps), len(rows), "result", {"result": True, "passed": passed}))
    size = column - _GAP
    return {
        "number": attempt.number,
        "action": attempt.repair and attempt.repair.action,
        "outcome": outcome,
        "work": work(attempt),
        "spent": attempt.usage.tokens,
        "lanes": [*rows, *[("result",)] * (len(marks) - len(steps))],
        "marks": marks,
        "size": size,
        "row": _ROW,
        "width": len(marks) * column + _GAP,
        "arrows": [_arrow(marks[a], marks[b], size) for a, b in pairwise(path)],
    }


def _rows(steps: list[Step]) -> tuple[list[Lane], dict[Lane, int]]:
    """Each step's lane, and each lane's row. An inner agent stands under the one around it."""
    of_step: list[Lane] = []
    order: dict[Lane, tuple[int, ...]] = {(): ()}
    for step in steps:
        outer, agent = () if step.parent is None else of_step[step.parent], step.agent or step.node
        lane = outer[: outer.index(agent) + 1] if agent in outer else (*outer, agent)
        order.setdefault(lane, (*order[lane[:-1]], step.index))
        of_step.append(lane)
    return of_step, {lane: row for row, lane in enumerate(sorted(order, key=order.__getitem__)[1:])}


def _arrow(source: dict[str, Any], target: dict[str, Any], size: int) -> str:
    """An SVG path: along the source's lane, then up or down into the target."""
    x, y, middle = source["x"], source["y"] + 10, target["x"] + size // 2
    forward = target["x"] > x
    start = f"M{x + size if forward else x} {y}"
    if source["y"] == target["y"]:
        return f"{start}H{target['x'] - 2 if forward else target['x'] + size + 2}"
    down = target["y"] > source["y"]
    corner = f"H{middle - (8 if forward else -8)}Q{middle} {y} {middle} {y + (8 if down else -8)}"
    return f"{start}{corner}V{target['y'] - 2 if down else target['y'] + 22}"
