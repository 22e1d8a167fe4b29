"""What the workflow's checks say of wrong work. The wording varies with the seed."""

from __future__ import annotations

from collections.abc import Mapping

from benchmarks.simulated.agents import number, read
from benchmarks.simulated.cases import Case

_WRONG_VALUE = (
    "{field}: expected {right}, got {wrong}",
    "{wrong} does not match our records",
    "rejected by the back office: '{wrong}' is not acceptable here",
    "The {field} should be {right}, but the report says {wrong}.",
)
_MISSING_VALUE = (
    "the report does not mention {right}",
    "{field} {right} is missing",
    "nothing was prepared for {right}",
)
_WRONG_FIELD = ("the {field} is wrong", "audit failed at: {field}", "please look at the {field}")
_SYMPTOMS = (
    "the final figure is {last}, expected {right_last}",
    "{last} is out of balance with the ledger",
    "the customer turned the report down",
    "reconciliation failed (code 17)",
    "quality score 0.{score} is below the threshold",
)


def problem(case: Case, replies: Mapping[str, str], truth: Mapping[str, str]) -> str | None:
    """What is wrong with the replies so far, by job; None if nothing is."""
    jobs = [job for job in case.jobs if job.name in replies and job.role != "router"]
    for job in jobs:
        for field in (*job.carries, job.result):
            wrong, right = read(replies[job.name], field), read(truth[job.name], field)
            if wrong == right:
                continue
            styles = {
                "value": _WRONG_VALUE if wrong else _MISSING_VALUE,
                "field": _WRONG_FIELD,
                "symptom": _SYMPTOMS,
            }[case.detail]
            last, right_last = (
                read(each[jobs[-1].name], jobs[-1].result) for each in (replies, truth)
            )
            style = styles[number(case.seed, "wording") % len(styles)]
            if "last}" in style and last == right_last:
                style = _SYMPTOMS[2]
            return style.format(
                field=field,
                wrong=wrong,
                right=right,
                last=last,
                right_last=right_last,
                score=10 + number(wrong, field) % 60,
            )
    return None
