"""The user's long-term `Store` as nodes see it: the same store, with each write on record."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import wrapt
from langgraph.store.base import BaseStore, Item, Op, PutOp
from langgraph.store.memory import InMemoryStore

from recovery.engines.langgraph.backends import backend_call, calling_scope
from recovery.engines.langgraph.memory import Address, Memory, Version, look_up
from recovery.engines.langgraph.store_reads import READING_METHODS, reading
from recovery.runtime import crash_points
from recovery.runtime.bridge import off_loop, write_off_loop
from recovery.runtime.halt import Halt
from recovery.runtime.recorder import Recorder
from recovery.runtime.scope import StepScope
from recovery.runtime.tool_guard import enclosing_calls
from recovery.store.journal import Entry

_Method = Callable[[list[PutOp]], Any]
"""Makes the node's call on the store, leaving out the writes that it is given."""


class _Watcher:
    """Passes each call on to the store, and looks at the items before and after a write."""

    def __init__(self, store: BaseStore, recorder: Recorder) -> None:
        self._store = store
        self._recorder = recorder
        self._memory = Memory(store, recorder.services)
        self._as_read: dict[Address, Version] = {}

    def call(self, method: _Method, ops: Sequence[Op]) -> Any:
        scope, writes, skipped = self._sort(ops)
        if self._is_behind():
            self._memory.catch_up()
        reads, entries = [look_up(op) for op in writes], []
        with backend_call():
            if scope is not None:
                with self._or_lose_repair():
                    entries = self._intend(scope, writes, self._store.batch(reads))
                self._recorder.flush()
            result = method(skipped)
            if entries:
                with self._or_lose_repair():
                    self._confirm(entries, writes, self._store.batch(reads))
        return self._note_read(result)

    async def acall(self, method: _Method, ops: Sequence[Op]) -> Any:
        scope, writes, skipped = self._sort(ops)
        if self._is_behind():
            await off_loop(self._memory.catch_up)
        reads, entries = [look_up(op) for op in writes], []
        with backend_call():
            if scope is not None:
                with self._or_lose_repair():
                    entries = self._intend(scope, writes, await self._store.abatch(reads))
                await write_off_loop(self._recorder.flush)
            result = await method(skipped)
            if entries:
                with self._or_lose_repair():
                    self._confirm(entries, writes, await self._store.abatch(reads))
        return self._note_read(result)

    def _is_behind(self) -> bool:
        recorder = self._recorder
        return recorder.attempt.number > 1 and not recorder.closed and bool(self._memory.owed())

    def _sort(self, ops: Sequence[Op]) -> tuple[StepScope | None, list[PutOp], list[PutOp]]:
        """The writing step if any, the writes to record, and those that already stand."""
        writes = [op for op in ops if isinstance(op, PutOp)]
        scope: object = calling_scope()
        while isinstance(scope, StepScope) and scope.recorder is not self._recorder:
            scope = scope.host
        if not writes or not isinstance(scope, StepScope) or scope.outlived:
            return None, [], []
        scope.check_may_go_on()
        exempts = self._recorder.session.policy.store.exempts
        writes = [op for op in writes if not exempts(op.namespace)]
        scope.enlist()
        try:
            skipped = [op for op in writes if self._memory.already_stands(scope.step, op)]
        except Halt as halt:
            scope.stop(halt)
        writes = [op for op in writes if op not in skipped]
        return scope if writes else None, writes, skipped

    def _intend(self, scope: StepScope, writes: list[PutOp], items: list[Any]) -> list[Entry]:
        entries = []
        with self._recorder.session.lock:
            for op, item in zip(writes, items, strict=True):
                before = Version.of(item)
                read = self._as_read.get((op.namespace, op.key))
                if read is not None and read.updated_at == before.updated_at:
                    before = read
                entries.append(self._memory.intend(scope.step, op, before))
                for guard in enclosing_calls(self._recorder):
                    guard.note_inner(entries[-1])
        return entries

    def _confirm(self, entries: list[Entry], writes: list[PutOp], items: list[Any]) -> None:
        crash_points.reached("after_memory_write")
        for entry, op, item in zip(entries, writes, items, strict=True):
            self._memory.confirm(entry, op, Version.of(item))

    @contextmanager
    def _or_lose_repair(self) -> Iterator[None]:
        """The bare graph makes no such read, so its failure must not reach the node."""
        try:
            yield
        except Exception as error:
            self._recorder.session.lose_repair(
                f"a write to the store cannot be undone, as reading its item raised {error!r}"
            )

    def _note_read(self, result: Any) -> Any:
        """`InMemoryStore` lends its own values, which a node may change before it writes them."""
        if not isinstance(self._store, InMemoryStore):
            return result
        if isinstance(result, list):
            for each in result:
                self._note_read(each)
        elif isinstance(result, Item):
            now, address = Version.of(result), (result.namespace, result.key)
            if self._as_read.get(address, Version(None)).updated_at != now.updated_at:
                with suppress(Exception):
                    self._as_read[address] = copy.deepcopy(now)
        return result


