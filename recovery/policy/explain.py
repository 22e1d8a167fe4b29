"""Shows what a policy would do about the failures of a stored run."""

from __future__ import annotations

from collections.abc import Mapping

from recovery.policy.actions import ACTIONS
from recovery.policy.match import find_rule
from recovery.policy.model import Policy
from recovery.policy.search.choose import decide
from recovery.policy.situation import Action, Situation
from recovery.values import Failure, Repair, Run, Suspect
from recovery.values.budget import Balance, in_allowance
from recovery.values.trace import Value


class Match(Value):
    """The rule that one suspect falls under, and its actions."""

    suspect: Suspect | None
    rule: str | None
    ladder: list[str]


class Explanation(Value):
    """What a policy would do about one failed attempt."""

    attempt: int
    failure: Failure
    matches: list[Match]
    """The rule that each suspect falls under."""
    repair: Repair
    """What the policy chooses, given the repairs that the run had made by then."""
    withheld: str | None = None
    """Why the mode or the budget would keep the repair from starting at once."""
    actual: Repair | None = None
    """What the run did next."""


def explain(policy: Policy, run: Run) -> list[Explanation]:
    """One explanation for each failed attempt. A user's own action is taken to apply."""
    own = {rung.action for rule in policy.rules for rung in rule.do} - ACTIONS.keys()
    actions = {name: _presumed(name) for name in own}
    return [
        _explain(policy, run, count, attempt.failure, actions)
        for count, attempt in enumerate(run.attempts, 1)
        if attempt.failure
    ]


def _explain(
    policy: Policy, run: Run, count: int, failure: Failure, actions: Mapping[str, Action]
) -> Explanation:
    attempts = run.attempts[:count]
    number, diagnosis = attempts[-1].number, attempts[-1].diagnosis
    effects = [effect for effect in run.effects if effect.attempt <= number]
    suspects: list[Suspect | None] = list(diagnosis.suspects if diagnosis else ())
    matches = []
    for suspect in suspects or [None]:
        rule = find_rule(Situation(policy, attempts, failure, suspect))
        ladder = [
            rung.action + (f" x{rung.times}" if rung.times > 1 else "")
            for rung in (rule.do if rule else ())
        ]
        matches.append(Match(suspect=suspect, rule=str(rule) if rule else None, ladder=ladder))
    balance = Balance.of(policy.budget, attempts)
    counted = in_allowance(attempts)
    repair = decide(policy, counted, actions=actions, effects=effects, balance=balance)
    return Explanation(
        attempt=number,
        failure=failure,
        matches=matches,
        repair=repair,
        withheld=_withheld(policy, repair, balance.refusal_of(repair, failure)),
        actual=run.attempts[count].repair if count < len(run.attempts) else None,
    )


def _withheld(policy: Policy, repair: Repair, refusal: str | None) -> str | None:
    if policy.mode == "observe":
        return "The mode is observe, so nothing would be done."
    if repair.action in ("escalate", "abort"):
        return None
    if refusal:
        return f"The run would fail: {refusal}."
    return "The mode is approve, so a person would be asked." if policy.mode == "approve" else None


def _presumed(name: str) -> Action:
    def action(situation: Situation) -> Repair:
        steps = (situation.step.index,) if situation.step else ()
        note = "This action is yours, and was not called."
        return Repair(action=name, steps=steps, restart=not steps, notes=[note])

    return action
