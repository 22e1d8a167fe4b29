"""Whatever is done to state, a checkpoint reads back as SqliteSaver's does."""

import datetime
import enum
import os
import random
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph, add_messages
from pydantic import BaseModel, computed_field

from recovery_checkpoints import RecoverySaver, _chunks, _encoding
from recovery_checkpoints.storage import collector
from tests.checkpoints.helpers import at, checkpoint, chunk_count, put, text, thread, values_at


class Level(enum.IntEnum):
    ONE = 1


class Reply(AIMessage):
    pass


class Notes(BaseModel):
    items: list[Any]


class Scaled(BaseModel, extra="allow"):
    _factor: int = 1

    @computed_field
    def scaled(self) -> int:
        return self._factor


LOOKALIKES = [1, True, 1.0, Level.ONE, 0, False, 0.0, -0.0, "1", b"1", None, (1,), [1], {1}]


def anything(rng):
    return rng.choice(
        [
            *[rng.choice(LOOKALIKES)] * 4,
            text(rng.random(), rng.choice([10, 300, 3000])),
            "é😀" * rng.randrange(900),
            {1: datetime.date(2026, 1, rng.randint(1, 2))},
        ]
    )


def message(rng):
    content = text(rng.randrange(20), 400)
    return rng.choice(
        [
            AIMessage(content, tool_calls=[{"name": "f", "args": {"n": 1}, "id": "call"}]),
            HumanMessage(content),
            ToolMessage(content, tool_call_id="call", artifact=Notes(items=[1])),
        ]
    )


def mutate(rng, state):
    """One change in place, which no version announces."""
    old = rng.choice(state["messages"])
    sequence = rng.choice([state["log"], state["nested"]["a"]["items"], state["notes"].items])
    match rng.randrange(18):
        case 0 | 1:
            state["messages"].append(message(rng))
        case 2:
            old.content = text(rng.randrange(20), 400)
        case 3:
            old.additional_kwargs["flag"] = rng.choice(LOOKALIKES)
        case 4 if isinstance(old, AIMessage):
            old.tool_calls[0]["args"]["n"] = rng.choice(LOOKALIKES)
        case 4 if isinstance(old, ToolMessage):
            old.artifact.items[0] = anything(rng)
        case 5:
            old.undeclared = rng.choice(LOOKALIKES)
        case 6:
            sequence.insert(rng.randint(0, len(sequence)), anything(rng))
        case 7:
            sequence.extend(anything(rng) for _ in range(rng.randrange(20)))
        case 8 if sequence:
            del sequence[rng.randrange(len(sequence))]
        case 9:
            cut = rng.choice([len(state["text"]), rng.randint(0, len(state["text"]))])
            state["text"] = state["text"][:cut] + text(rng.random(), 900) + state["text"][cut:]
        case 10:
            state["nested"][str(rng.randrange(9))] = anything(rng)
        case 11:
            rng.shuffle(rng.choice([sequence, state["messages"]]))
        case 12:
            state["scaled"][0]._factor += 1
            state["documents"][0].metadata["seen"] = anything(rng)
        case 13:
            state["scalar"] = anything(rng)
        case 14 | 15:
            state["plain"].append(HumanMessage(text(rng.random(), 20)))
        case 16:
            state["plain"][rng.choice([0, -1])].additional_kwargs["n"] = rng.choice([1, True, 1.0])
        case 17:  # The same fields in another class.
            state["plain"][1] = rng.choice([AIMessage, Reply])(text(1, 20))


def unpacked(value):
    """Models become their class and fields, because pydantic's own repr is slow."""
    if isinstance(value, BaseModel):
        return type(value), unpacked(vars(value)), unpacked(value.__pydantic_extra__)
    if type(value) is dict:
        return {key: unpacked(item) if item else item for key, item in value.items()}
    return type(value)(map(unpacked, value)) if type(value) in (list, tuple) else value


def exactly(saved):
    """A form in which 1, True and 1.0 differ."""
    fields = sorted(saved.checkpoint.items())
    parts = saved.config, saved.parent_config, fields, saved.metadata, saved.pending_writes
    return repr(unpacked(parts))


