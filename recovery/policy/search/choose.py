"""Decides what to do about a failed attempt."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from recovery.errors import UsageError
from recovery.learning import RunHistory
from recovery.policy.actions import ACTIONS
from recovery.policy.actions.stop import BEYOND_REPAIR, stop_reason
from recovery.policy.guidance import remark
from recovery.policy.match import find_rule
from recovery.policy.model import Policy, Rule
from recovery.policy.search.assembly import reach_back, without_stale_hints
from recovery.policy.search.belief import suspects_by_place
from recovery.policy.search.crossing import going_forward
from recovery.policy.search.history import History
from recovery.policy.search.incurable import BUG_REPAIRS, as_caught_error, is_bug
from recovery.policy.search.ladder import Ladder
from recovery.policy.search.moves import Search
from recovery.policy.search.verdicts import refusals, upholding
from recovery.policy.situation import Action, Situation
from recovery.values import Attempt, Category, Diagnosis, EffectRecord, Repair, Suspect
from recovery.values.budget import Balance
from recovery.values.waits import can_wait_out, without_waits


def decide(
    policy: Policy,
    attempts: Sequence[Attempt],
    *,
    actions: Mapping[str, Action] | None = None,
    effects: Sequence[EffectRecord] = (),
    past: RunHistory | None = None,
    balance: Balance | None = None,
) -> Repair:
    """The repair for the last attempt's failure, under a policy from `load_policy`.

    It runs nothing and remembers nothing: what was tried is read from `attempts`. When nothing
    is left that the `balance` can pay for, the action is `abort`. The caller counts the repairs
    and enforces the mode. `past` is what earlier runs teach of this failure.
    """
    if not attempts or attempts[-1].failure is None:
        raise UsageError("There is nothing to decide: the last attempt did not fail.")
    failure, diagnosis = attempts[-1].failure, attempts[-1].diagnosis or Diagnosis()
    balance = balance or Balance.of(policy.budget, attempts)
    if not can_wait_out(failure):
        attempts = without_waits(attempts)
    overall = Situation(policy, attempts, failure, None, effects)
    if _beyond_rewinding(overall, diagnosis):
        why = f"No rewind can mend this: {remark(diagnosis.abstained or '')}"
        return Repair(action="escalate", reason=stop_reason(overall, why))

    history = History(attempts, overall.failure)
    overall = as_caught_error(overall) or overall
    known = {**ACTIONS, **(actions or {})}
    if overall.condition is not None:
        return _answer_condition(overall, diagnosis, history, known)

    refused = refusals(overall.trace, failure)
    suspects = _with_rules(overall, {step.index for step in refused})
    if is_bug(overall) and all(rule.order == "best_first" for _, rule in suspects):
        why = f"{BUG_REPAIRS} repairs left the exception as it was, so it looks like a bug in code"
        return Repair(action="abort", reason=stop_reason(overall, why))
    search = Search(overall, past or RunHistory(), balance)
    repair = search.pick(suspects, history, known)
    if repair is None:
        return _giving_up(overall, has_rule=bool(suspects), refusal=search.refusal)
    if diagnosis.rewind_to is not None:
        repair = going_forward(reach_back(repair, overall, diagnosis.rewind_to), overall)
    return upholding(without_stale_hints(repair, overall), refused, attempts[-1].number)


def _beyond_rewinding(overall: Situation, diagnosis: Diagnosis) -> bool:
    # Evidence abstains when it finds nothing; a judge, when it finds that no step is at fault.
    judged = diagnosis.method != "evidence" and diagnosis.abstained
    return bool(judged) and not diagnosis.suspects and overall.condition is None


def _with_rules(overall: Situation, refused: set[int]) -> list[tuple[Situation, Rule]]:
    """Each suspect that a rule matches. A gate that said no needs a rule that names it."""
    suspects = suspects_by_place(overall.attempts[-1]).values()
    situations = [replace(overall, suspect=each) for each in suspects] or [overall]
    return [
        (each, rule)
        for each in situations
        if (rule := find_rule(each))
        if not (each.suspect and each.suspect.step in refused) or rule.when.node or rule.when.agent
    ]


def _answer_condition(
    overall: Situation, diagnosis: Diagnosis, history: History, actions: Mapping[str, Action]
) -> Repair:
    """A provider's or the network's error is dealt with at the call that met it, with no search."""
    suspect = next(iter(diagnosis.suspects), None)
    if overall.step is not None:
        suspect = _where_it_surfaced(overall, overall.step.index, diagnosis.suspects)
    situation = replace(overall, suspect=suspect)
    rule = find_rule(situation)
    offers = Ladder(situation, rule, history, actions).offers() if rule else ()
    if first := min(offers, key=lambda offer: offer[0], default=None):
        return going_forward(first[1], overall)
    return _giving_up(overall, has_rule=rule is not None)


def _giving_up(overall: Situation, *, has_rule: bool, refusal: str | None = None) -> Repair:
    why = refusal or ("No repair is left to try" if has_rule else "No rule of the policy matches")
    why = BEYOND_REPAIR.get(overall.condition or "", why)
    return Repair(action="abort", reason=stop_reason(overall, why))


def _where_it_surfaced(overall: Situation, index: int, suspects: list[Suspect]) -> Suspect:
    for suspect in suspects:
        if suspect.step == index:
            return suspect
    step, tool = overall.trace.steps[index], overall.failure.tool
    usual = Category.TOOL_CALL if tool else Category.UNKNOWN
    return Suspect(
        step=index,
        agent=step.agent or step.node,
        category=suspects[0].category if suspects else usual,
        kind=suspects[0].kind if suspects else "",
        reason=f"Its call failed ({overall.condition}).",
        confidence=1.0,
        tool=tool,
    )
