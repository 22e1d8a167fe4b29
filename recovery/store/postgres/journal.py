"""The journal in PostgreSQL."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Self

from recovery.errors import require_extra
from recovery.store.journal import Lock, run_of_branch
from recovery.store.pieces import RunKey
from recovery.store.postgres import schema
from recovery.store.postgres.address import parse
from recovery.store.postgres.locks import HeldLock, Locks, Precedence
from recovery.store.postgres.markers import Marker
from recovery.store.postgres.server import Server
from recovery.store.postgres.shared_values import SharedValues
from recovery.store.postgres.transactions import Fence, Transactions
from recovery.store.sql import SqlJournal
from recovery.store.writer import SqlWriter
from recovery_checkpoints.storage.sealing import Cipher

if TYPE_CHECKING:
    from recovery.store.postgres.saver import FencedSaver

_THREAD_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")


class PostgresJournal(SqlJournal):
    """Runs and their checkpoints in one schema, where each write is fenced by its run's lock."""

    def __init__(self, url: str, *, create: bool) -> None:
        address = parse(url)
        self.location = url
        self._place = address.shown
        self._server = Server(address)
        self._database = Transactions(self._server)
        self._locks = Locks(self._server)
        self._precedence: Precedence | None = None
        self._held: dict[str, _Held] = {}
        self._fences: dict[str, Fence] = {}
        self._lock = threading.Lock()
        self._has_checkpoints = threading.Event()
        self._saver: FencedSaver | None = None
        try:
            # Outside the pool, which would hide why a connection is refused.
            with self._server.faults(), closing(self._server.connect()) as link:
                schema.prepare(self._server.begin(link), address, create=create)
                link.commit()
        except BaseException:
            self.close()
            raise

    def ranked(self, run_id: str, rank: int) -> Self:
        view = copy.copy(self)
        view._precedence = Precedence(run_id, rank)
        view._held, view._fences, view._saver = {}, {}, None
        return view

    def try_lock(self, name: str) -> Lock | None:
        # A holder in this process may have lost the lock without knowing. Taking it again would
        # let that holder write under the new token.
        if name in self._held or not (lock := self._locks.take(name, self._precedence)):
            return None
        held = _Held(self, name, lock)
        if self._held.setdefault(name, held) is held:
            return held
        lock.release()
        return None

    def marker(self, name: str) -> Marker:
        """A marker that the holder of a lock can set even while the server is away."""
        return Marker(self._locks.markers, name)

    def _checkpointer(self) -> FencedSaver:
        if not self._has_checkpoints.is_set():
            require_extra("postgres", "A postgresql:// store", ["langgraph.checkpoint.postgres"])
        from recovery.store.postgres.saver import MIGRATIONS, FencedSaver

        if not self._has_checkpoints.is_set():
            with self._lock, self._server.faults():
                if not self._has_checkpoints.is_set():
                    with self._server.transaction() as link:
                        schema.prepare_checkpoints(link, self._server.address, MIGRATIONS)
                    self._has_checkpoints.set()
        shared = SharedValues(Transactions(self._server), self.try_lock)
        self._saver = self._saver or FencedSaver(self._server, self._fence_of_thread, shared)
        return self._saver

    def close(self) -> None:
        self._locks.close()
        self._server.close()

    def _writer(self, run: RunKey) -> SqlWriter:
        run_id, name, thread_id = run
        own, thread = self._held.get(f"run/{run_id}"), self._held.get(f"thread/{name}/{thread_id}")
        fence = Fence(self._server)
        if own is not None:
            locks = [own.lock, thread.lock] if thread else [own.lock]
            fence = self._fences[f"run/{run_id}"] = Fence(self._server, run_id, locks)
        return _Writer(self._server, fence, run, self._cipher, self.try_lock)

    def _fence_of_thread(self, thread_id: str) -> Fence:
        return self._fences.get(f"run/{run_of_branch(thread_id)}") or Fence(self._server)

    def _forget(self, held: _Held) -> None:
        if self._held.get(held.name) is held:
            # A ranked view keeps its fence, so a step that outlives the owner cannot write.
            if self._precedence is None:
                self._fences.pop(held.name, None)
            self._held.pop(held.name, None)

    def _checkpoint_tables(self) -> Sequence[str]:
        with self._database.read() as connection:
            query = "SELECT 1 WHERE to_regclass('checkpoint_writes') IS NOT NULL"
            return _THREAD_TABLES if connection.execute(query).fetchone() else ()

    def _tidy(self) -> bool:
        """Autovacuum frees the space."""
        self._locks.sweep()
        return True


class _Held:
    """A lock that this journal holds, and forgets when it is released."""

    def __init__(self, journal: PostgresJournal, name: str, lock: HeldLock) -> None:
        self._journal = journal
        self.name = name
        self.lock = lock

    def release(self) -> None:
        self._journal._forget(self)
        self.lock.release()


class _Writer(SqlWriter):
    """A writer that stops once another owner has taken its run over."""

    def __init__(
        self,
        server: Server,
        fence: Fence,
        run: RunKey,
        cipher: Cipher | None,
        try_lock: Callable[[str], Lock | None],
    ) -> None:
        super().__init__(Transactions(server, fence), run, cipher, try_lock)
        self._fence = fence

    def confirm(self) -> None:
        self._fence.confirm()