def _put(namespace: Any, key: Any, value: Any, index: Any = None, **options: Any) -> PutOp:
    return PutOp(namespace, str(key), value, index, options.get("ttl"))


class WatchedStore(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """A proxy, so the store keeps its class, its settings and its own methods."""

    def __init__(self, store: BaseStore, recorder: Recorder) -> None:
        super().__init__(store)
        self._self_watcher = _Watcher(store, recorder)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        if name.removeprefix("a") in READING_METHODS:
            return self._self_reader(name, found)
        if name.removeprefix("a") not in ("put", "delete"):
            return found

        def method(*args: Any, **kwargs: Any) -> Any:
            def make(skipped: list[PutOp]) -> Any:
                return None if skipped else found(*args, **kwargs)

            return self._self_watcher.call(make, self._self_writes(name, args, kwargs))

        async def amethod(*args: Any, **kwargs: Any) -> Any:
            async def make(skipped: list[PutOp]) -> Any:
                return None if skipped else await found(*args, **kwargs)

            return await self._self_watcher.acall(make, self._self_writes(name, args, kwargs))

        return amethod if name.startswith("a") else method

    def _self_reader(self, name: str, found: Callable[..., Any]) -> Callable[..., Any]:
        store, watcher = self.__wrapped__, self._self_watcher

        def method(*args: Any, **kwargs: Any) -> Any:
            with reading(store, name, args, kwargs) as read:
                read.result = read.result or [watcher.call(lambda _: found(*args, **kwargs), ())]
            return read.result[0]

        async def amethod(*args: Any, **kwargs: Any) -> Any:
            with reading(store, name[1:], args, kwargs) as read:
                if not read.result:
                    read.result = [await watcher.acall(lambda _: found(*args, **kwargs), ())]
            return read.result[0]

        return amethod if name.startswith("a") else method

    def _self_writes(self, method: str, args: Any, kwargs: dict[str, Any]) -> list[PutOp]:
        """What a call of this method writes. The store itself refuses bad arguments."""
        default_ttl = (self.__wrapped__.ttl_config or {}).get("default_ttl")
        given = {"ttl": default_ttl, **({"value": None} if "delete" in method else {}), **kwargs}
        with suppress(TypeError):
            return [_put(*args, **given)]
        return []

    def __copy__(self) -> Any:
        return copy.copy(self.__wrapped__)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self.__wrapped__, memo)

    def batch(self, ops: Iterable[Op]) -> Any:
        listed = list(ops)

        def make(skipped: list[PutOp]) -> list[Any]:
            made = self.__wrapped__.batch([op for op in listed if op not in skipped])
            return _in_place(listed, skipped, made)

        return self._self_watcher.call(make, listed)

    async def abatch(self, ops: Iterable[Op]) -> Any:
        listed = list(ops)

        async def make(skipped: list[PutOp]) -> list[Any]:
            made = await self.__wrapped__.abatch([op for op in listed if op not in skipped])
            return _in_place(listed, skipped, made)

        return await self._self_watcher.acall(make, listed)


def _in_place(ops: list[Op], skipped: list[PutOp], results: list[Any]) -> list[Any]:
    """A result for each op. That of a write is None, whether it was made or not."""
    remaining = iter(results)
    return [None if op in skipped else next(remaining) for op in ops]
