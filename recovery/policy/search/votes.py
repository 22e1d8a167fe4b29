"""Spends tokens in place of checks, of which a run has only a few.

An answer that is known to be wrong is not worth a check, so it is drawn again on the spot. Where
the check does not say which of n answers is wrong, one new answer for each leaves up to 2 to the n
combinations. Right answers agree and wrong ones scatter, so a vote picks the one to try.
"""

from __future__ import annotations

from recovery.learning.samples import Sample
from recovery.policy.search.belief import Belief, suspects_by_place
from recovery.policy.search.plan import Plan, Planner
from recovery.values import Attempt, Change, Repair
from recovery.values.repair import Vote

_REFUTED = 0.9
"""The doubt from which an answer counts as wrong."""
_DRAWS_TO_DIFFER = 6
"""Enough that one draw in three gets past a favourite mistake nine times in ten."""
_DRAWS_TO_AGREE = 3
"""The fewest in which a new answer can come twice after a stray one."""
_CROWD = 3
"""With fewer answers in doubt, the checks can try every combination."""


def with_votes(
    repair: Repair, plan: Plan, planner: Planner, belief: Belief, failed: Attempt
) -> Repair:
    changed, after = {change.step for change in repair.changes}, planner.after(plan)
    if None in changed:
        return repair
    redrawn = [
        sample
        for where, sample in belief.made_of[-1].items()
        if (repair.restart or sample.step.index in repair.steps)
        and sample.step.index not in changed
        and where not in after
        and _can_vote(sample)
    ]
    refuted = {each.request: _refuted(belief, each) for each in redrawn}
    # Log-probabilities say for nothing what agreement would.
    voters = [each for each in redrawn if each.certainty is None]
    is_told = any(each.named for each in suspects_by_place(failed).values())
    if is_told or len(voters) < _CROWD or any(change.alters for change in repair.changes):
        voters = [each for each in redrawn if refuted[each.request] and _may_differ(belief, each)]
        quorum, most, goal = 1, _DRAWS_TO_DIFFER, "is not known to be wrong"
    else:
        quorum, most, goal = 2, _DRAWS_TO_AGREE, "comes twice"
    if not voters or (draws := planner.times_affordable(plan, most)) < 2:
        return repair
    votes = []
    for each in voters:
        vote = Vote(
            draws=draws,
            quorum=quorum,
            earlier=tuple(dict.fromkeys(sample.reply for sample in belief.pool[each.request])),
            refuted=refuted[each.request],
            by_figure=each.is_figure,
        )
        votes.append(Change(step=each.step.index, vote=vote))
    asked = ", ".join(each.step.lane for each in voters)
    note = f"Asked up to {draws} times, until an answer {goal}: {asked}."
    update = {"changes": [*repair.changes, *votes], "notes": [*repair.notes, note]}
    return repair.model_copy(update=update)


def _can_vote(sample: Sample) -> bool:
    """Prose never comes twice."""
    calls = sample.step.model_calls
    return len(calls) == 1 and not calls[0].tools and (sample.is_reply_short or sample.is_figure)


def _may_differ(belief: Belief, like: Sample) -> bool:
    """A model that has only ever repeated itself is guided before it is asked over and over."""
    was_guided = any(each.is_altered for each in belief.pool[like.request])
    return was_guided or belief.rates.varies(like) == 1


def _refuted(belief: Belief, like: Sample) -> tuple[str, ...]:
    by_reply = {each.reply: each for each in belief.pool[like.request] if each.is_used}
    return tuple(reply for reply, each in by_reply.items() if belief.doubt(each) >= _REFUTED)
