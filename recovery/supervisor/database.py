"""A supervisor's journal, which all its runs share."""

from __future__ import annotations

import os
import threading

from recovery.store import open_journal
from recovery.store.journal import Journal

_WAIT_SECONDS = 5.0
"""How long a run waits for another process's lock on the database before it goes on unstored."""
_OBSERVER_WAIT_SECONDS = 1.0


class Database:
    """Opened by the first run, so that making a supervisor at import time touches no file."""

    def __init__(self, db: str | os.PathLike[str] | None, *, observing: bool) -> None:
        self._db = db
        self._wait = _OBSERVER_WAIT_SECONDS if observing else _WAIT_SECONDS
        self._journal: Journal | None = None
        self._lock = threading.Lock()

    def journal(self) -> Journal:
        with self._lock:
            self._journal = self._journal or open_journal(self._db, wait=self._wait)
            return self._journal

    def close(self) -> None:
        with self._lock:
            if self._journal is not None:
                self._journal.close()
            self._journal = None
