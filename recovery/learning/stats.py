"""Which agents of a workflow fail, how, and which repairs work at what cost."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from pydantic import Field

from recovery.learning.labels import is_targeted
from recovery.values import Attempt, Category, Run, Status, Suspect, Usage
from recovery.values.trace import Value
from recovery.values.waits import is_repair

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
    """Tries after which the run passed its checks, with no person's help."""
    escalated: int = 0
    """Tries that ended with a person, whatever came of it."""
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
    """The part of `usage` that went to diagnoses and repairs. Work after a mere wait is none."""
    repaired: int
    """Recovered runs that took a repair, and not only a wait."""
    assisted: int
    """Recovered runs in which a person decided something."""
    tokens_per_recovery: float | None
    cost_usd_per_recovery: float | None
    """All of `repair_usage`, the tries that failed included, for each of the `repaired` runs."""
    agents: list[AgentStats]
    """The most often confirmed first."""
    repairs: list[RepairStats]
    """The most often tried first."""


class Spending(NamedTuple):
    """A run's usage in three parts. A wait carries on the work of the attempt before it."""

    first: Usage
    diagnoses: Usage
    repairs: Usage


def spending(run: Run) -> Spending:
    tries = _tries(run)
    repaired = [attempt for _, attempts in tries for attempt in attempts]
    first = run.attempts[: len(run.attempts) - len(repaired)]
    diagnoses = Usage.total(map(_diagnosis_usage, run.attempts))
    return Spending(_work(first), diagnoses, _work(repaired))


def summarize(runs: Iterable[Run]) -> list[WorkflowStats]:
    """Figures for each workflow name, from runs or their outlines, the latest first."""
    by_name = defaultdict(list)
    for run in runs:
        by_name[run.name].append(run)
    return [_workflow(name, named) for name, named in by_name.items()]


def _workflow(name: str, runs: Sequence[Run]) -> WorkflowStats:
    failed = [run for run in runs if run.attempts and run.attempts[0].failure]
    on_repairs = Usage.total(spent.diagnoses + spent.repairs for spent in map(spending, failed))
    recovered = [run for run in runs if run.status == Status.RECOVERED]
    repaired = sum(bool(_tries(run)) for run in recovered)
    return WorkflowStats(
        name=name,
        runs=len(runs),
        statuses=dict(Counter(run.status for run in runs).most_common()),
        failures=dict(
            Counter(f.kind for r in failed if (f := r.attempts[0].failure)).most_common()
        ),
        usage=Usage.total(run.usage for run in runs),
        repair_usage=on_repairs,
        repaired=repaired,
        assisted=sum(any(each.escalation for each in run.decisions) for run in recovered),
        tokens_per_recovery=on_repairs.tokens / repaired if repaired else None,
        cost_usd_per_recovery=on_repairs.cost_usd / repaired if repaired else None,
        agents=sorted(_agents(failed), key=lambda row: (-row.confirmed, -row.blamed)),
        repairs=sorted(_repairs(failed), key=lambda row: (-row.tried, -row.worked)),
    )


def _agents(runs: Sequence[Run]) -> Iterable[AgentStats]:
    rows: dict[tuple[str, Category, str], AgentStats] = {}
    for run in runs:
        blamed = [
            a.diagnosis.suspects[0] for a in run.attempts if a.diagnosis and a.diagnosis.suspects
        ]
        repair = next((attempts[0].repair for _, attempts in reversed(_tries(run))), None)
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
        asked_in = {each.attempt for each in run.decisions if each.escalation}
        asked_in |= {len(run.attempts)} if run.status == Status.ESCALATED else set()
        for failed, attempts in _tries(run):
            repair, last = attempts[0].repair, attempts[-1]
            escalated = any(attempt.number in asked_in for attempt in attempts)
            undecided = last.failure is None and run.status.resumable and not escalated
            if repair is None or undecided or repair.action == "keep_result":
                continue
            won = last is run.attempts[-1] and run.status == Status.RECOVERED
            agent = repair.suspect.agent if repair.suspect and is_targeted(repair) else None
            if (repair.action, agent) not in rows:
                rows[repair.action, agent] = RepairStats(action=repair.action, agent=agent)
            row = rows[repair.action, agent]
            row.tried += 1
            row.worked += won and not escalated
            row.escalated += escalated
            row.usage += _diagnosis_usage(failed) + _work(attempts)
    return rows.values()


def _tries(run: Run) -> list[tuple[Attempt, list[Attempt]]]:
    """For each repair, the attempt that failed, and the repair's own with the waits after it."""
    tries: list[tuple[Attempt, list[Attempt]]] = []
    for failed, attempt in pairwise(run.attempts):
        if is_repair(failed, attempt):
            tries.append((failed, []))
        if tries:
            tries[-1][1].append(attempt)
    return tries


def _work(attempts: Iterable[Attempt]) -> Usage:
    return Usage.total(_less(each.usage, _diagnosis_usage(each)) for each in attempts)


def _diagnosis_usage(attempt: Attempt) -> Usage:
    return attempt.diagnosis.usage if attempt.diagnosis else Usage()


def _less(whole: Usage, part: Usage) -> Usage:
    return Usage(
        **{name: getattr(whole, name) - getattr(part, name) for name in Usage.model_fields}
    )