@pytest.mark.parametrize("seed", range(int(os.environ.get("CHECKPOINT_SEEDS", 4))))
def test_random_histories(path, seed, monkeypatch):
    rng = random.Random(seed)
    if seed % 2:  # Caches that overflow, and collections of many batches.
        monkeypatch.setattr(_chunks, "_WRITTEN_CACHE_BYTES", 40_000)
        monkeypatch.setattr(_chunks, "_READ_CACHE_BYTES", 40_000)
        monkeypatch.setattr(_encoding, "_CACHE_BYTES", 30_000)
        monkeypatch.setattr(collector, "_BATCH", 150)
        monkeypatch.setattr(_chunks, "MOST_UNCOUNTED", 40)
    state = {
        "messages": [message(rng) for _ in range(12)],
        "plain": [AIMessage(text(i, 20)) for i in range(16)],
        "documents": [Document("page")],
        "scaled": [Scaled()],
        "log": [],
        "nested": {"a": {"items": []}},
        "notes": Notes(items=[]),
        "text": "",
    }
    with (
        RecoverySaver(path) as first,
        RecoverySaver(path) as second,
        SqliteSaver.from_conn_string(":memory:") as reference,
    ):
        for step in range(50):
            for _ in range(rng.randrange(6)):
                mutate(rng, state)
            ours = rng.choice([first, first, second])
            name, namespace = rng.choice("aaab"), rng.choice(["", "", "inner"])
            number = rng.choice([step, step, rng.randint(0, step)])
            channel = rng.choice([*state, "__error__"])
            writes, task = [(channel, state.get(channel, step))], rng.choice("xy")
            for saver in (ours, reference):
                saver.put_writes(at(name, f"{number:06}", namespace), writes, task, "path")
                config = put(saver, number, state, name, namespace)
            assert exactly(ours.get_tuple(config)) == exactly(reference.get_tuple(config))
            if rng.random() < 0.06:
                for saver in (second, reference):
                    saver.delete_thread(name)
        with RecoverySaver(path) as fresh:
            assert sorted(map(exactly, fresh.list(None))) == sorted(
                map(exactly, reference.list(None))
            )
        first.delete_threads(["a", "b"])
    assert chunk_count(path) == 0


def test_a_node_that_mutates_a_channel_it_does_not_write(saver):
    class State(TypedDict):
        messages: Annotated[list, add_messages]
        settings: dict

    def meddle(value):
        def node(state):
            state["messages"][0].additional_kwargs["flag"] = state["settings"]["flag"] = value

        return node

    builder = StateGraph(State).add_sequence([(str(v), meddle(v)) for v in (1, True, 1.0)])
    graph = builder.add_edge(START, "1").compile(checkpointer=saver)
    graph.invoke({"messages": ["hello"], "settings": {}}, thread(), durability="sync")
    states = [snapshot.values for snapshot in graph.get_state_history(thread(), limit=3)]
    assert repr([state["settings"]["flag"] for state in states]) == "[1.0, True, 1]"
    flags = [state["messages"][0].additional_kwargs["flag"] for state in states]
    assert repr(flags) == "[1.0, True, 1]"


def test_equal_versions_on_two_branches_keep_their_own_values(saver):
    for step, value in enumerate(["left", "right"], 1):
        saver.put(at("t", "000000"), checkpoint(step, {"x": value * 500}), {}, {"x": 1})
    assert values_at(saver, at("t", "000001")) == {"x": "left" * 500}
    assert values_at(saver, at("t", "000002")) == {"x": "right" * 500}


def test_changing_what_was_read_changes_nothing_stored(saver):
    config = put(saver, 0, {"messages": [AIMessage("kept")]})
    values_at(saver, config)["messages"][0].content = "changed"
    assert values_at(saver, config)["messages"][0].content == "kept"


def test_a_message_is_dumped_once_however_many_steps_hold_it(saver, monkeypatch):
    dumped, dump = [], BaseModel.model_dump
    monkeypatch.setattr(BaseModel, "model_dump", lambda self: dumped.append(1) or dump(self))
    messages = []
    for step in range(40):
        messages.append(AIMessage(text(step)))
        put(saver, step, {"messages": messages})
    assert len(dumped) == 40


def test_huge_and_degenerate_values(saver):
    blob = random.Random(0).randbytes(3 << 20)
    for step, value in enumerate([blob, b"x" + blob, bytes(1 << 20), b"", [[]] * 70_000]):
        assert values_at(saver, put(saver, step, {"x": value})) == {"x": value}
