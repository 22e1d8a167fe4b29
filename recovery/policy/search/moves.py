"""Everything that the policy, the effects and the budget allow for one failure, and the pick."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from recovery.learning import RunHistory
from recovery.learning.samples import StepId, place
from recovery.policy.model import Rule
from recovery.policy.search.assembly import assemble, reuse
from recovery.policy.search.belief import Belief
from recovery.policy.search.crossing import gambles_on_act, going_forward, unasked
from recovery.policy.search.history import History
from recovery.policy.search.ladder import STOPS, Ladder, Stage
from recovery.policy.search.plan import Move, Planner
from recovery.policy.search.votes import with_votes
from recovery.policy.situation import Action, Situation
from recovery.values import Repair
from recovery.values.budget import Balance

_JOINED = ("retry", "revise_prompt", "replan")
"""The actions that several suspects can be given in one repair."""


class Search:
    """Picks among the moves of a failure's suspects."""

    def __init__(self, overall: Situation, past: RunHistory, balance: Balance) -> None:
        self._overall, self._balance = overall, balance
        self._belief = Belief(overall.attempts, past)
        self._planner = Planner(overall.attempts, self._belief, balance)
        self.refusal: str | None = None
        """Why the budget refused a move, if it did."""

    def pick(
        self,
        suspects: Sequence[tuple[Situation, Rule]],
        history: History,
        actions: Mapping[str, Action],
    ) -> Repair | None:
        ladders = [Ladder(each, rule, history, actions, self._admits) for each, rule in suspects]
        staged: dict[Stage, list[tuple[Ladder, Move]]] = {stage: [] for stage in Stage}
        for ladder in ladders:
            for stage, repair in ladder.offers():
                staged[stage].append((ladder, self._move(ladder, repair)))
            staged[Stage.NOW] += [(ladder, move) for move in self._from_pool(ladder)]
        if not self._balance.repairs:
            # The other suspects will never be tried, so there is nothing to wait for.
            offered = (move.repair for each in staged.values() for _, move in each)
            if stop := next((each for each in offered if each.action in STOPS), None):
                return stop
        return next(filter(None, (self._best(each) for each in staged.values() if each)), None)

    def _best(self, offers: list[tuple[Ladder, Move]]) -> Repair | None:
        """The most doubted suspect leads. If a user wrote its ladder, its next rung is made."""
        offers.sort(key=lambda pair: -self._doubt(pair[0]) * pair[1].unasked)
        ladder, lead = offers[0]
        if lead.repair.action in STOPS or not (ladder.is_best_first or _joins(lead.repair)):
            return lead.repair
        joining = [move for _, move in offers if _joins(move.repair)]
        if ladder.is_best_first:
            plan = self._planner.best(joining, self._on_their_own(offers, joining))
        else:
            plan = self._planner.best_with(lead, joining)
        if plan is None:
            return None
        chosen = [move for _, move in offers if move in plan.moves.values()]
        redrawable = {move.suspect for move in joining if move.repair.is_redraw}
        after = {where for where in self._planner.after(plan) if where in redrawable}
        repair = assemble(plan, chosen, self._belief, self._overall.attempts, after)
        if not ladder.is_best_first:
            return repair
        return with_votes(repair, plan, self._planner, self._belief, self._overall.attempts[-1])

    def _doubt(self, ladder: Ladder) -> float:
        where = _where(ladder)
        return 1.0 if where is None else self._belief.doubt(self._belief.made_of[-1][where])

    def _on_their_own(self, offers: list[tuple[Ladder, Move]], joining: list[Move]) -> list[Move]:
        """The moves that join no other, such as a restart, which every suspect's ladder offers."""
        # Guidance that is written for each step is better than one text for all.
        models = {where for where, sample in self._belief.made_of[-1].items() if sample.calls}
        can_guide_each = models <= {move.suspect for move in joining if move.repair.guidance}
        found: dict[str, Move] = {}
        for ladder, move in offers:
            repair = move.repair
            is_needless = repair.restart and repair.guidance and can_guide_each
            if ladder.is_best_first and not (
                _joins(repair) or repair.action in STOPS or is_needless
            ):
                found.setdefault(repair.rung, move)
        return list(found.values())

    def _move(self, ladder: Ladder, repair: Repair) -> Move:
        repair = going_forward(repair, self._overall)
        where = None if repair.restart else _where(ladder)
        return Move(repair, where, unasked(repair, self._overall))

    def _admits(self, ladder: Ladder, repair: Repair) -> bool:
        move = self._move(ladder, repair)
        if ladder.is_best_first and not any(change.alters for change in repair.changes):
            made = self._belief.made_of[-1]
            drawn = [made[move.suspect]] if move.suspect in made else list(made.values())
            if gambles_on_act(repair, ladder.situation):
                return False
            if drawn and all(map(self._belief.rates.repeats_itself, drawn)):
                return False
        refusal = self._planner.refusal(self._planner.alone(move))
        self.refusal = self.refusal or refusal
        return refusal is None

    def _from_pool(self, ladder: Ladder) -> Iterator[Move]:
        """A `retry` that need not be paid for: each other value that the step has given."""
        situation, where = ladder.situation, _where(ladder)
        if not (ladder.is_best_first and any(rung.action == "retry" for rung in ladder.rule.do)):
            return
        if where not in self._belief.made_of[-1] or situation.step is None:
            return
        retry = Repair(
            action="retry",
            rule=str(ladder.rule),
            suspect=situation.suspect,
            steps=(situation.step.index,),
        )
        if gambles_on_act(retry, situation):
            return
        for sample in self._belief.alternatives(where):
            changes = [reuse(sample, situation.step, situation.attempts)]
            repair = retry.model_copy(update={"changes": changes})
            yield replace(self._move(ladder, retry), repair=repair, sample=sample)


def _where(ladder: Ladder) -> StepId | None:
    step = ladder.situation.step
    return place(step) if step and ladder.situation.suspect else None


def _joins(repair: Repair) -> bool:
    return repair.action in _JOINED and bool(repair.steps)
