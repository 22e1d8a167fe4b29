"""The newest checkpoints, in memory, so that a run can end well without our database."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, CheckpointTuple, copy_checkpoint

from recovery.engines.langgraph.thread import parent_id, writes_by_task

_Address = tuple[str, str]


class SpareCheckpoints:
    """Each open graph's head, with its writes and the ancestors that its delta channels need.

    Values are shared with the running graph and not copied, which makes this nearly free.
    """

    def __init__(self, root: str) -> None:
        self._root = root
        self._lock = threading.Lock()
        self._heads: dict[str, str] = {}
        self._checkpoints: dict[_Address, CheckpointTuple] = {}
        self._writes: dict[_Address, dict[tuple[str, int], tuple[str, str, Any]]] = {}
        self._of_subgraph_calls: list[_Address] = []

    def forget_heads(self) -> None:
        self._heads = {}

    def put(self, ns: str, saved: CheckpointTuple, *, keep_history: bool) -> None:
        address = (ns, saved.checkpoint["id"])
        with self._lock:
            self._checkpoints[address], self._heads[ns] = saved, address[1]
            if ":" in ns.removeprefix(self._root):
                self._of_subgraph_calls.append(address)
            if keep_history:
                return
            if not saved.metadata.get("counters_since_delta_snapshot"):
                self._drop((ns, parent_id(saved) or ""))
            if ns == self._root and saved.metadata.get("source") == "loop":
                while self._of_subgraph_calls:
                    self._drop(self._of_subgraph_calls.pop())

    def _drop(self, address: _Address) -> None:
        self._checkpoints.pop(address, None)
        self._writes.pop(address, None)

    def check_out(self, ns: str, saved: CheckpointTuple) -> None:
        """Take a checkpoint that was read from elsewhere, with its writes in place of ours."""
        self.put(ns, saved, keep_history=True)
        self._writes.pop((ns, saved.checkpoint["id"]), None)
        for task, writes in writes_by_task(saved).items():
            self.put_writes(ns, saved.checkpoint["id"], writes, task)

    def put_writes(self, ns: str, checkpoint_id: str, writes: Sequence[Any], task: str) -> None:
        """As in every saver, a task's control writes are replaced and its others are not."""
        with self._lock:
            kept = self._writes.setdefault((ns, checkpoint_id), {})
            for position, (channel, value) in enumerate(writes):
                index = WRITES_IDX_MAP.get(channel, position)
                if index < 0 or (task, index) not in kept:
                    kept[task, index] = (task, channel, value)

    def get(
        self, ns: str, checkpoint_id: str | None, task_paths: Callable[[], dict[str, str]]
    ) -> CheckpointTuple | None:
        with self._lock:
            address = (ns, checkpoint_id or self._heads.get(ns, ""))
            if (saved := self._checkpoints.get(address)) is None:
                return None
            writes = [*self._writes.get(address, {}).values()]
        paths = task_paths()
        writes.sort(key=lambda write: (paths.get(write[0], ""), write[0]))
        return saved._replace(checkpoint=copy_checkpoint(saved.checkpoint), pending_writes=writes)
