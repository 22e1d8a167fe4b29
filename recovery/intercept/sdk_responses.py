"""Listens to an HTTP response while an SDK reads it."""

from __future__ import annotations

import contextlib
import json
import re
import sys
from collections.abc import AsyncIterator, Iterator
from typing import Any

from recovery.detect.errors import ErrorInReply
from recovery.intercept import replies
from recovery.intercept.background import Retrieval
from recovery.intercept.bodies import Api
from recovery.intercept.calls import Pending, Reply

_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_TOOL_CALL = re.compile(
    rb'"tool_calls": ?\[\s*\{|"function_call": ?\{|"type": ?"(tool_use|\w+_call)"'
)


class Listener:
    """Collects a reply, and finishes the call when the SDK has read all of it or gives up."""

    def __init__(self, pending: Pending | Retrieval, api: Api) -> None:
        self.waiting = False
        """Whether the reply is yet to be read by the caller."""
        self.echo: dict[str, Any] = {}
        """Fields that the reply repeats from the request, as the workflow wrote them."""
        self.pending, self._api = pending, api
        self._streamed = self._ended = self._reading = False
        self._buffer = b""
        self._events: list[replies.Json] = []
        self._error: str | None = None
        self._held: list[bytes] = []

    def read(self) -> Reply:
        if self._streamed:
            return replies.read_events(self._api, self._events)
        return replies.read_body(self._api, json.loads(self._buffer)) if self._ended else Reply()

    def is_outvoted(self) -> bool:
        """If so, the reply is forgotten. One that the caller has yet to read never is."""
        if self.waiting or not isinstance(self.pending, Pending):
            return False
        if outvoted := self.pending.is_outvoted(self.read):
            self._buffer, self._ended = b"", False
        return outvoted

    def attach(self, response: Any, *, streamed: bool) -> None:
        self._streamed = streamed
        if not streamed and hasattr(response, "_content"):
            self._buffer = response.content
            response._content = b"".join(self._rest())
            return
        if "amazon.eventstream" in response.headers.get("content-type", ""):
            return  # Bedrock frames its events in binary; the call is noted without its reply.
        self.waiting = True
        chunks, close = response.iter_bytes, response.close
        achunks, aclose = response.aiter_bytes, response.aclose

        def on_close() -> None:
            close()
            if not self._reading:
                self.pending.finish(self.read, self._why_closed())

        async def on_aclose() -> None:
            await aclose()
            if not self._reading:
                await self.pending.afinish(self.read, self._why_closed())

        response.iter_bytes = lambda *args, **kwargs: self._follow(chunks(*args, **kwargs))
        response.aiter_bytes = lambda *args, **kwargs: self._afollow(achunks(*args, **kwargs))
        response.close, response.aclose = on_close, on_aclose

    def _why_closed(self) -> BaseException:
        if self._error is None:
            return GeneratorExit()
        raised = sys.exception()  # An SDK closes the response as it raises the event's error.
        return raised if isinstance(raised, Exception) else ErrorInReply(self._error)

    def _failure(self) -> Exception | None:
        return None if self._error is None else ErrorInReply(self._error)

    def _follow(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            more = True
            while more:
                with self._read():
                    chunk = next(chunks, None)
                more = chunk is not None
                for piece in self._rest() if chunk is None else self._pieces(chunk):
                    # A reader stops at the last event, without asking for another.
                    if self._ended:
                        self.pending.finish(self.read, self._failure())
                    yield from self._passed_on(piece)
        except GeneratorExit:
            self.pending.finish(self.read, self._why_closed())
            raise
        except BaseException as error:
            self.pending.finish(self.read, error)
            raise

    async def _afollow(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            more = True
            while more:
                with self._read():
                    chunk = await anext(chunks, None)
                more = chunk is not None
                for piece in self._rest() if chunk is None else self._pieces(chunk):
                    if self._ended:
                        await self.pending.afinish(self.read, self._failure())
                    for passed in self._passed_on(piece):
                        yield passed
        except GeneratorExit:
            self.pending.finish(self.read, self._why_closed())
            raise
        except BaseException as error:
            await self.pending.afinish(self.read, error)
            raise

    def _passed_on(self, piece: bytes) -> list[bytes]:
        self._held.append(piece)
        pending = None if self._ended else self.pending
        if isinstance(pending, Pending) and pending.holds_back(lambda: _TOOL_CALL.search(piece)):
            return []
        passed, self._held = self._held, []
        return passed

    @contextlib.contextmanager
    def _read(self) -> Iterator[None]:
        # A response closes itself at its end, before its last bytes are handed over.
        self._reading = True
        try:
            yield
        finally:
            self._reading = False

    def _pieces(self, chunk: bytes) -> Iterator[bytes]:
        """Whole events, one at a time, so that only what the caller took counts as read."""
        self._buffer += chunk
        start = 0
        for end in _EVENT_END.finditer(self._buffer) if self._streamed else ():
            yield self._event(self._buffer[start : end.end()])
            start = end.end()
        self._buffer = self._buffer[start:]

    def _rest(self) -> Iterator[bytes]:
        self._ended = True
        if self._streamed:
            yield self._event(self._buffer)
            return
        if self.echo:
            with contextlib.suppress(ValueError, TypeError):
                self._buffer = json.dumps({**json.loads(self._buffer), **self.echo}).encode()
        yield self._buffer

    def _event(self, text: bytes) -> bytes:
        lines = text.splitlines()
        data = b"\n".join(line[5:].strip() for line in lines if line.startswith(b"data:"))
        try:
            event = json.loads(data)
        except ValueError:
            self._ended = self._ended or data.startswith(b"[DONE]")
            return text
        if not isinstance(event, dict) or event.get("type") == "ping":
            return text
        self._events.append(event)
        self._error = self._error or replies.error_in(event)
        self._ended = self._ended or replies.is_last(event)
        if self.echo and isinstance(event.get("response"), dict):
            event["response"].update(self.echo)
            fields = [line for line in lines if line and not line.startswith(b"data:")]
            return b"\n".join([*fields, b"data: " + json.dumps(event).encode(), b"\n"])
        return text
