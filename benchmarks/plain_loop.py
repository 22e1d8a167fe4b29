"""A plain loop on the openai SDK, bare and under `@supervised`, with a scripted model."""

from __future__ import annotations

import asyncio
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.growing import text

CASES = [("chat", 1), *((s, n) for s in ("chat", "async chat", "tools") for n in (10, 50))]
"""A shape, and the model calls of one run. In `tools` each reply asks for a read-only tool."""
_LETTERS = 200


def _loop(shape: str, calls: int) -> Callable[[str], Any]:
    import openai

    from recovery import effect

    # The SDK's HTTP library depends on its version.
    http = sys.modules[openai.DefaultHttpxClient.__mro__[1].__module__.partition(".")[0]]
    replies = iter(range(sys.maxsize))

    def answer(request: Any) -> Any:
        number = next(replies)
        message: dict[str, Any] = {"role": "assistant", "content": text(number, _LETTERS)}
        if shape == "tools":
            function = {"name": "get_page", "arguments": json.dumps({"number": number})}
            message["tool_calls"] = [{"id": f"c{number}", "type": "function", "function": function}]
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        return http.Response(200, json={"model": "gpt-4o", "choices": [choice], "usage": usage})

    transport = http.MockTransport(answer)
    client = openai.OpenAI(api_key="any", http_client=http.Client(transport=transport))
    aclient = openai.AsyncOpenAI(api_key="any", http_client=http.AsyncClient(transport=transport))

    @effect("none")
    def get_page(number: int) -> str:
        return text(-number, _LETTERS)

    def add(reply: Any, messages: list[Any]) -> None:
        message = reply.choices[0].message
        messages.append(message.model_dump(exclude_none=True))
        for call in message.tool_calls or ():
            page = get_page(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": page})

    def agent(task: str) -> int:
        messages: list[Any] = [{"role": "user", "content": task}]
        for _ in range(calls):
            add(client.chat.completions.create(model="gpt-4o", messages=messages), messages)
        return len(messages)

    async def async_agent(task: str) -> int:
        messages: list[Any] = [{"role": "user", "content": task}]
        for _ in range(calls):
            add(await aclient.chat.completions.create(model="gpt-4o", messages=messages), messages)
        return len(messages)

    return async_agent if shape.startswith("async") else agent


def _milliseconds(agent: Callable[[str], Any], runner: asyncio.Runner) -> float:
    began = time.process_time()
    if asyncio.iscoroutine(result := agent("Read on.")):
        runner.run(result)
    return 1000 * (time.process_time() - began)


def function_overhead(repeats: int) -> list[tuple[str, int, float, float]]:
    """For each case, the median CPU milliseconds a model call: bare, and added to that."""
    from recovery import supervised

    rows = []
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        for shape, calls in CASES:
            bare = _loop(shape, calls)
            ours = supervised(bare, db=Path(folder, "runs.db"))
            run = runner.run(ours.arun("Warm up."))
            assert (run.status, run.warnings, run.usage.model_calls) == ("succeeded", [], calls)
            pairs = [
                (_milliseconds(bare, runner), _milliseconds(ours, runner))
                for _ in range(repeats * max(100 // calls, 5))
            ]
            ours.supervisor.close()
            added = statistics.median(after - before for before, after in pairs)
            rows.append(
                (shape, calls, statistics.median(p[0] for p in pairs) / calls, added / calls)
            )
    return rows
