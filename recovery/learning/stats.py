"""Which agents of a workflow fail, how, and which repairs work at what cost."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from pydantic import Field

from recovery.learning.labels import is_targeted
from recovery.values import Attempt, Category, Run, Status, Suspect, Usage
from recovery.values.trace import Value

__all__ = ["summarize"]


class AgentStats(Value):
    """One way in which one agent fails. Each run counts once."""

    agent: str
    category: Category
    kind: str
    blamed: int = 0
    """Runs in which a diagnosis ranked it first, or a repair was aimed at it."""
    confirmed: int = 0
    """Runs that a repair of it alone recovered."""
    example: str = ""
    """The id of the latest such run, a confirmed one if there is one."""
    reason: str = ""
    """Why it was blamed in that run."""


class RepairStats(Value):
    """How often one action was tried on one agent, how often it worked, and its cost."""

    action: str
    agent: str | None
    """None for a restart, or a repair of several suspects at once."""
    tried: int = 0
    worked: int = 0
    """Tries after which the run passed its checks."""
    usage: Usage = Field(default_factory=Usage)
    """Of all the tries, each with the diagnosis that led to it."""


class WorkflowStats(Value):
    """The outcomes, failures and repairs of all runs with one name."""

    name: str
    runs: int
    statuses: dict[Status, int]
    failures: dict[str, int]
    """Runs by the kind of their first failure."""
    usage: Usage
    repair_usage: Usage
    """The part of `usage` that went to diagnoses and repairs."""
    agents: list[AgentStats]
    """The most often confirmed first."""
    repairs: list[RepairStats]
    """The most often tried first."""


def summarize(runs: Iterable[Run]) -> list[WorkflowStats]:
    """Figures for each workflow name, from runs or their outlines, the latest first."""
    by_name = defaultdict(list)
    for run in runs:
        by_name[run.name].append(run)
    return [_workflow(name, named) for name, named in by_name.items()]


def _workflow(name: str, runs: Sequence[Run]) -> WorkflowStats:
    failed = [run for run in runs if run.attempts and run.attempts[0].failure]
    usage = Usage.total(run.usage for run in runs)
    later = (attempt.usage for run in failed for attempt in run.attempts[1:])
    first = (_diagnosis_usage(run.attempts[0]) for run in failed)
    return WorkflowStats(
        name=name,
        runs=len(runs),
        statuses=dict(Counter(run.status for run in runs).most_common()),
        failures=dict(
            Counter(f.kind for r in failed if (f := r.attempts[0].failure)).most_common()
        ),
        usage=usage,
        repair_usage=Usage.total([*first, *later]),
        agents=sorted(_agents(failed), key=lambda row: (-row.confirmed, -row.blamed)),
        repairs=sorted(_repairs(failed), key=lambda row: (-row.tried, -row.worked)),
    )


def _agents(runs: Sequence[Run]) -> Iterable[AgentStats]:
    rows: dict[tuple[str, Category, str], AgentStats] = {}
    for run in runs:
        blamed = [
            a.diagnosis.suspects[0] for a in run.attempts if a.diagnosis and a.diagnosis.suspects
        ]
        repair = run.attempts[-1].repair
        proved = (
            run.status == Status.RECOVERED and repair and is_targeted(repair) and repair.suspect
        )
        blamed += [a.repair.suspect for a in run.attempts if a.repair and a.repair.suspect]
        for key, suspect in {_row_key(each): each for each in blamed}.items():
            if key not in rows:
                rows[key] = AgentStats(agent=key[0], category=key[1], kind=key[2])
            row, is_confirmed = rows[key], suspect is proved
            if not row.blamed or (is_confirmed and not row.confirmed):
                row.example, row.reason = run.id, suspect.reason
            row.blamed += 1
            row.confirmed += is_confirmed
    return rows.values()


def _row_key(suspect: Suspect) -> tuple[str, Category, str]:
    return suspect.agent, suspect.category, suspect.kind


def _repairs(runs: Sequence[Run]) -> Iterable[RepairStats]:
    rows: dict[tuple[str, str | None], RepairStats] = {}
    for run in runs:
        for failed, attempt in pairwise(run.attempts):
            won = attempt is run.attempts[-1] and run.status == Status.RECOVERED
            undecided = attempt.failure is None and run.status.resumable
            if (repair := attempt.repair) is None or undecided:
                continue
            agent = repair.suspect.agent if repair.suspect and is_targeted(repair) else None
            if (repair.action, agent) not in rows:
                rows[repair.action, agent] = RepairStats(action=repair.action, agent=agent)
            row = rows[repair.action, agent]
            row.tried += 1
            row.worked += won
            row.usage += _diagnosis_usage(failed) + _less(attempt.usage, _diagnosis_usage(attempt))
    return rows.values()


def _diagnosis_usage(attempt: Attempt) -> Usage:
    return attempt.diagnosis.usage if attempt.diagnosis else Usage()


def _less(whole: Usage, part: Usage) -> Usage:
    return Usage(
        **{name: getattr(whole, name) - getattr(part, name) for name in Usage.model_fields}
    )
