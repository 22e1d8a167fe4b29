"""Each signal reads a failed attempt and yields clues. A new one is a file and a line here."""

from collections.abc import Callable, Iterable

from recovery.attribution.evidence.clue import Clue
from recovery.attribution.evidence.data_flow import DataFlow
from recovery.attribution.evidence.signals.altered import altered
from recovery.attribution.evidence.signals.branch import branch
from recovery.attribution.evidence.signals.caught import caught
from recovery.attribution.evidence.signals.claims import claims
from recovery.attribution.evidence.signals.dropped import dropped
from recovery.attribution.evidence.signals.loop import loop
from recovery.attribution.evidence.signals.named import named
from recovery.attribution.evidence.signals.origin import origin
from recovery.attribution.evidence.signals.raised import raised
from recovery.attribution.evidence.signals.replies import replies
from recovery.attribution.evidence.signals.review import review

Signal = Callable[[DataFlow], Iterable[Clue]]

SIGNALS: tuple[Signal, ...] = (
    raised,
    loop,
    origin,
    dropped,
    named,
    branch,
    caught,
    claims,
    replies,
    altered,
    review,
)
