"""Decides what to do about a failed attempt."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from recovery.errors import UsageError
from recovery.learning import RunHistory
from recovery.learning.labels import is_news
from recovery.policy.actions import ACTIONS
from recovery.policy.actions.stop import BEYOND_REPAIR, stop_reason
from recovery.policy.guidance import remark
from recovery.policy.match import find_rule
from recovery.policy.model import Policy
from recovery.policy.search.crossing import crosses, crossing_discount, going_forward
from recovery.policy.search.history import History, step_key
from recovery.policy.search.incurable import BUG_REPAIRS, as_caught_error, is_bug
from recovery.policy.search.ladder import STOPS, Ladder, Turn
from recovery.policy.search.rewind import (
    Weighted,
    affordable,
    combine,
    reach_back,
    without_stale_hints,
)
from recovery.policy.situation import Action, Situation
from recovery.values import Attempt, Category, Diagnosis, EffectRecord, Repair, Suspect
from recovery.values.budget import Balance
from recovery.values.waits import can_wait_out, without_waits

# Even a suspect with no confidence gets its turn once the others have failed.
_LEAST_CONFIDENCE = 0.03
_FEW_SUSPECTS = 3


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
    is left to try, the action is `abort`. The caller enforces the budget and the mode.
    `worked` has, by lane and visit, the action that mended a step's failure in an earlier run.
    A repair that can finish on the `balance`, by default that of `attempts`, goes first.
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
    worked = past.worked if past else {}
    known = {**ACTIONS, **(actions or {})}
    ladders = [
        (priority, Ladder(situation, rule, history, known, _proven(situation, worked)))
        for priority, situation in _candidates(overall, diagnosis, history)
        if (rule := find_rule(situation))
    ]
    # A ladder that the user wrote is followed as written.
    if is_bug(overall) and all(each.rule.source.startswith("default.yaml") for _, each in ladders):
        why = f"{BUG_REPAIRS} repairs left the exception as it was, so it looks like a bug in code"
        return Repair(action="abort", reason=stop_reason(overall, why))
    repair = _pick(ladders, overall, balance)
    if repair is None:
        why = "No repair is left to try" if ladders else "No rule of the policy matches"
        why = BEYOND_REPAIR.get(overall.condition or "", why)
        return Repair(action="abort", reason=stop_reason(overall, why))
    if diagnosis.rewind_to is not None and overall.condition is None:
        repair = reach_back(repair, overall, diagnosis.rewind_to)
    return going_forward(without_stale_hints(repair), overall)


def _proven(situation: Situation, worked: Mapping[tuple[str, int], str]) -> str | None:
    step = situation.step
    return worked.get((step.lane or step.node, step.visit)) if step else None


def _beyond_rewinding(overall: Situation, diagnosis: Diagnosis) -> bool:
    # Evidence abstains when it finds nothing; a judge, when it finds that no step is at fault.
    judged = diagnosis.method != "evidence" and diagnosis.abstained
    return bool(judged) and not diagnosis.suspects and overall.condition is None


def _candidates(
    overall: Situation, diagnosis: Diagnosis, history: History
) -> list[tuple[float, Situation]]:
    """Each suspect with its priority, best first."""
    steps = overall.trace.steps
    suspects = [suspect for suspect in diagnosis.suspects if 0 <= suspect.step < len(steps)]
    if overall.condition and overall.step:
        suspects = [_where_it_surfaced(overall, overall.step.index, suspects)]
    ranked = []
    confidence = 1.0
    least = _LEAST_CONFIDENCE * _FEW_SUSPECTS / max(len(suspects), _FEW_SUSPECTS)
    for suspect in suspects:
        # The diagnosis's order stands, even where its confidences disagree with it.
        confidence = min(confidence, max(suspect.confidence, least))
        new_mistake = suspect.hint and is_news(suspect.reason, overall.attempts[:-1])
        discount = 1 if new_mistake else history.discount(step_key(steps[suspect.step]))
        priority = confidence * discount
        ranked.append((priority, replace(overall, suspect=suspect)))
    return sorted(ranked, key=lambda pair: -pair[0]) or [(1.0, overall)]


def _where_it_surfaced(overall: Situation, index: int, suspects: list[Suspect]) -> Suspect:
    """A provider's or the network's error is dealt with at the call that met it."""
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


def _pick(ladders: list[tuple[float, Ladder]], overall: Situation, left: Balance) -> Repair | None:
    proposals = [(priority, found) for priority, ladder in ladders if (found := ladder.climb())]
    if not proposals:
        return None
    stops = [found.repair for _, found in proposals if found.repair.action in STOPS]
    if stops and not left.repairs:
        # The other suspects will never be tried, so there is nothing to wait for.
        return stops[0]
    turn = min(found.turn for _, found in proposals)
    ranked: list[Weighted] = [
        (priority * crossing_discount(found.repair, overall), found.repair)
        for priority, found in proposals
        if found.turn == turn
    ]
    ranked.sort(key=lambda pair: -pair[0])
    if not crosses(ranked[0][1], overall):
        # A repair of several suspects at once goes back as far as the earliest.
        ranked = [pair for pair in ranked if not crosses(pair[1], overall)]
    if turn != Turn.STOP and ranked[0][1].action not in STOPS:
        overdue = [(1.0, due) for _, ladder in ladders if (due := ladder.overdue_restart())]
        ranked = affordable([*overdue[:1], *ranked], overall.trace, left.tokens)
        if overdue and ranked[0] is overdue[0]:
            return ranked[0][1]
    return combine(ranked, overall.trace, left=left.repairs, made=left.spent.repairs)
