"""Which of the values seen so far are right, and so how likely a plan is to pass.

Each request has a few hypotheses: one of its values is the right one, none is, or all are and
differ only in wording. A hypothesis is weighed by how well it predicts the request's draws, and by
the diagnoses. Requests are independent but for one fact: every failed attempt held a wrong value.
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from recovery.learning import RunHistory
from recovery.learning.labels import signature
from recovery.learning.samples import Request, Sample, StepId, place, samples, stable_order
from recovery.policy.search.rates import Rates
from recovery.values import Attempt, Category, Suspect

Use = Sample | Literal["plain", "altered"]
"""What a plan does with a step: takes a sample from the pool, or draws one of either kind."""

_FAULTS = 2.0
"""How many wrong steps a failed run is expected to hold, before any evidence."""
_SURE = 50.0
"""The most by which one diagnosis multiplies or divides a value's odds of being wrong."""
_SETBACK = 3.0
"""The same, for the values of an attempt that drew more complaints than another."""
_ONLY_WORDING = 0.8
"""That any wording of a step's prose will do, if one does. For an answer it is the complement."""
_SAME_MISTAKE = 0.6
"""That a second wrong draw repeats the first."""
_CALIBRATED = 0.9
"""How far an answer's own probability is trusted: even a sure model errs, and a guess may hit."""
_REMEMBERED = 8
"""The latest failures that must be explained. The work doubles with each."""
_UNSUSPECTED = 16
"""How many such steps are weighed. They can be reached only by a restart, so a few will do."""
_COMPLAINT = re.compile(r"[;,\n]|\band\b")


@dataclass(frozen=True)
class _Hypothesis:
    """One account of a request's values."""

    weight: float
    right: Collection[str]
    explains: int
    """A bit for each failed attempt in which, by this account, the request had a wrong value."""
    next_right: Mapping[str, float]
    """That a plain or an altered draw would be right."""


