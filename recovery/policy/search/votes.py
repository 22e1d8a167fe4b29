"""Spends tokens in place of checks, where the check does not say which of many answers is wrong.

One new answer for each of n branches leaves up to 2 to the n combinations, and a run has only a
few checks. Right answers agree and wrong ones scatter, so a vote picks the combination to try.
"""

from __future__ import annotations

from recovery.learning.samples import Sample
from recovery.policy.search.belief import Belief, suspects_by_place
from recovery.policy.search.plan import Plan, Planner
from recovery.values import Attempt, Change, Repair
from recovery.values.repair import Vote

_DRAWS = 3
"""The fewest in which a new answer can come twice after a stray one."""
_CROWD = 3
"""With fewer answers in doubt, the checks can try every combination."""


def with_votes(
    repair: Repair, plan: Plan, planner: Planner, belief: Belief, failed: Attempt
) -> Repair:
    is_told = any(each.named for each in suspects_by_place(failed).values())
    if is_told or any(change.alters for change in repair.changes):
        return repair
    changed, after = {change.step for change in repair.changes}, planner.after(plan)
    voters = [
        sample
        for where, sample in belief.made_of[-1].items()
        if (repair.restart or sample.step.index in repair.steps)
        and sample.step.index not in changed
        and where not in after
        and _can_vote(sample)
    ]
    draws = planner.times_affordable(plan, _DRAWS)
    if len(voters) < _CROWD or draws < 2:
        return repair
    votes = [
        Change(step=each.step.index, vote=Vote(answers=_answers(belief, each), draws=draws))
        for each in voters
    ]
    note = f"{len(votes)} steps are each asked up to {draws} times, until an answer comes twice."
    update = {"changes": [*repair.changes, *votes], "notes": [*repair.notes, note]}
    return repair.model_copy(update=update)


def _can_vote(sample: Sample) -> bool:
    """Prose never comes twice, and log-probabilities say for nothing what a vote would."""
    calls = sample.step.model_calls
    is_plain = len(calls) == 1 and not calls[0].tools
    return is_plain and sample.is_reply_short and sample.certainty is None


def _answers(belief: Belief, like: Sample) -> tuple[str, ...]:
    calls = (call for sample in belief.pool[like.request] for call in sample.calls)
    return tuple(dict.fromkeys(reply for call in calls for reply in (*call.outvoted, call.reply)))
