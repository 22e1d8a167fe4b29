"""What becomes of a run that did not win, when a new run begins on its thread."""

from __future__ import annotations

from recovery.supervisor.controller import Controller
from recovery.values import Status


def pass_over(old: Controller, *, new_input: bool) -> str | None:
    """Put on the thread what the new run must know of the old one. Returns a warning for it."""
    run, progress, engine = old.session.run, old.session.progress, old.engine
    standing = old.services.ledger.standing()
    if progress.committing and progress.verified:
        old.win()
        return None
    if run.status == Status.PAUSED:
        # The thread keeps the paused work, so its effects and memories stand too.
        engine.complete_memory()
        old.end(Status.FAILED, "its thread went on with new input during the pause")
        return None

    if not old.unfinished.thread_moved:
        _update_thread(old, new_input=new_input)
    elif new_input:
        engine.add_missing_calls()
    can_be_undone = any(entry.effect == "reversible" for entry in standing)
    if progress.cancelled and not can_be_undone:
        old.end(Status.FAILED, "it was cancelled, and its thread went on with new input")
        return None
    old.session.save()
    if not standing or not run.status.resumable:
        return None
    called = ", ".join(sorted({entry.tool for entry in standing}))
    known = "The thread shows that." if progress.turn_kept else "The thread lacks its steps."
    return (
        f"Run {run.id} on this thread is unfinished and has called {called}. {known} "
        'End that run with the decision "give_up".'
    )


def _update_thread(old: Controller, *, new_input: bool) -> None:
    """A fault here reaches the caller: the new run must not start on a thread that forgets."""
    progress, engine = old.session.progress, old.engine
    has_left_its_turn = progress.turn_kept and (
        progress.cancelled or old.session.run.status in (Status.FAILED, Status.ESCALATED)
    )
    if progress.committing or (old.services.ledger.standing() and not has_left_its_turn):
        engine.keep_turn()
    elif not progress.turn_kept:
        engine.drop_turn()
    if progress.turn_kept and new_input:
        engine.make_way()
