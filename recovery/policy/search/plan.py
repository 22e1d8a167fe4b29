"""Puts moves together into the repair with the best chance for its cost.

A plan begins from any earlier attempt, and gives each suspect at most one move. Its score is its
chance over its cost. The best is found by changing one move at a time until no change helps.

The cost includes a price for using up a repair: one whole run, shared among the repairs that are
left. So the search is frugal at first, and goes wide as they run out.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from recovery.learning.samples import Sample, StepId, place
from recovery.policy.search.belief import Belief, Use
from recovery.policy.search.flow import Prices, dependents, guidance_tokens
from recovery.values import Attempt, Repair, Trace
from recovery.values.budget import Balance, Cost

_CALL = 200
"""What a model call's time is worth in tokens. Without it, guidance would never pay on a short
prompt, however much it had to say."""
_VARIED = 16
"""How many of the most doubted suspects have their moves varied. This bounds the work."""
_BASES = 3
"""How many attempts, the latest and those with the best values, a plan may begin from."""


@dataclass(frozen=True, eq=False)
class Move:
    """One rung's repair for one suspect."""

    repair: Repair
    suspect: StepId | None
    unasked: float = 1.0
    """The chance that it needs nobody's decision about an effect."""
    sample: Sample | None = None
    """The sample from the pool that it puts in the step's place, if it draws none."""


@dataclass(frozen=True, eq=False)
class Plan:
    """Moves to make on the attempt at `base`."""

    base: int
    moves: Mapping[StepId | None, Move]

    def changed(self, suspect: StepId | None, move: Move | None) -> Plan:
        others = {key: each for key, each in self.moves.items() if key != suspect}
        return replace(self, moves={**others, suspect: move} if move else others)


_Options = dict[StepId, list[Move]]


