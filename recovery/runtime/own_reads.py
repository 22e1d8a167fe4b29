"""Keeps what a step's own code read from a retriever or the long-term store, for a replay.

Part of the stored format: a step's `site["read"]` has a pair for each read, of its request's
fingerprint and a recording as in `tool_recordings`.
"""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from recovery.intercept.scope import Read
from recovery.runtime.running_step import RunningStep
from recovery.runtime.tool_guard import enclosing_calls
from recovery.runtime.tool_recordings import NotRecorded, record_return, recorded_value
from recovery.values.plain import digest, plain

_MOST_CHARACTERS = 500_000
"""Of one step's reads. A replay makes the rest again."""


class OwnReads:
    """The reads of one step."""

    def __init__(self, scope: RunningStep) -> None:
        self._scope = scope
        self._session = scope.recorder.session
        self._made: Counter[str] = Counter()
        self._open: Counter[str] = Counter()
        self._overlapped: set[str] = set()
        self._room = _MOST_CHARACTERS

    @contextmanager
    def reading(self, request: Any) -> Iterator[Read]:
        scope, session = self._scope, self._session
        is_in_tool = any(not call.is_node for call in enclosing_calls(scope.recorder))
        if is_in_tool or session.observing or not scope.listed:
            yield Read()
            return
        fingerprint = digest(plain(request))
        with session.lock:
            name, calls = f"{fingerprint}.{self._made[fingerprint]}", len(scope.step.calls)
            self._made[fingerprint] += 1
            if self._open[fingerprint]:
                # Two retrievers may be asked the same, and only their order tells them apart.
                self._overlapped.add(fingerprint)
            self._open[fingerprint] += 1
        read = Read(self._recorded(name))
        try:
            yield read
        finally:
            with session.lock:
                self._open[fingerprint] -= 1
        # A read that asks a model must run in a replay, so that its request is compared.
        is_plain = calls == len(scope.step.calls) and fingerprint not in self._overlapped
        if read.result and is_plain and not session.is_sealed:
            self._keep(name, read.result[0])

    def _recorded(self, name: str) -> list[Any]:
        if playback := self._session.hooks.playback:
            with suppress(NotRecorded):
                return [recorded_value(playback.reads_of(self._scope.step).get(name))]
        return []

    def _keep(self, name: str, result: Any) -> None:
        recording, step = record_return(result), self._scope.step
        size = len(json.dumps(recording))
        with self._session.lock:
            if size <= self._room and not self._scope.recorder.closed:
                self._room -= size
                step.site = {**step.site, "read": [*step.site.get("read", ()), [name, recording]]}
                self._session.touch_step(step)
