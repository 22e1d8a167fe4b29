"""The suite's table, as Markdown. Trials of one task share replies, so intervals are over tasks."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from benchmarks.curves import Interval, Outcome, bootstrap, ratio
from benchmarks.real.arms import OURS, RESTARTS, Result
from benchmarks.real.measure import Row

_HEADINGS = ("shape", "arm", "recovered", "false `recovered`", "tokens")
_AGAINST = ("recovered per token", "points more recovered")


def report(rows: Sequence[Row]) -> str:
    """Tokens are a failed run's, in first attempts' worth. The last two columns compare an arm
    with the restart that did better at each.
    """
    lines = [_line(*_HEADINGS, *_AGAINST), "|---" * (len(_HEADINGS) + len(_AGAINST)) + "|"]
    for shape in dict.fromkeys(row.shape for row in rows):
        lines += _lines(shape, [row for row in rows if row.shape == shape])
    return "\n".join(lines)


def outcomes(rows: Sequence[Row], arm: str) -> list[Outcome]:
    return [Outcome(row.result.right, _spent(row.result)) for row in rows if row.arm == arm]


def _lines(shape: str, rows: Sequence[Row]) -> list[str]:
    arms = sorted({row.arm for row in rows}, key=lambda arm: (arm != OURS, arm))
    by_task = {arm: _by_task(rows, arm) for arm in arms}
    restarts = [by_task[arm] for arm in RESTARTS if arm in by_task]
    lines: list[str] = []
    for arm, tasks in by_task.items():
        results = [result for task in tasks for result in task]
        against = _against(tasks, restarts) if restarts and arm not in RESTARTS else None
        lines.append(
            _line(
                "" if lines else f"{shape}: {len(results)} runs of {len(tasks)} tasks",
                arm,
                f"{_recovered(tasks) / len(results):.0%}",
                sum(each.passed and not each.right for each in results),
                f"{_tokens(tasks) / len(results):.2f}",
                *((f"{against[0]:.2f}", f"{against[1]:+.0f}") if against else ("", "")),
            )
        )
    return lines


_Tasks = Sequence[Sequence[Result]]


def _by_task(rows: Sequence[Row], arm: str) -> _Tasks:
    own = sorted((row for row in rows if row.arm == arm), key=lambda row: (row.task, row.trial))
    return [[row.result for row in same] for _, same in groupby(own, lambda row: row.task)]


def _against(ours: _Tasks, restarts: Sequence[_Tasks]) -> tuple[Interval, Interval]:
    thriftier = max(restarts, key=_per_token)
    stronger = max(restarts, key=_recovered)

    def per_token(chosen: Sequence[int]) -> float:
        return ratio(*(_per_token([arm[at] for at in chosen]) for arm in (ours, thriftier)))

    def points(chosen: Sequence[int]) -> float:
        gained = _recovered([ours[at] for at in chosen]) - _recovered(
            [stronger[at] for at in chosen]
        )
        return 100 * gained / sum(len(ours[at]) for at in chosen)

    return bootstrap(len(ours), per_token), bootstrap(len(ours), points)


def _recovered(tasks: _Tasks) -> int:
    return sum(result.right for task in tasks for result in task)


def _tokens(tasks: _Tasks) -> float:
    return sum(_spent(result) for task in tasks for result in task)


def _per_token(tasks: _Tasks) -> float:
    return ratio(_recovered(tasks), _tokens(tasks))


def _spent(result: Result) -> float:
    """In first attempts' worth, so that long and short tasks weigh the same."""
    return result.tokens / result.first_tokens


def _line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"
