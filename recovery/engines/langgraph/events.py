"""`astream_events` over all the attempts of a run, as the events of one run of the graph."""

from __future__ import annotations

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import Any, cast
from uuid import uuid4

from langchain_core.runnables import Runnable, RunnableConfig, ensure_config

from recovery.engines.langgraph import keys
from recovery.engines.langgraph.workflow import Workflow
from recovery.errors import UsageError

ANNOUNCER = "recovery"
"""The name under which a stream is told of a rewind."""

Stream = Callable[..., AsyncIterator[Any]]
"""A supervisor's `astream`."""


class _Streamed(Runnable[Any, Any]):
    """LangChain makes events out of any runnable's stream."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        raise NotImplementedError

    def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        return self._stream(input, config, **options)


async def events_of(
    stream: Stream, input: Any, config: RunnableConfig | None, version: str, **options: Any
) -> AsyncGenerator[Any, None]:
    """The graph starts once and ends once, however often it is executed.

    Callers stop reading, or answer, at its end or at an interrupt. So those events wait until the
    run has passed its checks and is committed.
    """
    if version != "v2":
        raise UsageError(f'astream_events: the version is {version!r}. Pass version="v2".')
    config = (config or {}).copy()
    root = config["run_id"] = config.get("run_id") or uuid4()
    events = _Streamed(stream).astream_events(input, config, version="v2", **options)
    has_started = False
    held: list[Any] = []
    async with aclosing(cast(AsyncGenerator[Any, None], events)) as source:
        async for event in source:
            kind = event["event"] if event["run_id"] == str(root) else None
            if kind == "on_chain_start" and has_started:
                held.clear()
            elif kind == "on_chain_end" or (kind == "on_chain_stream" and _interrupts(event)):
                held.append(event)
            else:
                has_started = has_started or kind == "on_chain_start"
                yield event
    for event in held:
        yield event


def send_custom_event(workflow: Workflow, name: str, data: Any) -> None:
    """Reaches `astream_events` between two executions, when no run of LangChain's is open."""
    config = ensure_config(workflow.call.config)
    callbacks: Any = config.get("callbacks") or []
    run_id = config.get("run_id") or getattr(callbacks, "parent_run_id", None)
    for handler in getattr(callbacks, "handlers", callbacks):
        if run_id is not None and hasattr(handler, "tap_output_aiter"):
            context = {"run_id": run_id, "tags": config["tags"], "metadata": config["metadata"]}
            workflow.bridge.call(handler.on_custom_event, name, data, **context)


def _interrupts(event: Any) -> bool:
    chunk = event["data"]["chunk"]
    data = chunk[-1] if isinstance(chunk, tuple) and chunk else chunk
    if not isinstance(data, dict):
        return False
    inner = data.get("data") if "ns" in data else None
    is_typed = bool(inner is not None and data.get("interrupts"))
    return is_typed or any(
        isinstance(each, dict) and keys.INTERRUPT in each for each in (data, inner)
    )