class Belief:
    """What the run's failed attempts say of its suspects' samples."""

    def __init__(self, attempts: Sequence[Attempt], past: RunHistory) -> None:
        self._attempts = attempts
        self._suspects = [_with_the_unsuspected(attempt) for attempt in attempts]
        places = {where for suspects in self._suspects for where in suspects}
        self.pool: dict[Request, list[Sample]] = defaultdict(list)
        """Each request's samples, oldest first."""
        self.made_of: list[dict[StepId, Sample]] = [{} for _ in attempts]
        """Each attempt's samples, in the order of their steps."""
        for sample in sorted(samples(attempts, places), key=self._order):
            self.pool[sample.request].append(sample)
            self.made_of[sample.attempt][place(sample.step)] = sample
        self.rates = Rates(map(_draws, self.pool.values()), past)
        self._unexplored = {key for key, seen in self.pool.items() if len(_draws(seen)) == 1}
        explicable = [at for at, made in enumerate(self.made_of) if made][-_REMEMBERED:]
        self._bits = {at: 1 << bit for bit, at in enumerate(explicable)}
        self._hypotheses = {key: self._weigh(seen) for key, seen in self.pool.items()}
        self._total = self._explained(0, {}, ()) or 1.0

    def chance(
        self, base: int, uses: Mapping[StepId, Use], after: Collection[StepId], recall: float
    ) -> float:
        """That the attempt at `base` passes when it is made again with these uses.

        Its other steps stay as they were, but those in `after` are drawn again once a step
        before them has changed. A request's first redraw is also worth what it teaches: `recall`
        is the chance that later repairs go back to a right value that it replaced.
        """
        kept: dict[StepId, Use] = {**self.made_of[base], **uses}
        if any(isinstance(use, Sample) for use in uses.values()) and self._was_tried(kept, after):
            return 0.0  # The steps after these have their own record, in that attempt.
        return self._explained(base, kept, after, recall) / self._total

    def _was_tried(self, uses: Mapping[StepId, Use], but: Collection[StepId]) -> bool:
        wanted = {where: use for where, use in uses.items() if where not in but}
        return any(
            all(
                isinstance(use, Sample) and where in made and made[where].value == use.value
                for where, use in wanted.items()
            )
            for made in self.made_of
        )

    def comes_right(self, sample: Sample, use: Use) -> float:
        """That this use of the sample's step gives a right value, whatever the others give."""
        return self._explained(sample.attempt, {place(sample.step): use}, ()) / self._total

    def doubt(self, sample: Sample) -> float:
        """That this sample is wrong."""
        return round(1 - self.comes_right(sample, sample), 9)

    def alternatives(self, where: StepId) -> list[Sample]:
        """A sample of each value that the step's model has given, unless it is the latest one."""
        now = self.made_of[-1][where]
        found = {
            (sample.request, sample.value): sample
            for request, seen in self.pool.items()
            if request[0] == where
            for sample in seen
            if sample.calls and all(call.recording for call in sample.calls)
        }
        return [sample for key, sample in found.items() if key != (now.request, now.value)]

    def _explained(
        self, base: int, uses: Mapping[StepId, Use], after: Collection[StepId], recall: float = 0
    ) -> float:
        """That every failure so far had a cause, and that all these uses give right values."""
        own = {sample.request: sample for sample in self.made_of[base].values()}
        # By the failures that are explained, and whether a value has changed.
        states: dict[tuple[int, bool], float] = {(0, False): 1.0}
        for request in [*(each for each in self.pool if each not in own), *own]:
            use = uses.get(request[0]) if request in own else None
            following: dict[tuple[int, bool], float] = defaultdict(float)
            for (explained, changed), weight in states.items():
                now = use
                if changed and request[0] in after and isinstance(use, Sample):
                    now = "altered" if use.is_altered else "plain"  # Its guidance stays in force.
                for each in self._hypotheses[request]:
                    passes, changes = _outcome(each, own[request], now) if now else (1.0, False)
                    if isinstance(now, str) and each.right and request in self._unexplored:
                        passes += (1 - passes) * recall
                    state = explained | each.explains, bool(after) and (changed or changes)
                    following[state] += weight * each.weight * passes
            states = {state: weight for state, weight in following.items() if weight}
        everything = sum(self._bits.values())
        return sum(weight for (explained, _), weight in states.items() if explained == everything)

    # Weighing the hypotheses

    def _weigh(self, seen: Sequence[Sample]) -> list[_Hypothesis]:
        values = list(dict.fromkeys(sample.value for sample in seen))
        first, draws = seen[0], _draws(seen)
        odds = self._prior_odds(first)
        only_wording = 1 - _ONLY_WORDING if first.is_answer else _ONLY_WORDING
        accounts = [
            (values, only_wording * self._scatters(draws)),
            (values[:1], (1 - only_wording) * self._predicts(draws, values[:1])),
            *(([value], odds * self._predicts(draws, [value])) for value in values[1:]),
            ([], odds * self._predicts(draws, [])),
        ]
        used = [sample for sample in seen if sample.is_used]
        evidence = list(self._evidence(used))
        weights = [
            weight * math.prod(ratio for value, ratio in evidence if value not in right)
            for right, weight in accounts
        ]
        latest = len(self._attempts) - 1
        return [
            _Hypothesis(
                weight / sum(weights),
                right,
                sum({self._bits.get(s.attempt, 0) for s in used if s.value not in right}),
                {
                    kind: self._next_right(draws, right, kind == "altered", latest)
                    for kind in ("plain", "altered")
                },
            )
            for (right, _), weight in zip(accounts, weights, strict=True)
        ]

    def _predicts(self, draws: Sequence[Sample], right: Collection[str]) -> float:
        """The likelihood of the draws after the first, if just these values are right."""
        likelihood = 1.0
        for at, draw in enumerate(draws[1:], 1):
            is_right = self._next_right(draws[:at], right, draw.is_altered, draw.attempt - 1)
            if draw.value in right:
                likelihood *= is_right
                continue
            wrong = [each for each in draws[:at] if each.value not in right]
            likelihood *= (1 - is_right) * self._follows(draw, wrong)
        return likelihood

    def _scatters(self, draws: Sequence[Sample]) -> float:
        """The same, if every value is right. Prose then differs as a matter of course."""
        answers = ((at, draw) for at, draw in enumerate(draws) if draw.is_answer)
        return math.prod(self._follows(draw, draws[:at]) for at, draw in answers)

    def _follows(self, draw: Sample, earlier: Sequence[Sample]) -> float:
        """That a draw is this one of the earlier values, or a new one, with none the favourite."""
        varies = 1.0 if draw.is_altered else self.rates.varies(draw)
        is_new = varies * (1 - _SAME_MISTAKE) if earlier else 1.0
        same = sum(each.value == draw.value for each in earlier)
        return same / len(earlier) * (1 - is_new) if same else is_new

    def _next_right(
        self, draws: Sequence[Sample], right: Collection[str], altered: bool, answering: int
    ) -> float:
        """For a draw that follows these, in answer to the failure of the attempt at `answering`."""
        first, *later = draws
        seen = [draw.value in right for draw in later if draw.is_altered == altered]
        if first.value in right:
            odds = self._prior_odds(first)
            return 1 - self.rates.spoils(first, seen, altered=altered, errs=odds / (1 + odds))
        suspect = self._suspects[answering].get(place(first.step))
        informed = _can_tell_more(self._attempts[answering], suspect)
        return self.rates.mends(first, seen, altered=altered, informed=informed)

    def _prior_odds(self, sample: Sample) -> float:
        return _FAULTS / max(len(self._suspects[sample.attempt]), 2)

    def _evidence(self, seen: Sequence[Sample]) -> Iterator[tuple[str, float]]:
        """Values, each with a factor for its odds of being wrong.

        A diagnosis of the same failure would mislead in the same way again, so it counts once.
        A check that names branches speaks of each value anew.
        """
        counted = set()
        for sample in seen:
            attempt, suspects = self._attempts[sample.attempt], self._suspects[sample.attempt]
            suspect = suspects.get(place(sample.step))
            names = any(each.named for each in suspects.values())
            named = bool(suspect and suspect.named)
            said = attempt.failure and signature(attempt.failure), suspect and suspect.kind
            if (key := (sample.value, named) if names else said) not in counted:
                counted.add(key)
                yield sample.value, _SURE if named else _odds_ratio(suspect, len(suspects))
        yield from _own_doubts(seen)
        best = min(seen, key=lambda sample: _complaints(self._attempts[sample.attempt]))
        fewest = _complaints(self._attempts[best.attempt])
        worse = {s.value for s in seen if _complaints(self._attempts[s.attempt]) > fewest}
        yield from ((value, _SETBACK) for value in sorted(worse - {best.value}))

    def _order(self, sample: Sample) -> tuple[object, ...]:
        return sample.attempt, stable_order(self._attempts[sample.attempt].trace, sample.step)


