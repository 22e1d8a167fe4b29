"""Decides whether a turn that neither won nor paused stays on the user's thread."""

from __future__ import annotations

from recovery.engines.protocol import Engine
from recovery.errors import StoreError
from recovery.runtime.recorder import Services
from recovery.values import Status


class UnfinishedTurn:
    """Keeps a run's turn if the caller wants it or an effect stands, and drops it otherwise."""

    def __init__(self, services: Services, engine: Engine) -> None:
        self._session = services.session
        self._ledger = services.ledger
        self._engine = engine
        self.thread_moved = False
        """The thread has later turns, so nothing of this run may be written to it."""

    def cancel(self) -> None:
        """The caller has left. The thread gets the finished steps, and the run stays resumable."""
        session, progress = self._session, self._session.progress
        if session.run.status != Status.RUNNING or progress.failing or progress.committing:
            return
        progress.cancelled = True
        session.run.effects = self._ledger.effects()
        if not session.observing:
            self.leave(keep=True)

    def keep_while_escalated(self) -> None:
        """The thread is read and edited while a person decides, so it shows what has been done."""
        session = self._session
        waits = session.run.status == Status.ESCALATED and not session.progress.nested
        if waits and session.progress.has_thread and self._ledger.standing():
            self.leave(keep=True)
            session.save()
        elif waits:
            self._engine.stand_by()

    def keep_what_stands(self) -> None:
        """Our database has stopped the run, so only the thread can tell the next turn its acts."""
        if self._ledger.standing() and not self._session.must_store:
            self.leave(keep=True)

    def leave(self, *, keep: bool) -> None:
        """Make the thread and the store agree with the world, after a turn that did not finish."""
        keep = keep or self._session.progress.turn_kept
        try:
            if self.thread_moved or not (keep or self._ledger.standing()):
                self._engine.drop_turn()
            # Dropping a turn may find a store write that can no longer be undone.
            if not self.thread_moved and (keep or self._ledger.standing()):
                self._engine.keep_turn()
        except StoreError:
            raise
        except Exception as error:
            # The caller must see why the turn ended. The thread's next turn tries this again.
            self._session.warn(f"The thread or the store could not be updated: {error!r}")