class Planner:
    """Prices and compares the plans for one failure."""

    def __init__(self, attempts: Sequence[Attempt], belief: Belief, balance: Balance) -> None:
        self._attempts, self._belief, self._balance = attempts, belief, balance
        self.latest = len(attempts) - 1
        self._trace = attempts[-1].trace
        self._prices = Prices(attempts)
        self._tokens = cache(lambda base: self._prices.tokens(attempts[base].trace))
        self._dependents = cache(self._find_dependents)
        self._uses, self._paid_for = cache(self._find_uses), cache(self._find_paid_for)
        self._guidance = cache(lambda move: guidance_tokens(move.repair, self._trace))
        whole = sum(tokens + _CALL for tokens in self._tokens(self.latest).values()) or _CALL
        self._price = whole / max(balance.repairs, 1)
        self._recall = 1 - 1 / max(balance.repairs, 1)

    def alone(self, move: Move) -> Plan:
        return Plan(self.latest, {move.suspect: move})

    def refusal(self, plan: Plan, times: int = 1) -> str | None:
        """Why the budget could not see this plan to the end of the run, if so."""
        tokens = self._cost(plan) * times
        drawn = self._paid_for(plan)
        # Steps may run side by side, so only the longest is sure to be waited for.
        seconds = (s.seconds for s in self._trace.steps if place(s) in drawn)
        usd = tokens * self._prices.usd_per_token
        # The balance wants something left over, but a plan may take the very last token.
        return self._balance.refusal(
            Cost(0, max(math.ceil(tokens) - 1, 0), usd, max(seconds, default=0.0) * times)
        )

    def times_affordable(self, plan: Plan, most: int) -> int:
        """How many times over the budget could pay for the plan."""
        return next((times for times in range(most, 1, -1) if not self.refusal(plan, times)), 1)

    def best(self, joining: Sequence[Move], alone: Sequence[Move]) -> Plan | None:
        """None if no affordable plan has any chance. The most doubted suspects come first."""
        # Of two plans that are as good the first is taken, so a restart is the floor.
        plans = [self.alone(move) for move in alone]
        for base in self._bases(joining):
            plans += self._grown(Plan(base, {}), joining)
        best = max(plans, key=self._score)
        return best if self._score(best)[0] > 0 else None

    def best_with(self, required: Move, joining: Sequence[Move]) -> Plan:
        others = [move for move in joining if move.suspect != required.suspect]
        return max(self._grown(self.alone(required), others), key=self._score)

    def _grown(self, start: Plan, moves: Sequence[Move]) -> list[Plan]:
        """The best plans that are found from the narrowest and from the widest."""
        made = self._belief.made_of[start.base]
        options: _Options = {}
        for move in moves:
            own = made.get(move.suspect) if move.suspect else None
            if own and (move.sample is None or move.sample.request == own.request):
                options.setdefault(place(own.step), []).append(move)
        return [self._improve(plan, options) for plan in (start, self._widest(start, options))]

    def after(self, plan: Plan) -> set[StepId]:
        """The steps that the plan's moves may give another input."""
        return set().union(*(self._dependents(plan.base, where) for where in self._uses(plan)))

    def _bases(self, moves: Sequence[Move]) -> list[int]:
        """Attempts that made other requests than the latest, if the pool may be drawn on."""
        made_of = self._belief.made_of
        if not any(move.sample for move in moves):
            return [self.latest]
        by_requests = {
            frozenset(sample.request for sample in made.values()): base
            for base, made in enumerate(made_of)
        }
        others = [base for base in by_requests.values() if base != self.latest and made_of[base]]
        others.sort(key=lambda base: sum(map(self._belief.doubt, made_of[base].values())))
        return [self.latest, *others[: _BASES - 1]]

    def _widest(self, plan: Plan, options: _Options) -> Plan:
        """Each suspect gets the move that is best for its own step, whatever it costs."""
        for suspect, moves in options.items():
            chances = {move: self._own_chance(plan.base, suspect, move) for move in (None, *moves)}
            plan = plan.changed(suspect, max(chances, key=lambda move: chances[move]))
        return plan

    def _own_chance(self, base: int, suspect: StepId, move: Move | None) -> float:
        sample = self._belief.made_of[base][suspect]
        return round(self._belief.comes_right(sample, _use(move) if move else sample), 9)

    def _improve(self, plan: Plan, options: _Options) -> Plan:
        score = self._score(plan)
        while True:
            scored = ((self._score(each), each) for each in _neighbours(plan, options))
            found, neighbour = max(scored, key=lambda pair: pair[0], default=(score, plan))
            if found <= score:
                return plan
            score, plan = found, neighbour

    def _score(self, plan: Plan) -> tuple[float, float]:
        """A plan past the budget ranks below all others. Of two equals the cheaper is better."""
        tokens = self._cost(plan)
        if not plan.moves or self.refusal(plan):
            return -1, -tokens if plan.moves else -math.inf
        uses, after = self._uses(plan), self.after(plan)
        # A wrong draw costs more than a look in the pool if later draws were made on top of it.
        recall = 0 if after & self._tokens(plan.base).keys() else self._recall
        chance = self._belief.chance(plan.base, uses, after, recall)
        chance *= min(move.unasked for move in plan.moves.values())
        cost = tokens + _CALL * len(self._paid_for(plan)) + self._price
        # Rounding keeps the order of additions from deciding between equals.
        return float(f"{chance / cost:.9g}"), -tokens

    def _find_uses(self, plan: Plan) -> dict[StepId, Use]:
        uses: dict[StepId, Use] = {}
        for suspect, move in plan.moves.items():
            aimed = (
                self._belief.made_of[plan.base] if move.repair.restart else aims(move, self._trace)
            )
            uses |= {where: _use(move) for where in aimed if where == suspect or where not in uses}
        return uses

    def _find_paid_for(self, plan: Plan) -> set[StepId]:
        """The model steps that the plan may have to draw."""
        with_model = self._tokens(plan.base).keys()
        if any(move.repair.restart for move in plan.moves.values()):
            return set(with_model)
        drawn = {where for where, use in self._uses(plan).items() if not isinstance(use, Sample)}
        return with_model & (drawn | self.after(plan))

    def _cost(self, plan: Plan) -> float:
        """In tokens, up to the end of the run."""
        steps = sum(self._tokens(plan.base)[where] for where in self._paid_for(plan))
        unreached = self._prices.unreached(self._attempts[plan.base].trace)
        return round(steps + unreached + sum(map(self._guidance, plan.moves.values())), 3)

    def _find_dependents(self, base: int, where: StepId) -> set[StepId]:
        trace = self._attempts[base].trace
        step = next((each for each in trace.steps if place(each) == where), None)
        return dependents(trace, step) if step else set()


def aims(move: Move, trace: Trace) -> list[StepId]:
    """The suspect, and the steps through which the move reaches it, such as a planner."""
    others = (place(trace.steps[index]) for index in move.repair.steps)
    return [*([move.suspect] if move.suspect else []), *others]


def _use(move: Move) -> Use:
    return move.sample or ("altered" if any(c.alters for c in move.repair.changes) else "plain")


def _neighbours(plan: Plan, options: _Options) -> Iterator[Plan]:
    for suspect, moves in list(options.items())[:_VARIED]:
        for move in (None, *moves):
            if move is not plan.moves.get(suspect):
                yield plan.changed(suspect, move)
