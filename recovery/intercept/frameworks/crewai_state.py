"""What a crew keeps between kickoffs, and must not carry from a failed attempt into the next."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

from crewai.agents.cache.cache_handler import CacheHandler
from crewai.memory.types import MemoryRecord
from crewai.memory.unified_memory import Memory

from recovery.intercept.agents import Rewindable, put_back_between_attempts_sync
from recovery.intercept.context import Setting, active_scope
from recovery.intercept.patching import wrap
from recovery.intercept.scope import current_scope

_cached_in: WeakKeyDictionary[object, dict[tuple[int, str, str], int]] = WeakKeyDictionary()
"""For each run, the attempt that cached each tool call."""
_memories: WeakKeyDictionary[object, dict[int, _ChangedRecords]] = WeakKeyDictionary()
"""For each run, by the id of each memory's storage."""


def patch() -> None:
    wrap(CacheHandler, "add", _add_to_cache)
    wrap(CacheHandler, "read", _read_cache)
    for name in ("recall", "remember", "remember_many"):
        wrap(Memory, name, _use_memory)


def put_back_counts(agent: Any) -> None:
    """An agent's retries, and its tools' results that stand for an answer, only ever add up."""

    def write(counts: dict[str, int]) -> None:
        agent._times_executed = counts["retries"]
        del agent.tools_results[counts["results"] :]

    def read() -> dict[str, int]:
        return {"retries": agent._times_executed, "results": len(agent.tools_results)}

    put_back_between_attempts_sync(Rewindable(f"crewai agent {agent.id}", read, write))


def _add_to_cache(add: Callable[..., Any], cache: Any, tool: str, input: str, output: Any) -> Any:
    if (scope := active_scope()) is not None:
        _cached_in.setdefault(scope.run_token, {})[id(cache), tool, input] = scope.attempt_number
    return add(cache, tool, input, output)


def _read_cache(read: Callable[..., Any], cache: Any, tool: str, input: str) -> Any:
    """A call that an earlier attempt cached must reach the ledger, which may have undone it."""
    if (scope := active_scope()) is not None:
        attempt = _cached_in.get(scope.run_token, {}).get((id(cache), tool, input))
        if attempt not in (None, scope.attempt_number):
            return None
    return read(cache, tool, input)


def _use_memory(use: Callable[..., Any], memory: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (scope := active_scope()) is not None:
        storage = memory._storage
        for name in ("save", "update", "delete"):
            wrap(type(storage), name, _change_records, inherited=True)
        known = _memories.setdefault(scope.run_token, {})
        changed = known.setdefault(id(storage), _ChangedRecords(memory))
        key = f"crewai memory {changed.key}"
        put_back_between_attempts_sync(Rewindable(key, changed.read, changed.write))
    return use(memory, *args, **kwargs)


def _change_records(change: Callable[..., Any], storage: Any, /, *args: Any, **kwargs: Any) -> Any:
    scope = active_scope()
    if scope is not None and (changed := _memories.get(scope.run_token, {}).get(id(storage))):
        given = [*args, kwargs.get("records"), kwargs.get("record")]
        records = (each for one in given for each in (one if isinstance(one, list) else [one]))
        changed.note(each.id for each in records if isinstance(each, MemoryRecord))
        changed.note(kwargs.get("record_ids") or ())
    return change(storage, *args, **kwargs)


class _ChangedRecords:
    """The records of one memory that this run has changed. Other runs' stay as they are."""

    def __init__(self, memory: Any) -> None:
        self.key = uuid.uuid4().hex
        self._memory, self._storage = memory, memory._storage
        self._first: dict[str, Any] = {}

    def note(self, ids: Iterable[str]) -> None:
        for id_ in set(ids) - self._first.keys():
            self._first[id_] = self._stored(id_)

    def read(self) -> dict[str, Any]:
        self._memory.drain_writes()
        now = {id_: self._stored(id_) for id_ in self._first}
        return {id_: record for id_, record in now.items() if record != self._first[id_]}

    def write(self, changed: dict[str, Any]) -> None:
        with Setting(current_scope, None):
            for id_, record in (self._first | changed).items():
                now = self._stored(id_)
                if record is None and now is not None:
                    self._storage.delete(record_ids=[id_])
                elif record is not None and now is None:
                    self._storage.save([MemoryRecord(**record)])
                elif record != now:
                    self._storage.update(MemoryRecord(**record))

    def _stored(self, id_: str) -> dict[str, Any] | None:
        record = self._storage.get_record(id_)
        return {**record.model_dump(mode="json"), "embedding": record.embedding} if record else None
