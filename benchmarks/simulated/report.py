"""The suite's results as Markdown tables and a curve."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

from benchmarks.curves import Outcome, paired_difference, paired_ratio, svg
from benchmarks.simulated.arms import BUDGET
from benchmarks.simulated.cases import SHAPES, Case, draw_case

Rows = dict[tuple[int, str], dict[str, Any]]
"""By seed and arm."""

RIVAL = "restart with the failure"
_EARLY = 1.5
"""An early point of the curve, at which a guided restart has had one whole try."""
_GROUPS: dict[str, Callable[[Case], bool]] = {
    "all": lambda case: True,
    "a message or an exception": lambda case: case.shows != "bare False",
    "… that names the value": lambda case: case.shows != "bare False" and case.detail == "value",
    "… that names the field": lambda case: case.shows != "bare False" and case.detail == "field",
    "… that names a symptom": lambda case: case.shows != "bare False" and case.detail == "symptom",
    "bare `False`": lambda case: case.shows == "bare False",
    "two faults": lambda case: len(case.faults) == 2,
    **{shape: lambda case, shape=shape: case.shape == shape for shape in SHAPES},
}


def tables(rows: Rows) -> str:
    cases = [draw_case(seed) for seed in dict.fromkeys(seed for seed, _ in rows)]
    arms = list(dict.fromkeys(arm for _, arm in rows))
    repairable = [case for case in cases if case.repairable]
    unlike = [
        case.seed for case in cases if len({rows[case.seed, a]["first_tokens"] for a in arms}) > 1
    ]
    parts = [f"{len(cases)} simulated workflows, of which {len(repairable)} can be repaired."]
    if unlike:
        parts.append(f"The first attempt's tokens differ between arms for the seeds {unlike}.")
    if repairable:
        parts.append(_by_arm(rows, cases, repairable, arms))
    if repairable and "ours" in arms and len(arms) > 1:
        parts.append(_against_each(rows, repairable, [arm for arm in arms if arm != "ours"]))
    if repairable and RIVAL in arms:
        parts += [
            _by_group(rows, repairable, arm) for arm in ("ours", "ours, seen before") if arm in arms
        ]
    return "\n\n".join(parts)


def chart(rows: Rows) -> str:
    arms: dict[str, list[Outcome]] = {}
    for (_, arm), row in rows.items():
        outcome = Outcome(row["recovered"], row["tokens"] / row["healthy_tokens"])
        arms.setdefault(arm, []).append(outcome)
    return svg(
        arms,
        title=f"{len(rows) // len(arms)} simulated workflows, those beyond repair included",
        x_label="tokens allowed for repairs, in healthy runs of the workflow",
        budget=BUDGET,
    )


def _column(rows: Rows, cases: Sequence[Case], arm: str, name: str) -> list[float]:
    return [rows[case.seed, arm][name] for case in cases]


def _at_once(rows: Rows, cases: Sequence[Case], arm: str) -> float:
    found = (rows[case.seed, arm] for case in cases)
    return fmean(row["recovered"] and row["repairs"] == 1 for row in found)


def _by_arm(rows: Rows, cases: list[Case], repairable: list[Case], arms: list[str]) -> str:
    def line(arm: str) -> list[str]:
        recovered = sum(_column(rows, cases, arm, "recovered"))
        return [
            arm,
            f"{fmean(_column(rows, repairable, arm, 'recovered')):.1%}",
            f"{_at_once(rows, repairable, arm):.1%}",
            f"{fmean(_column(rows, cases, arm, 'calls')):.1f}",
            f"{sum(_column(rows, cases, arm, 'tokens')) / recovered:,.0f}" if recovered else "",
            f"{sum(_column(rows, cases, arm, 'duplicates'))}",
        ]

    headings = [
        "arm",
        "repairable runs recovered",
        "by the first repair",
        "model calls a failed run",
        "tokens a recovery",
        "duplicated effects",
    ]
    return _table(headings, map(line, arms))


def _against_each(rows: Rows, repairable: list[Case], others: list[str]) -> str:
    def line(arm: str) -> list[str]:
        ours, theirs = (_column(rows, repairable, each, "recovered") for each in ("ours", arm))
        early = (_recovered_early(rows, repairable, each) for each in ("ours", arm))
        return [arm, f"{paired_difference(*early):+.1%}", f"{paired_difference(ours, theirs):+.1%}"]

    headings = [
        "ours, less",
        f"recovered with {_EARLY} healthy runs' tokens for repairs",
        "with the whole budget",
    ]
    return _table(headings, map(line, others))


def _recovered_early(rows: Rows, cases: Sequence[Case], arm: str) -> list[float]:
    found = (rows[case.seed, arm] for case in cases)
    return [row["recovered"] and row["tokens"] <= _EARLY * row["healthy_tokens"] for row in found]


def _by_group(rows: Rows, repairable: list[Case], arm: str) -> str:
    def line(name: str, cases: list[Case]) -> list[str]:
        def pair(column: str) -> tuple[list[float], list[float]]:
            return _column(rows, cases, arm, column), _column(rows, cases, RIVAL, column)

        ours, theirs = pair("recovered")
        return [
            name,
            str(len(cases)),
            f"{fmean(ours):.1%}",
            f"{_at_once(rows, cases, arm):.1%}",
            f"{paired_difference(ours, theirs):+.1%}",
            f"{paired_ratio(*pair('calls')):.2f}",
            f"{paired_ratio(*pair('tokens')):.2f}",
        ]

    groups = {name: list(filter(holds, repairable)) for name, holds in _GROUPS.items()}
    headings = [
        arm,
        "runs",
        "recovered",
        "by the first repair",
        "recovered, less the restart's",
        "model calls, over the restart's",
        "tokens, over the restart's",
    ]
    return _table(headings, (line(name, cases) for name, cases in groups.items() if cases))


def _table(headings: list[str], lines: Iterable[list[str]]) -> str:
    rows = [headings, ["---"] * len(headings), *lines]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
