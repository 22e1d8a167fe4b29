"""Seeded random workflows. One seed builds the same workflow each time, with a world of its own.

Two shapes are left out, because LangGraph mishandles them and a supervised run does not:

- A subgraph with `checkpointer=True` that is first called as a pause is resumed, as after a static
  pause, goes on from its last turn and ignores its input. So does a node's second call of one that
  paused in the first; that shape is there unless `as_bare` is set.
- A subgraph with `checkpointer=False` that asks twice forgets the first answer, and never ends.
"""

import operator
import random
import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels import DeltaChannel, UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store, get_stream_writer
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph, add_messages
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Overwrite, RetryPolicy, Send, interrupt
from pydantic import BaseModel

from tests.supervisor.kit import scripted


def latest(old, new):
    return new


def extend(items, writes):
    return sum(writes, items)


Log = Annotated[list, operator.add]
Total = Annotated[int, operator.add]
Messages = Annotated[list, add_messages]
Latest = Annotated[Any, latest]
Deltas = Annotated[list, DeltaChannel(extend)]
Untracked = Annotated[Any, UntrackedValue(object, guard=False)]


class DictState(TypedDict, total=False):
    log: Log
    total: Total
    messages: Messages
    value: Latest
    token: Untracked


class DeltaState(TypedDict, total=False):
    log: Deltas
    total: Total
    messages: Messages
    value: Latest


@dataclass
class DataState:
    log: Log = field(default_factory=list)
    total: Total = 0
    messages: Messages = field(default_factory=list)
    value: Latest = None


class ModelState(BaseModel):
    log: Log = []
    total: Total = 0
    messages: Messages = []
    value: Latest = None


VALUES = [(1, 2), Counter("aab"), {1: "a"}, {"a"}, "text", 1.5, None]
ACTIONS = ["log", "log", "model", "value", "custom", "store", "token", "ask", "flaky", "nothing"]
RETRY = RetryPolicy(initial_interval=0, jitter=False, retry_on=ConnectionError)


def read(state, key):
    return state.get(key) if isinstance(state, dict) else getattr(state, key, None)


