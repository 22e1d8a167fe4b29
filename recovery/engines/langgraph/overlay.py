"""Views of the user's long-term `Store` and checkpointer, whose writes stay in memory."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.base import BaseStore, GetOp, Op, PutOp, SearchOp
from langgraph.store.memory import InMemoryStore

from recovery.engines.langgraph.backends import backend_call
from recovery.engines.langgraph.memory import Address
from recovery.engines.langgraph.thread import parent_id, writes_by_task


class OverlayStore(BaseStore):
    """Reads fall through to the real store, but for the items that were written here."""

    def __init__(self, real: BaseStore, items: Iterable[Any], as_of: datetime | None) -> None:
        """`items` are triples of a namespace, a key and a value, which is None for no item."""
        self.real = real
        self.supports_ttl, self.ttl_config = real.supports_ttl, real.ttl_config
        self._as_of = as_of
        self._own = InMemoryStore()
        self._written: set[Address] = set()
        self.changed: dict[Address, Any] = {}
        """The values that the run itself has written here."""
        self.batch([PutOp(tuple(namespace), key, value) for namespace, key, value in items])
        self.changed.clear()

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        results = []
        with backend_call():
            for op in ops:
                read = self._real_read(op)
                results.append(self._answer(op, self.real.batch([read])[0] if read else None))
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        results = []
        with backend_call():
            for op in ops:
                read = self._real_read(op)
                found = (await self.real.abatch([read]))[0] if read else None
                results.append(self._answer(op, found))
        return results

    def _real_read(self, op: Op) -> Op | None:
        """A read that prolongs no item's life, and leaves enough once some are hidden."""
        if isinstance(op, PutOp):
            return None
        if isinstance(op, GetOp):
            return (
                None if (op.namespace, op.key) in self._written else op._replace(refresh_ttl=False)
            )
        wider = op._replace(offset=0, limit=op.offset + op.limit + len(self._written))
        return wider._replace(refresh_ttl=False) if isinstance(wider, SearchOp) else wider

    def _answer(self, op: Op, found: Any) -> Any:
        # An `InMemoryStore` lends its own values, which a node may change in place.
        found = copy.deepcopy(found)
        if isinstance(op, PutOp):
            self._written.add((op.namespace, op.key))
            self.changed[op.namespace, op.key] = op.value
            return self._own.batch([op._replace(ttl=None)])[0]
        if isinstance(op, GetOp):
            return found if found and self._shows(found) else self._own.batch([op])[0]
        everything = op._replace(offset=0, limit=len(self._written))
        if isinstance(everything, SearchOp):
            everything = everything._replace(query=None)
        written: Any = self._own.batch([everything])[0]
        if isinstance(op, SearchOp):
            own = {(item.namespace, item.key): item for item in written}
            merged = [
                item if self._shows(item) else own.pop((item.namespace, item.key), None)
                for item in found
            ]
            found = [*filter(None, merged), *own.values()]
        else:
            found = sorted({*found, *written})
        return found[op.offset : op.offset + op.limit]

    def _shows(self, item: Any) -> bool:
        created = item.created_at.replace(tzinfo=item.created_at.tzinfo or UTC)
        is_later = self._as_of is not None and created > self._as_of
        return not is_later and (item.namespace, item.key) not in self._written


class OverlaySaver(InMemorySaver):
    """Copies each thread of the real checkpointer as it is first read."""

    def __init__(self, real: BaseCheckpointSaver[Any], as_of: datetime | None) -> None:
        """Later checkpoints are left out. With no time, all are."""
        super().__init__(serde=real.serde)
        self.real = real
        self._as_of = as_of
        self._copied: set[str] = set()

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.real.get_next_version(current, channel)

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        self._copy(config)
        return super().get_tuple(config)

    def list(self, config: RunnableConfig | None, **filters: Any) -> Iterator[CheckpointTuple]:
        self._copy(config)
        return super().list(config, **filters)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        await self._acopy(config)
        return super().get_tuple(config)

    async def alist(
        self, config: RunnableConfig | None, **filters: Any
    ) -> AsyncIterator[CheckpointTuple]:
        await self._acopy(config)
        for saved in super().list(config, **filters):
            yield saved

    def _copy(self, config: RunnableConfig | None) -> None:
        if thread := self._to_copy(config):
            with backend_call():
                self._take_in([*self.real.list(thread)])

    async def _acopy(self, config: RunnableConfig | None) -> None:
        if thread := self._to_copy(config):
            with backend_call():
                self._take_in([saved async for saved in self.real.alist(thread)])

    def _to_copy(self, config: RunnableConfig | None) -> RunnableConfig | None:
        thread_id = (config or {}).get("configurable", {}).get("thread_id")
        if thread_id is None or thread_id in self._copied:
            return None
        self._copied.add(thread_id)
        return {"configurable": {"thread_id": thread_id}}

    def _take_in(self, history: Iterable[CheckpointTuple]) -> None:
        for saved in history:
            checkpoint = saved.checkpoint
            if self._as_of is None or datetime.fromisoformat(checkpoint["ts"]) > self._as_of:
                continue
            at = {**saved.config["configurable"], "checkpoint_id": parent_id(saved)}
            self.put(
                {"configurable": at}, checkpoint, saved.metadata, checkpoint["channel_versions"]
            )
            for task, writes in writes_by_task(saved).items():
                self.put_writes(saved.config, writes, task)
