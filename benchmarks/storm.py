"""Counts the requests of many concurrent runs against one rate-limited endpoint.

    python -m benchmarks.storm

The client is the real ChatOpenAI. The provider is simulated on loopback, and every wait is real.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import math
import operator
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import product
from pathlib import Path
from typing import Annotated, Any, TypedDict

import openai
from langchain_core.runnables import RunnableLambda
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy
from pydantic import SecretStr

from recovery import Supervisor

ARMS = ("bare", "RetryPolicy", "alone", "supervised")
"""`alone` is the supervisor with a `sleep` of its own, so that each run backs off by itself."""
_LATENCY_SECONDS = 0.05
_MESSAGE = {"role": "assistant", "content": "ok"}
_REPLY = {"model": "m", "choices": [{"index": 0, "message": _MESSAGE, "finish_reason": "stop"}]}
_REFUSAL = {"error": {"message": "Rate limit reached.", "code": "rate_limit_exceeded"}}


class Provider(ThreadingHTTPServer):
    """Refuses everything for `outage` seconds, and then admits `rate` requests a second."""

    request_queue_size = 1024

    def __init__(self, rate: float, outage: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests = 0
        self._rate, self._outage = rate, outage
        self._allowance = rate
        self._first = self._latest = math.inf
        self._lock = threading.Lock()

    def admits(self) -> bool:
        with self._lock:
            now = time.monotonic()
            self.requests += 1
            earned = max(now - self._latest, 0) * self._rate
            self._allowance = min(self._allowance + earned, self._rate)
            self._first, self._latest = min(self._first, now), now
            admitted = now - self._first >= self._outage and self._allowance >= 1
            self._allowance -= admitted
            return admitted


class _Handler(BaseHTTPRequestHandler):
    """Answers a chat completion, or refuses it with a 429 and `Retry-After: 1`."""

    server: Provider

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        if admitted := self.server.admits():
            time.sleep(_LATENCY_SECONDS)
        body = json.dumps(_REPLY if admitted else _REFUSAL).encode()
        self.send_response(200 if admitted else 429)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        if not admitted:
            self.send_header("retry-after", "1")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None: ...


@contextmanager
def serving(rate: float, outage: float) -> Iterator[Provider]:
    with Provider(rate, outage) as provider:
        threading.Thread(target=provider.serve_forever, daemon=True).start()
        try:
            yield provider
        finally:
            provider.shutdown()


class State(TypedDict):
    """The replies so far."""

    replies: Annotated[list[str], operator.add]


def workflow(model: ChatOpenAI, steps: int, retry: RetryPolicy | None) -> Any:
    def ask(state: State) -> State:
        return {"replies": [model.invoke(f"Step {len(state['replies'])}").text]}

    async def aask(state: State) -> State:
        return {"replies": [(await model.ainvoke(f"Step {len(state['replies'])}")).text]}

    builder: Any = StateGraph(State)
    for step in range(steps):
        builder.add_node(f"step{step}", RunnableLambda(ask, aask), retry_policy=retry)
        builder.add_edge(f"step{step - 1}" if step else START, f"step{step}")
    return builder.compile()


def finished_runs(graph: Any, runs: int, way: str) -> int:
    async def in_tasks() -> list[Any]:
        started = (graph.ainvoke({"replies": []}) for _ in range(runs))
        return list(await asyncio.gather(*started, return_exceptions=True))

    if way == "tasks":
        outcomes = asyncio.run(in_tasks())
    else:
        with ThreadPoolExecutor(runs) as pool:
            futures = [pool.submit(graph.invoke, {"replies": []}) for _ in range(runs)]
        outcomes = [future.exception() for future in futures]
    errors = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
    if unexpected := [each for each in errors if not isinstance(each, openai.RateLimitError)]:
        raise unexpected[0]
    return runs - len(errors)


def measure(arm: str, way: str, max_retries: int, options: argparse.Namespace) -> str:
    with serving(options.rate, options.outage) as provider, tempfile.TemporaryDirectory() as folder:
        url = f"http://127.0.0.1:{provider.server_port}/v1"
        model = ChatOpenAI(model="m", base_url=url, api_key=SecretStr("-"), max_retries=max_retries)
        # As many tries, and the same waits, as the default policy has.
        retry = RetryPolicy(initial_interval=1, max_attempts=5, retry_on=openai.RateLimitError)
        graph = workflow(model, options.steps, retry if arm == "RetryPolicy" else None)
        sleep = time.sleep if arm == "alone" else None
        with Supervisor(graph, db=Path(folder, "runs.db"), sleep=sleep) as supervisor:
            began = time.monotonic()
            target = supervisor if arm in ("alone", "supervised") else graph
            finished = finished_runs(target, options.runs, way)
            seconds = time.monotonic() - began
    ratio = provider.requests / (options.runs * options.steps)
    cells = (way, max_retries, arm, finished, provider.requests, f"{ratio:.2f}", f"{seconds:.1f}")
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--steps", type=int, default=3, help="model calls in a run")
    parser.add_argument("--rate", type=float, default=10, help="requests admitted a second")
    parser.add_argument("--outage", type=float, default=5, help="seconds of nothing but 429s")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    ways = ("threads", "tasks")
    parser.add_argument("--ways", nargs="+", choices=ways, default=ways)
    parser.add_argument("--max-retries", nargs="+", type=int, default=(0, 2))
    options = parser.parse_args()
    print(f"{options.runs} runs need {options.runs * options.steps} requests.\n")
    print("| runs in | max_retries | arm | finished | requests | over the need | seconds |")
    print("|---|---|---|---|---|---|---|")
    for way, max_retries, arm in product(options.ways, options.max_retries, options.arms):
        print(measure(arm, way, max_retries, options), flush=True)


if __name__ == "__main__":
    main()
