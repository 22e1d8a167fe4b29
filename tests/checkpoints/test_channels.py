"""Channels whose value does not sit in the checkpoint itself."""

import asyncio

import pytest
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint import base
from langgraph.checkpoint.serde import types

from tests.checkpoints.helpers import (
    at,
    chat,
    checkpoint,
    chunk_count,
    contents,
    copy_checkpoint,
    script,
    size,
    sql,
    thread,
)


def extend(state, writes):
    return [*state, *(item for write in writes for item in write)]


def delta_chat(saver, frequency):
    return chat(saver, DeltaChannel(extend, snapshot_frequency=frequency))


def turn(graph, name="t", run_id=None, durability="sync"):
    config = {**thread(name), "metadata": {"run_id": run_id} if run_id else {}}
    return contents(graph.invoke({"messages": []}, config, durability=durability))


def ids(saver, name="t"):
    return [saved.checkpoint["id"] for saved in saver.list(thread(name))]


@pytest.mark.parametrize("durability", ["sync", "exit"])
@pytest.mark.parametrize("frequency", [4, 5, 1000])
def test_delta_state_survives_copy_prune_and_deleted_runs(saver, frequency, durability):
    graph = delta_chat(saver, frequency)
    for run_id in "abc":
        turn(graph, run_id=run_id, durability=durability)
    everything = ids(saver)
    saver.copy_thread("t", "pruned")
    saver.prune(["pruned"])
    saver.delete_for_runs(["a", "b"])
    if frequency < 1000:
        assert len(ids(saver, "pruned")) <= len(ids(saver)) < len(everything)
    assert turn(graph, "pruned") == turn(graph) == script(12)


def test_delta_state_survives_pruning_after_an_update(saver):
    graph = delta_chat(saver, 1000)
    turn(graph)
    graph.update_state(thread(), {"turns": 3})
    saver.prune(["t"])
    assert contents(asyncio.run(graph.aget_state(thread())).values) == script(3)


def test_delta_history_is_what_the_base_class_finds(saver):
    graph = delta_chat(saver, 5)
    turn(graph), turn(graph)
    for saved in saver.list(thread()):
        asked = {"config": saved.config, "channels": ["messages", "turns", "unknown"]}
        expected = base.BaseCheckpointSaver.get_delta_channel_history(saver, **asked)
        assert saver.get_delta_channel_history(**asked) == expected


def test_pruning_an_ordinary_graph_keeps_one_checkpoint(saver):
    graph = chat(saver)
    turn(graph)
    graph.update_state(thread(), {"turns": 3})
    saver.prune(["t"])
    assert len(ids(saver)) == 1
    assert turn(graph) == script(6)


@pytest.fixture
def channel():
    return pytest.importorskip("langgraph.channels.transcript").TranscriptChannel


@pytest.fixture
def graph(saver, channel):
    return chat(saver, channel)


def test_a_transcript_appends_edits_and_travels_back(graph):
    turn(graph)
    first = graph.get_state(thread()).config
    assert contents(asyncio.run(graph.ainvoke({"messages": []}, thread()))) == script(6)
    graph.update_state(thread(), {"messages": [AIMessage("new", id="m1"), RemoveMessage("m5")]})
    assert contents(graph.get_state(thread()).values) == [script(1)[0], "new", *script(5)[2:]]
    state = graph.invoke({"messages": [AIMessage("fork", id="f")]}, first)
    assert contents(state)[:4] == [*script(3), "fork"]
    assert graph.get_state(thread()).values == state


def test_a_transcript_grows_linearly(saver, path, channel):
    turn(chat(saver, channel, steps=200))
    assert size(path) < 800_000


def test_a_transcript_survives_copy_and_prune_and_goes_with_its_run(saver, graph, path):
    turn(graph, run_id="a"), turn(graph, run_id="b")
    saver.copy_thread("t", "copy")
    saver.prune(["copy"])
    assert turn(graph, "copy") == script(9)
    with pytest.raises(ValueError, match="its own entries"):
        saver.copy_thread("t", "copy")
    saver.delete_for_runs(["b"])
    ref = saver.get_tuple(thread()).checkpoint["channel_values"]["messages"]
    assert not saver.get_transcript(config=thread(), ref=ref).has_later_entries
    assert turn(graph) == script(6)
    saver.delete_threads(["t", "copy"])
    assert chunk_count(path) == 0


def test_a_checkpoint_put_in_another_thread_brings_its_transcript(saver, graph):
    turn(graph)
    copy_checkpoint(saver, thread(), saver, "branch")
    graph.invoke({"messages": [AIMessage("only here", id="x")]}, thread())
    own_head = graph.get_state(thread())
    assert turn(graph, "branch") == script(6)
    copy_checkpoint(saver, thread("branch"), saver, "t")
    saver.delete_thread("branch")
    assert turn(graph) == script(9)
    assert graph.get_state(own_head.config).values == own_head.values


def put_transcript(saver, step, parent, *, name="a", base=0, ids="", head=None, **fork):
    entries = [types._TranscriptEntry(seq, id, id * 900) for seq, id in enumerate(ids, base + 1)]
    write = types._TranscriptWrite(name, base, head or base + len(ids), entries, **fork)
    parent_id = None if parent is None else f"{parent:06}"
    return saver.put(at("t", parent_id), checkpoint(step, {"m": write}), {}, {"m": 1})


@pytest.mark.usefixtures("channel")
def test_transcript_rules(saver, path):
    put_transcript(saver, 0, None, ids="xy")
    put_transcript(saver, 1, 0, base=2, ids="z")
    put_transcript(saver, 1, 0, base=2, ids="z")  # A retry.
    before = sql(path, "SELECT * FROM checkpoint_transcripts"), chunk_count(path)
    for step in (1, 2):
        with pytest.raises(base.TranscriptConflictError):
            put_transcript(saver, step, 0, base=2, ids="w")
    for broken in (
        {"base": 1, "ids": "w"},
        {"base": 2, "ids": "w", "head": 9},
        {"name": "b", "base": 1, "ids": "w"},
        {"name": "b", "base": 1, "fork_seq": 1},
        {"name": "b", "base": 3, "parent_transcript_id": "a", "fork_seq": 3},
    ):
        with pytest.raises(ValueError, match="Transcript"):
            put_transcript(saver, 2, 0, **broken)
    with pytest.raises(ValueError, match="3 entries"):
        saver.get_transcript(config=thread(), ref=types._TranscriptRef("a", 4))
    assert (sql(path, "SELECT * FROM checkpoint_transcripts"), chunk_count(path)) == before
    assert ids(saver) == ["000001", "000000"]