def _outcome(given: _Hypothesis, old: Sample, use: Use) -> tuple[float, bool]:
    """That the use gives a right value, and whether that is another than the old one."""
    if isinstance(use, Sample):
        return float(use.value in given.right), use.value != old.value
    return given.next_right[use], old.value not in given.right


def suspects_by_place(attempt: Attempt) -> dict[StepId, Suspect]:
    """The diagnosis's order stands, even where its confidences disagree with it."""
    found: dict[StepId, Suspect] = {}
    steps, most = attempt.trace.steps, 1.0
    for suspect in attempt.diagnosis.suspects if attempt.diagnosis else ():
        if 0 <= suspect.step < len(steps):
            if suspect.confidence > most:
                suspect = suspect.model_copy(update={"confidence": most})
            most = suspect.confidence
            found.setdefault(place(steps[suspect.step]), suspect)
    return found


def _with_the_unsuspected(attempt: Attempt) -> dict[StepId, Suspect]:
    """A judge may name few steps. The other model steps share the confidence that is left."""
    found = suspects_by_place(attempt)
    others = [s for s in attempt.trace.steps if s.model_calls and place(s) not in found]
    left = max(1 - sum(each.confidence for each in found.values()), 0)
    for step in others[:_UNSUSPECTED]:
        found[place(step)] = Suspect(
            step=step.index,
            agent=step.agent,
            category=Category.UNKNOWN,
            reason="",
            confidence=left / (len(others) + 1),
            circumstantial=True,
        )
    return found


def _draws(seen: Sequence[Sample]) -> list[Sample]:
    return [sample for sample in seen if sample.is_drawn]


def _own_doubts(seen: Sequence[Sample]) -> Iterator[tuple[str, float]]:
    """The model's odds against each answer, where the provider gave its log-probabilities."""
    for value, certainty in {s.value: s.certainty for s in seen if s.certainty is not None}.items():
        trusted = min(max(certainty, 1 - _CALIBRATED), _CALIBRATED)
        yield value, (1 - trusted) / trusted


def _odds_ratio(suspect: Suspect | None, among: int) -> float:
    """The suspect's odds over those that it would have if nothing told the suspects apart."""
    confidence = min(suspect.confidence, 0.99) if suspect else 0.0
    return min(max(confidence / (1 - confidence) * max(among, 2), 1 / _SURE), _SURE)


def _complaints(attempt: Attempt) -> float:
    """Only a check's words can be counted. Any other failure never got as far as the check."""
    failure = attempt.failure
    if failure is None or failure.kind != "verifier":
        return math.inf
    return len(_COMPLAINT.findall(failure.message))


def _can_tell_more(attempt: Attempt, suspect: Suspect | None) -> bool:
    """Whether guidance would say more than that the run, or this step, was wrong."""
    if suspect and (suspect.guidance or suspect.hint or suspect.reminder):
        return True
    if suspect and not suspect.circumstantial:
        return True
    return bool(attempt.failure and attempt.failure.message and not (suspect and suspect.named))
