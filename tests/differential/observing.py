"""Holds a conversation with a workflow, and notes all that its caller could observe."""

import asyncio
import dataclasses
import random
import re

from langchain_core.callbacks import BaseCallbackHandler
from langgraph.types import Command
from pydantic import BaseModel

MODES = ["values", "updates", "custom", "messages", "tasks", "checkpoints", "debug"]
CONFIG = {"configurable": {"thread_id": "t", "user": "ann"}, "metadata": {"team": "a"}}
MOST_PAUSES = 4

_IDS = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b[0-9a-f]{32}\b|0x\w+")
_TIMES = re.compile(r"\d{4}-\d\d-\d\dT[\d:.+]+")


def comparable(value):
    """The value with its types spelt out, less the ids and times that differ between any runs."""
    name = type(value).__name__
    if isinstance(value, str):
        return _TIMES.sub("<time>", _IDS.sub("<id>", value))
    if isinstance(value, BaseModel):
        return {"<type>": name, **comparable(dict(value))}
    if dataclasses.is_dataclass(value):
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        return {"<type>": name, **comparable(fields)}
    if isinstance(value, dict):
        items = {comparable(repr(key)): comparable(item) for key, item in value.items()}
        if "'__interrupt__'" in items:
            items["'__interrupt__'"].sort(key=repr)
        return {"<type>": name, **dict(sorted(items.items()))}
    if isinstance(value, list | tuple):
        return [name, *map(comparable, value)]
    return comparable(repr(value))


class Tracer(BaseCallbackHandler):
    """Notes each runnable that starts, with what it is told of it."""

    def __init__(self):
        self.started = []

    def on_chain_start(self, serialized, inputs, *, name=None, tags=None, metadata=None, **_):
        self.started.append(comparable([name, type(inputs).__name__, sorted(tags), metadata]))


def call_options(rng):
    options = {"version": rng.choice(["v1", "v2"])}
    if rng.random() < 0.7:
        modes = rng.choice([rng.choice(MODES), rng.sample(MODES, 2), MODES, None])
        options |= {"stream_mode": modes, "subgraphs": rng.random() < 0.5}
    return options


def call(runner, workflow, given, config, options):
    if "stream_mode" not in options:
        if workflow.is_async:
            return comparable(asyncio.run(runner.ainvoke(given, config, **options)))
        return comparable(runner.invoke(given, config, **options))

    async def drain():
        return [comparable(chunk) async for chunk in runner.astream(given, config, **options)]

    if workflow.is_async:
        return asyncio.run(drain())
    return [comparable(chunk) for chunk in runner.stream(given, config, **options)]


def converse(runner, workflow, seed):
    """Two turns, with each pause answered. Yields a label and an observation at a time."""
    rng, graph = random.Random(f"calls {seed}"), workflow.graph
    config = CONFIG if workflow.saver or rng.random() < 0.3 else {}
    for turn in range(2 if workflow.saver else 1):
        given = workflow.input(turn)
        for pause in range(MOST_PAUSES):
            options = call_options(rng)
            at = f"turn {turn}, call {pause} with {options}"
            traced = Tracer()
            result = call(runner, workflow, given, {**config, "callbacks": [traced]}, options)
            # Parallel nodes end in any order, and `test_promises` compares the order of the rest.
            yield f"{at}: result", sorted(result, key=repr) if "stream_mode" in options else result
            yield f"{at}: executions", dict(workflow.seen)
            # LangGraph's parallel tasks write their metadata into one shared callback manager.
            told = [each[:-1] if workflow.is_functional else each for each in traced.started]
            yield f"{at}: callbacks", sorted(told, key=repr)
            notes = workflow.store.search(("notes",), limit=1000)
            yield f"{at}: store", {item.key: item.value for item in notes}
            if workflow.saver is None:
                break
            state = graph.get_state(config, subgraphs=True)
            yield f"{at}: state", comparable(state)
            if not state.next and not state.interrupts:
                break
            answers = {each.id: f"yes to {each.value}" for each in state.interrupts}
            single = len(answers) == 1 and rng.random() < 0.5
            given = Command(resume="yes" if single else answers) if answers else None
        if workflow.saver is not None:
            yield f"turn {turn}: history", comparable([*graph.get_state_history(config)])
    if workflow.saver is not None:
        saved = [(each.config, each.metadata) for each in workflow.saver.list(None)]
        yield "checkpoints of all namespaces", sorted(map(comparable, saved), key=repr)