class Workflow:
    """A random graph, and what it has done: `seen` counts each node's executions by their input."""

    def __init__(self, seed, *, as_bare=False):
        self._as_bare, self._pauses = as_bare, 0
        self._random = rng = random.Random(seed)
        self._lock = threading.Lock()
        self._names = (f"n{number}" for number in range(1000))
        self._tries = Counter()
        self._may_ask, self._has_remembering_subgraph = True, False
        self.seen = Counter()
        self.is_async = rng.random() < 0.4
        self.store = InMemoryStore()
        self.saver = InMemorySaver() if rng.random() < 0.65 else None
        self.state = rng.choice([DictState, DictState, DeltaState, DataState, ModelState])
        options = {"checkpointer": self.saver, "store": self.store}
        self.is_functional = rng.random() < 0.2
        self.graph = self._functional(options) if self.is_functional else self._graph(0, options)

    def input(self, turn):
        given = {"log": [f"turn {turn}"], "messages": [("user", f"hello {turn}")], "value": (turn,)}
        return given | {"token": "given"} if self.state is DictState else given

    # Nodes

    def _body(self, name, action):
        model, value = scripted(lambda prompt: f"{name} replies"), self._random.choice(VALUES)

        def body(state):
            given = [read(state, key) for key in ("log", "total", "value", "token")]
            with self._lock:
                self.seen[name, type(state).__name__, repr(given)] += 1
                self._tries[name, repr(given)] += 1
                tries = self._tries[name, repr(given)]
            if action == "model":
                return {"messages": [model.invoke(f"{name} {tries}")]}
            if action == "value":
                return {"value": value, "messages": [AIMessage(name, id=name)]}
            if action == "token" and self.state is DictState:
                return {"token": name}
            if action == "custom":
                get_stream_writer()({"from": name})
            if action == "store":
                key = f"{name} {given[1]}"
                before = get_store().get(("notes",), key)
                get_store().put(
                    ("notes",), key, {"count": before.value["count"] + 1 if before else 1}
                )
            if action == "ask":
                return {"log": [f"{name} heard {interrupt(f'{name}?')}"]}
            if action == "flaky" and tries == 1:
                raise ConnectionError(name)
            return None if action == "nothing" else {"log": [name], "total": 1}

        return body

    def _function(self, body):
        async def coroutine(state):
            return body(state)

        return coroutine if self._random.random() < 0.5 and self.is_async else body

    def _node(self, builder, actions=ACTIONS, wrap=lambda body: body, **options):
        actions = [action for action in actions if self._may_ask or action != "ask"]
        name, action = next(self._names), self._random.choice(actions)
        self._pauses += action == "ask"
        retry = RETRY if action == "flaky" else None
        function = self._function(wrap(self._body(name, action)))
        builder.add_node(name, function, retry_policy=retry, **options)
        return name

    # Graphs

    def _graph(self, depth, options):
        rng, builder = self._random, StateGraph(self.state)
        shapes = [self._single, self._parallel, self._fan_out, self._command, self._cycle]
        shapes += [self._subgraph] * 2 * (depth < 2) + [self._overwrite]
        last = START
        for _ in range(rng.randint(1, 2 if depth else 4)):
            last = rng.choice(shapes)(builder, last, depth)
        if rng.random() < 0.3 and not self._has_remembering_subgraph:
            when = rng.choice(["interrupt_before", "interrupt_after"])
            self._pauses += 1
            options = {**options, when: [rng.choice(sorted(builder.nodes))]}
        return builder.compile(**options)

    def _single(self, builder, last, depth):
        name = self._node(builder)
        builder.add_edge(last, name)
        return name

    def _parallel(self, builder, last, depth):
        branches = [self._single(builder, last, depth) for _ in range(2)]
        return self._single(builder, branches, depth)

    def _fan_out(self, builder, last, depth):
        worker, width = self._node(builder), self._random.randint(1, 3)
        sends = [Send(worker, {"total": number, "value": (number,)}) for number in range(width)]
        builder.add_conditional_edges(last, lambda state: sends, [worker])
        return self._single(builder, worker, depth)

    def _command(self, builder, last, depth):
        target = self._node(builder)
        goto = self._random.choice([target, [target], Send(target, {"total": 7})])
        name = self._node(builder, wrap=lambda body: lambda s: Command(update=body(s), goto=goto))
        builder.add_edge(last, name)
        return target

    def _cycle(self, builder, last, depth):
        name, after = self._node(builder, ["log", "custom", "store"]), self._node(builder)
        builder.add_edge(last, name)
        builder.add_conditional_edges(name, lambda s: name if read(s, "total") % 3 else after)
        return after

    def _overwrite(self, builder, last, depth):
        name = self._node(
            builder, wrap=lambda body: lambda s: body(s) and {"log": Overwrite(["new"])}
        )
        builder.add_edge(last, name)
        return name

    def _subgraph(self, builder, last, depth):
        rng, name = self._random, next(self._names)
        checkpointer = rng.choice([None, None, None, True, False])
        may_ask, self._may_ask = self._may_ask, self._may_ask and checkpointer is not False
        pauses = self._pauses
        inner = self._graph(depth + 1, {"checkpointer": checkpointer})
        self._may_ask = may_ask
        self._has_remembering_subgraph |= checkpointer is True
        calls = rng.choice([0, 0, 1, 2])
        if self._as_bare and checkpointer is True and self._pauses > pauses:
            calls = min(calls, 1)

        def calling(state):
            results = [inner.invoke(self.input(call)) for call in range(calls)]
            return {"log": [f"{name} got {result['log']}" for result in results]}

        async def awaiting(state):
            results = [await inner.ainvoke(self.input(call)) for call in range(calls)]
            return {"log": [f"{name} got {result['log']}" for result in results]}

        builder.add_node(name, (awaiting if self.is_async else calling) if calls else inner)
        builder.add_edge(last, name)
        return name

    def _functional(self, options):
        rng = self._random
        waves = [[self._task() for _ in range(rng.randint(1, 2))] for _ in range(rng.randint(1, 3))]
        asks = rng.random() < 0.4

        def finish(results, previous):
            answer = interrupt("done?") if asks else None
            return entrypoint.final(value=[results, previous, answer], save=(len(results), answer))

        def run(given, *, previous=None):
            results = []
            for wave in waves:
                futures = [each({**given, "total": len(results)}) for each in wave]
                results += [future.result() for future in futures]
            return finish(results, previous)

        async def arun(given, *, previous=None):
            results = []
            for wave in waves:
                futures = [each({**given, "total": len(results)}) for each in wave]
                results += [await future for future in futures]
            return finish(results, previous)

        return entrypoint(**options)(arun if self.is_async else run)

    def _task(self):
        # A task that pauses races with its siblings, in the bare graph too.
        name, action = next(self._names), self._random.choice([a for a in ACTIONS if a != "ask"])
        function = self._function(self._body(name, action))
        return task(name=name, retry_policy=RETRY if action == "flaky" else None)(function)
