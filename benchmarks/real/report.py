"""The suite's counts and paired intervals, as Markdown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.curves import Outcome, paired_difference, paired_ratio
from benchmarks.real.arms import OURS, Result


@dataclass(frozen=True)
class Row:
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


def report(rows: Sequence[Row]) -> str:
    failed = [row for row in rows if row.arms]
    if not failed:
        return f"No first attempt failed in {len(rows)} tasks, so there is nothing to compare."
    groups = {
        name: [row for row in failed if row.workflow == name]
        for name in sorted({row.workflow for row in failed})
    }
    groups["all"] = failed
    columns = [f"{name}, of {len(group)}" for name, group in groups.items()]
    lines = [
        f"{len(failed)} of {len(rows)} first attempts failed. Runs recovered:",
        "",
        _line("arm", *columns, "false `recovered`", "tokens spent"),
        "|---" * (len(columns) + 3) + "|",
    ]
    for arm in failed[0].arms:
        results = [row.arms[arm] for row in failed]
        lines.append(
            _line(
                arm,
                *(sum(_recovered(group, arm)) for group in groups.values()),
                sum(result.passed and not result.correct for result in results),
                f"{sum(result.tokens for result in results):,}",
            )
        )
    baselines = [arm for arm in failed[0].arms if arm != OURS]
    if OURS in failed[0].arms and baselines:
        header = _line("ours against", "ratio (95%)", "difference in points (95%)", "verdict")
        lines += ["", header, "|---" * 4 + "|", *(_comparison(failed, arm) for arm in baselines)]
    return "\n".join(lines)


def _comparison(failed: Sequence[Row], arm: str) -> str:
    ours, theirs = _recovered(failed, OURS), _recovered(failed, arm)
    ratio = paired_ratio(ours, theirs)
    points = paired_difference([100 * each for each in ours], [100 * each for each in theirs])
    verdict = "a win" if points.value > 0 else "a loss"
    if not points.excludes(0):
        verdict = "no difference shown"
    return _line(arm, f"{ratio:.2f}", f"{points:+.0f}", verdict)


def _recovered(rows: Sequence[Row], arm: str) -> list[bool]:
    return [row.arms[arm].correct for row in rows]


def _line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"
