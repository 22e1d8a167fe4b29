"""Returns what the bare workflow would have, when a detector's repair comes to nothing.

An attempt is *usable* if it ran to its end and passed all that the user asked for, and only a
built-in detector found fault with it.
"""

from __future__ import annotations

from recovery.detect.detectors import DETECTORS
from recovery.detect.watch import Watch, warnings_of
from recovery.runtime.halt import Halt
from recovery.runtime.ledger import Ledger
from recovery.runtime.recorder import Services
from recovery.runtime.session import Session
from recovery.values import Attempt

_NEEDLESS_QUESTIONS = ("changed_effect", "repeated_effect", "unreported_effect")
"""A repair raises these before it acts, so giving it up answers them."""


def _usable(session: Session) -> list[Attempt]:
    """Less those whose failure a rule of the policy names, and ends the run for."""
    rules = session.policy.rules
    fatal = {k for r in rules if any(g.action == "abort" for g in r.do) for k in r.when.kind}
    attempts = (session.run.attempts[number - 1] for number in session.progress.usable)
    return [each for each in attempts if each.failure and each.failure.kind not in fatal]


def has_tried_enough(session: Session) -> bool:
    """Whether the latest finding has had its repairs. A rule that names it sets its own number."""
    failure = session.attempt.failure
    if failure is None or failure.kind not in DETECTORS or not _usable(session):
        return False
    if any(failure.kind in rule.when.kind for rule in session.policy.rules):
        return False
    same = [each for each in session.run.attempts if _place(each) == _place(session.attempt)]
    return len(same) > DETECTORS[failure.kind].most_repairs


def _place(attempt: Attempt) -> tuple[str, str] | None:
    failure = attempt.failure
    if failure is None or failure.step is None:
        return None
    return failure.kind, attempt.trace.steps[failure.step].lane


def result_to_keep(services: Services, halt: Halt) -> Attempt | None:
    """The first usable attempt that still agrees with the effects that stand."""
    session, ledger, progress = services.session, services.ledger, services.session.progress
    if session.observing or progress.failing is not None or progress.kept_result is not None:
        return None
    if halt.escalation and halt.escalation.kind not in _NEEDLESS_QUESTIONS:
        return None
    # A run that can no longer be rewound has only its latest attempt.
    reachable = [a for a in _usable(session) if a is session.attempt or not session.unrepairable]
    if reachable:
        services.effects.await_in_flight()
    with session.lock:
        return next((attempt for attempt in reachable if _agrees(attempt, ledger)), None)


def warn_of_result(session: Session, attempt: Attempt, halt: Halt) -> None:
    for warning in warnings_of(Watch(levels=session.policy.detect.levels).findings(attempt.trace)):
        session.warn(warning)
    why = "a repair would have needed a person's decision" if halt.escalation else halt.reason
    session.warn(f"The result of attempt {attempt.number} is returned as it was: {why:.300}")


def _agrees(attempt: Attempt, ledger: Ledger) -> bool:
    claimed = [id for step in attempt.trace.steps for id in step.site.get("entries", ())]
    own = [entry for id in sorted(claimed) if (entry := ledger.entries[id]).is_act]
    if any(entry.state == "undone" for entry in own):
        return False
    last_writes = {entry.tool: entry.arguments for entry in own if entry.effect == "idempotent"}
    return all(
        # The first kind is undone as the run ends. The second left the world as it was.
        (entry.effect == "reversible" and entry.state == "done")
        or (entry.tool, entry.arguments) in last_writes.items()
        for entry in ledger.standing()
        if entry.attempt > attempt.number
    )
