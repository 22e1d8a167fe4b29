"""How often a draw comes out right: a prior, moved by earlier runs and by this run's draws.

The priors are round figures. Each yields to what is seen, since it counts as only a few draws.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise

from recovery.learning import RunHistory
from recovery.learning.samples import Sample

_WEIGHT = 2.5
"""How many draws a prior counts as."""
_REDRAW_MENDS = 0.4
"""A sampling model that erred on a request errs again more often than not."""
_GUIDANCE_MENDS = 0.65
_EMPTY_GUIDANCE_MENDS = 0.15
"""With nothing to say, guidance is a redraw that also distracts."""

_VARIES = 0.7
"""That a model samples, if its request does not say. Providers do unless they are told not to."""
_CODE_VARIES, _NEGLIGIBLE = 0.15, 0.1
"""Code that meets the world gets one more try. One repeat of its result brings it below the bar."""
_SAME_ANSWER, _SAME_PROSE = 0.75, 0.05
"""That a sampling model gives a short or a long reply again word for word."""


class Rates:
    """The chances of each kind of draw. `by_request` has each request's draws, oldest first."""

    def __init__(self, by_request: Iterable[Sequence[Sample]], past: RunHistory) -> None:
        self._past = past
        self._varied: set[str] = set()
        self._same: dict[str, float] = defaultdict(lambda: 1.0)
        for draws in by_request:
            plain = [draw for draw in draws if not draw.is_altered]
            for before, after in pairwise(plain):
                if before.wording != after.wording:
                    self._varied.add(_source(after))
                else:
                    self._same[_source(after)] *= (
                        _SAME_ANSWER if after.is_reply_short else _SAME_PROSE
                    )

    def varies(self, like: Sample) -> float:
        """That the same request may get another reply. What one step shows holds for its model."""
        temperature = like.calls[0].temperature if like.calls else None
        if temperature or _source(like) in self._varied:
            return 1.0
        if temperature == 0:
            return _NEGLIGIBLE / 2  # Not even that makes a provider quite deterministic.
        prior = _VARIES if like.calls else _CODE_VARIES
        likely = prior * self._same[_source(like)]
        return likely / (likely + 1 - prior)

    def repeats_itself(self, like: Sample) -> bool:
        """Then only guidance, another model or another input can help."""
        return self.varies(like) < _NEGLIGIBLE

    def mends(self, like: Sample, seen: Sequence[bool], *, altered: bool, informed: bool) -> float:
        """That a draw is right where the request's first was wrong, after `seen` of its kind.

        `informed` says whether guidance has more to tell than that something failed.
        """
        guided = _GUIDANCE_MENDS if informed else _EMPTY_GUIDANCE_MENDS
        earlier = self._past.tries(like, altered=altered)
        rate = _updated(_updated(guided if altered else _REDRAW_MENDS, earlier), seen)
        return rate if altered else rate * self.varies(like)

    def spoils(self, like: Sample, seen: Sequence[bool], *, altered: bool, errs: float) -> float:
        """That a draw is wrong where the first was right, if such steps err with chance `errs`."""
        # Having been right once halves the odds.
        rate = 1 - _updated(1 - errs / (2 - errs), seen)
        return rate if altered else rate * self.varies(like)


def _updated(prior: float, outcomes: Sequence[bool]) -> float:
    return (prior * _WEIGHT + sum(outcomes)) / (_WEIGHT + len(outcomes))


def _source(sample: Sample) -> str:
    return f"model {sample.model}" if sample.calls else f"code {sample.step.lane}"
