"""Deletes runs, with their checkpoints and the pieces that no other run needs."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from recovery.store import pieces
from recovery.store.connection import Transactions
from recovery.store.encoding import text_cell
from recovery.store.journal import Deleted, Lock, branch_thread
from recovery.store.schema import RUN_TABLES

# Each run of a batch takes up to two open files, for its lock and its scope's.
_BATCH = 50
# A writer holds a scope for one transaction.
_SCOPE_TRIES, _SCOPE_PAUSE = 100, 0.05


@dataclass(frozen=True)
class Deletion:
    """Deletes those runs of a list that have no live owner and still meet a condition."""

    database: Transactions
    try_lock: Callable[[str], Lock | None]
    checkpoint_tables: Callable[[], Sequence[str]]
    condition: str
    """SQL on `runs`. It is tested under the run's lock, since a listing goes stale."""

    def apply(self, run_ids: Sequence[str], *, dry_run: bool = False) -> Deleted:
        outcome = Deleted([], [])
        for start in range(0, len(run_ids), _BATCH):
            with ExitStack() as held:
                batch = []
                for run_id in run_ids[start : start + _BATCH]:
                    if lock := self.try_lock(f"run/{run_id}"):
                        held.callback(lock.release)
                        batch.append(run_id)
                    else:
                        outcome.busy.append(run_id)
                deleted, busy = (batch, []) if dry_run else self._delete(batch, held)
            outcome.deleted.extend(deleted)
            outcome.busy.extend(busy)
        return outcome

    def _delete(self, run_ids: list[str], held: ExitStack) -> Deleted:
        """In one transaction, since a run that had lost its checkpoints could still be resumed."""
        query = f"""SELECT (SELECT count(*) FROM attempts WHERE run_id = runs.id) FROM runs
            WHERE id = ? AND ({self.condition})"""
        attempts, scopes = {}, {}
        with self.database.read() as connection:
            for run_id in run_ids:
                if found := connection.execute(query, [text_cell(run_id)]).fetchone():
                    attempts[run_id], scopes[run_id] = (
                        found[0],
                        pieces.scopes_of(connection, run_id),
                    )
        locked = {scope for scope in set().union(*scopes.values()) if self._hold(scope, held)}
        leaving = [run_id for run_id in scopes if scopes[run_id] <= locked]
        outcome = Deleted(leaving, [run_id for run_id in scopes if run_id not in leaving])
        if not leaving:
            return outcome
        # A crash can leave the next attempt's checkpoints without its row.
        threads = [(branch_thread(run, n),) for run in leaving for n in range(1, attempts[run] + 2)]
        checkpoint_tables = self.checkpoint_tables()
        with self.database.read() as connection:
            sweeps = [each for scope in locked for each in pieces.sweep(connection, scope, leaving)]
        ids = [(text_cell(run_id),) for run_id in leaving]
        with self.database.write() as connection:
            for table in checkpoint_tables:
                connection.executemany(f"DELETE FROM {table} WHERE thread_id = ?", threads)
            for table in RUN_TABLES:
                connection.executemany(f"DELETE FROM {table} WHERE run_id = ?", ids)
            connection.executemany("DELETE FROM runs WHERE id = ?", ids)
            for statement in sweeps:
                connection.execute(*statement)
        return outcome

    def _hold(self, scope: bytes, held: ExitStack) -> bool:
        for _ in range(_SCOPE_TRIES):
            if lock := self.try_lock(pieces.lock_name(scope)):
                held.callback(lock.release)
                return True
            time.sleep(_SCOPE_PAUSE)
        return False
