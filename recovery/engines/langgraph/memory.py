"""Holds an attempt's writes to the long-term `Store` until it has won."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
)
from langgraph.store.memory import InMemoryStore

from recovery.intercept.scope import current_scope
from recovery.runtime.recorder import Recorder, Services
from recovery.runtime.scope import StepScope
from recovery.runtime.tool_guard import enclosing_calls

_Held = dict[tuple[tuple[str, ...], str], PutOp]
_EVERYTHING = 1_000_000


def held_writes(services: Services) -> _Held:
    """The last write to each item on the current branch."""
    with services.session.lock:
        writes = [services.ledger.values(entry) for entry in services.ledger.claimed("memory")]
    ops = (PutOp(**{**write, "namespace": tuple(write["namespace"])}) for write in writes)
    return {(op.namespace, op.key): op for op in ops}


class HeldStore(BaseStore):
    """Reads see the user's store with the held writes on top."""

    def __init__(self, store: BaseStore, recorder: Recorder) -> None:
        self._store = store
        self._recorder = recorder
        self.supports_ttl = store.supports_ttl
        self.ttl_config = store.ttl_config

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._store, name)

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        held, forwarded = self._prepare(ops)
        answers = self._store.batch(forwarded.values()) if forwarded else []
        return _merge(ops, held, dict(zip(forwarded, answers, strict=True)))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        ops = list(ops)
        held, forwarded = self._prepare(ops)
        answers = await self._store.abatch(list(forwarded.values())) if forwarded else []
        return _merge(ops, held, dict(zip(forwarded, answers, strict=True)))

    def _prepare(self, ops: list[Op]) -> tuple[_Held, dict[int, Op]]:
        """What was held before this batch, and what to ask of the user's store, by position."""
        reads = any(not isinstance(op, PutOp) for op in ops)
        held = held_writes(self._recorder.services) if reads and not self._recorder.won else {}
        forwarded: dict[int, Op] = {}
        for position, op in enumerate(ops):
            if isinstance(op, PutOp):
                if not self._hold(op):
                    forwarded[position] = op
            elif held and not isinstance(op, GetOp):
                forwarded[position] = op._replace(offset=0, limit=op.offset + op.limit + len(held))
            else:
                forwarded[position] = op
        return held, forwarded

    def _hold(self, op: PutOp) -> bool:
        recorder, scope = self._recorder, current_scope.get()
        while isinstance(scope, StepScope) and scope.recorder is not recorder:
            scope = scope.host
        if not isinstance(scope, StepScope) or scope.outlived:
            return False
        scope.check_may_go_on()
        if recorder.session.policy.store.exempts(op.namespace):
            return False
        scope.enlist()
        ledger = recorder.services.ledger
        with recorder.session.lock:
            entry = ledger.add(scope.step, kind="memory", tool="/".join(op.namespace), state="done")
            ledger.keep(entry, **op._asdict())
            for guard in enclosing_calls(recorder):
                guard.note_inner(entry)
        return True


def _merge(ops: list[Op], held: _Held, answers: dict[int, Result]) -> list[Result]:
    if not held:
        return [answers.get(position) for position in range(len(ops))]
    overlay = InMemoryStore()
    overlay.batch([op for op in held.values() if op.value is not None])
    return [_answer(op, answers.get(at), held, overlay) for at, op in enumerate(ops)]


def _answer(op: Op, stored: Any, held: _Held, overlay: InMemoryStore) -> Result:
    if isinstance(op, GetOp):
        write = held.get((op.namespace, op.key))
        return stored if write is None else _item(write, stored)
    if isinstance(op, SearchOp):
        own = overlay.search(op.namespace_prefix, filter=op.filter, limit=_EVERYTHING)
        fresh = {(item.namespace, item.key): item for item in own}
        found: list[SearchItem] = []
        for item in stored:
            if (item.namespace, item.key) not in held:
                found.append(item)
            elif replacement := fresh.pop((item.namespace, item.key), None):
                found.append(replacement)
        # Held items have no embedding yet; a semantic search lists them first.
        found = [*fresh.values(), *found] if op.query else [*found, *fresh.values()]
        return found[op.offset : op.offset + op.limit]
    if isinstance(op, ListNamespacesOp):
        added: Any = overlay.batch([op._replace(offset=0, limit=_EVERYTHING)])[0]
        return sorted({*map(tuple, stored), *added})[op.offset : op.offset + op.limit]
    return None


def _item(write: PutOp, stored: Item | None) -> Item | None:
    if write.value is None:
        return None
    now = datetime.now(UTC)
    return Item(
        value=copy.deepcopy(dict(write.value)),
        key=write.key,
        namespace=write.namespace,
        created_at=stored.created_at if stored else now,
        updated_at=now,
    )
