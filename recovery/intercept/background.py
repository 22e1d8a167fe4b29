"""Records the reply and the cost of a `background=True` response when the workflow retrieves it.

Its request is answered at once, with neither. The step that first retrieves the finished response
gets a second record of the call, which holds both.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace

from recovery.intercept.calls import UNFINISHED, Pending, Reply, in_background
from recovery.intercept.scope import Scope


class Retrieval:
    """One request for a background response, which a `Listener` finishes as it would a call."""

    def __init__(self, scope: Scope, response_id: str) -> None:
        self._scope, self._response_id = scope, response_id

    @classmethod
    def at(cls, scope: Scope, path: str) -> Retrieval | None:
        """None unless a supervised call began the response at this path, and it is not counted."""
        response_id = path.removeprefix("/responses/")
        return cls(scope, response_id) if response_id in in_background else None

    def finish(self, read: Callable[[], Reply] | None, error: BaseException | None = None) -> None:
        if found := self._finished(read):
            found[0].finish(lambda: found[1])

    async def afinish(
        self, read: Callable[[], Reply] | None, error: BaseException | None = None
    ) -> None:
        if found := self._finished(read):
            await found[0].afinish(lambda: found[1])

    def _finished(self, read: Callable[[], Reply] | None) -> tuple[Pending, Reply] | None:
        reply = Reply()
        with contextlib.suppress(Exception):  # The workflow may understand what we do not.
            reply = read() if read else reply
        if reply.finish_reason in (None, *UNFINISHED):
            return None
        if (began := in_background.pop(self._response_id, None)) is None:
            return None
        if reply.error:
            began.recording = None  # A replay would lead back to this failed response.
        parameters = {"retrieves": self._response_id, "tools": began.tools}
        pending = Pending(self._scope, "openai responses", began.model, began.prompt, parameters)
        pending.call.provider, pending.requests = began.provider, 0
        return pending, replace(reply, recording=None, hosted=None)
