"""The suite's counts and paired intervals, as Markdown."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.curves import Outcome, paired_difference, paired_ratio
from benchmarks.real.arms import OURS, Result


@dataclass(frozen=True)
class Row:
    """One task's first attempt, and each arm's result if that failed."""

    task: str
    workflow: str
    first_tokens: int
    failure: str | None
    """Of the first attempt."""
    arms: dict[str, Result]
    """Empty if the first attempt passed."""


def outcomes(rows: Sequence[Row], arm: str) -> list[Outcome]:
    """Tokens are in first attempts' worth, so that long and short tasks share a curve."""
    return [
        Outcome(row.arms[arm].correct, row.arms[arm].tokens / row.first_tokens)
        for row in rows
        if row.arms
    ]


def report(rows: Sequence[Row], budget: float) -> str:
    failed = [row for row in rows if row.arms]
    if not failed:
        return f"No first attempt failed in {len(rows)} tasks, so there is nothing to compare."
    groups = {
        name: [row for row in failed if row.workflow == name]
        for name in sorted({row.workflow for row in failed})
    }
    lines = [f"{len(failed)} of {len(rows)} first attempts failed. Runs recovered:", ""]
    lines += _counts({**groups, "all": failed})
    baselines = [arm for arm in failed[0].arms if arm != OURS]
    if OURS in failed[0].arms and baselines:
        # The curve's earlier points, and then each workflow's end of it.
        # Half steps too, since a restart that costs about one attempt just misses a whole number.
        less = (halves / 2 for halves in range(math.ceil(2 * budget) - 1, 2, -1))
        points = [("all", failed, allowed) for allowed in (budget, *less)]
        points += [(name, group, budget) for name, group in groups.items() if len(groups) > 1]
        headings = ("runs", "tokens allowed", "against", "recovered", "ratio", "points", "verdict")
        lines += ["", "With paired 95% intervals:", "", _line(*headings), "|---" * 7 + "|"]
        lines += [_comparison(*point, arm) for point in points for arm in baselines]
    return "\n".join(lines)


def _counts(groups: dict[str, list[Row]]) -> list[str]:
    failed = groups["all"]
    columns = [f"{name}, of {len(group)}" for name, group in groups.items()]
    headings = ["arm", *columns, "false `recovered`", "tokens spent", "tokens a recovery"]
    lines = [_line(*headings), "|---" * len(headings) + "|"]
    for arm in failed[0].arms:
        results = [row.arms[arm] for row in failed]
        counts = [sum(row.arms[arm].correct for row in group) for group in groups.values()]
        false = sum(result.passed and not result.correct for result in results)
        tokens = sum(result.tokens for result in results)
        each = f"{tokens / counts[-1]:,.0f}" if counts[-1] else ""
        lines.append(_line(arm, *counts, false, f"{tokens:,}", each))
    return lines


def _comparison(name: str, failed: Sequence[Row], allowed: float, arm: str) -> str:
    ours, theirs = ([_within(row, each, allowed) for row in failed] for each in (OURS, arm))
    ratio = paired_ratio(ours, theirs)
    points = paired_difference([100 * each for each in ours], [100 * each for each in theirs])
    verdict = "a win" if points.value > 0 else "a loss"
    if not points.excludes(0):
        verdict = "no difference shown"
    counts = f"{sum(ours)} to {sum(theirs)}"
    return _line(name, f"{allowed:g}", arm, counts, f"{ratio:.2f}", f"{points:+.0f}", verdict)


def _within(row: Row, arm: str, allowed: float) -> bool:
    return row.arms[arm].correct and row.arms[arm].tokens <= round(allowed * row.first_tokens)


def _line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"
