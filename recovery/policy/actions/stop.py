"""End the run, and say why."""

from __future__ import annotations

from itertools import groupby, pairwise

from recovery.policy.guidance import failure_text, fill_template, remark
from recovery.policy.options import Stop
from recovery.policy.situation import Situation
from recovery.values import Repair, Trace

BEYOND_REPAIR = {
    "auth": "The credentials were refused, and no rewind mends that. Check the key",
    "quota": "The quota is used up, and no rewind mends that. Raise it, or add a switch_model rule",
    "refusal": "The model refused the request. Change the request, or add a switch_model rule",
    "denied": "One of the workflow's own guards stopped it, and no repair goes round a guard",
}


def escalate(situation: Situation) -> Repair:
    return Repair(action="escalate", reason=_reason(situation, "The policy asks for a person"))


def abort(situation: Situation) -> Repair:
    return Repair(action="abort", reason=_reason(situation, "The policy says to abort"))


def _reason(situation: Situation, usual: str) -> str:
    template = Stop.model_validate(dict(situation.options)).reason
    if template:
        return stop_reason(situation, fill_template(template, situation, situation.step))
    return stop_reason(situation, BEYOND_REPAIR.get(situation.condition or "", usual))


def stop_reason(situation: Situation, why: str) -> str:
    """Why the run stops, what was tried, and how it last failed."""
    tried = [
        _label(following.repair, failed.trace)
        for failed, following in pairwise(situation.attempts)
        if following.repair
    ]
    runs = [(name, len(list(same))) for name, same in groupby(tried)]
    listed = ", ".join(name if count == 1 else f"{name} ({count} times)" for name, count in runs)
    return (
        f"{why.rstrip('. ')}."
        + (f" Tried {listed}." if listed else "")
        + f" The failure: {remark(failure_text(situation.failure))}"
    )


def _label(repair: Repair, trace: Trace) -> str:
    aimed_at = {each.step for each in repair.changes if not each.vote} or set(repair.steps)
    agents = dict.fromkeys(
        step.agent or step.node for step in trace.steps if step.index in aimed_at
    )
    return f"{repair.action} on {' + '.join(agents)}" if agents else repair.action
