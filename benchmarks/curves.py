"""Recovery against tokens spent, and paired intervals, for any suite's per-run results."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from html import escape

RESAMPLES = 2000
# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
_WIDTH, _HEIGHT = 820, 430
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 560, 44, 376


@dataclass(frozen=True)
class Outcome:
    """How one arm did on one failed run."""

    recovered: bool
    tokens: float
    """Spent after the first failure, in any unit that all arms share."""


@dataclass(frozen=True)
class Interval:
    """An estimate, and its 95% percentile-bootstrap interval."""

    value: float
    low: float
    high: float

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ({self.low:{spec}} to {self.high:{spec}})"


def ratio(one: float, other: float) -> float:
    return one / other if other else math.inf if one else 0.0


def bootstrap(count: int, statistic: Callable[[Sequence[int]], float]) -> Interval:
    """`statistic` gets the positions of a sample of `count` cases, which keeps arms paired."""
    dice, cases = random.Random(0), range(count)
    draws = sorted(statistic(dice.choices(cases, k=count)) for _ in range(RESAMPLES))
    tail = RESAMPLES // 40
    return Interval(statistic(cases), draws[tail], draws[-tail - 1])


def curve(outcomes: Sequence[Outcome]) -> list[tuple[float, float]]:
    """Each amount of tokens at which the share of recovered runs rises, and that share."""
    costs = sorted(each.tokens for each in outcomes if each.recovered)
    return list({cost: count / len(outcomes) for count, cost in enumerate(costs, 1)}.items())


def svg(
    arms: Mapping[str, Sequence[Outcome]],
    *,
    title: str,
    x_label: str = "tokens allowed for each failed run",
    budget: float | None = None,
) -> str:
    """A chart of each arm's curve up to `budget`. The first arm is drawn boldest."""
    spent = (each.tokens for outcomes in arms.values() for each in outcomes)
    most = budget or max(spent, default=0) or 1
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'font-family="sans-serif" font-size="13"><title>{escape(title)}</title>',
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="#fff"/>',
        _text(_LEFT, 24, title, 'font-size="15" font-weight="bold"'),
        *_axes(most, x_label),
    ]
    for number, (name, outcomes) in enumerate(arms.items()):
        points = [point for point in curve(outcomes) if point[0] <= most]
        # One corner for each pixel is all that can be seen.
        corners = {round(_x(tokens, most)): _y(share) for tokens, share in points}
        path = "".join(f"H{x}V{y:.1f}" for x, y in corners.items())
        stroke = f'fill="none" stroke="{_COLOURS[number % len(_COLOURS)]}" '
        stroke += f'stroke-width="{1.6 if number else 3}"'
        if number >= len(_COLOURS):
            stroke += ' stroke-dasharray="5 3"'
        row, share = _TOP + 10 + 22 * number, points[-1][1] if points else 0
        parts += [
            f'<path d="M{_LEFT} {_BOTTOM}{path}H{_RIGHT}" {stroke}/>',
            f'<path d="M{_RIGHT + 14} {row}h22" {stroke}/>',
            _text(_RIGHT + 42, row + 4, f"{name}, {share:.0%}"),
        ]
    return "\n".join([*parts, "</svg>\n"])


def _axes(most: float, x_label: str) -> list[str]:
    parts = []
    for percent in range(0, 101, 20):
        y = _y(percent / 100)
        parts.append(f'<path d="M{_LEFT} {y:.1f}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(_text(_LEFT - 6, y + 4, f"{percent}%", 'text-anchor="end"'))
    power = 10 ** math.floor(math.log10(most / 6))
    gap = next(power * times for times in (1, 2, 5, 10) if power * times >= most / 6)
    centred = 'text-anchor="middle"'
    for tick in range(int(most / gap) + 1):
        parts.append(_text(_x(tick * gap, most), _BOTTOM + 18, f"{tick * gap:,g}", centred))
    middle = (_TOP + _BOTTOM) / 2
    return [
        *parts,
        _text((_LEFT + _RIGHT) / 2, _BOTTOM + 42, x_label, centred),
        _text(-middle, 16, "failed runs recovered", f'{centred} transform="rotate(-90)"'),
    ]


def _x(tokens: float, most: float) -> float:
    return _LEFT + (_RIGHT - _LEFT) * tokens / most


def _y(share: float) -> float:
    return _BOTTOM - (_BOTTOM - _TOP) * share


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'
