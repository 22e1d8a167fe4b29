import asyncio
import copy
import pickle
import sqlite3
import threading
from contextlib import closing
from typing import TypedDict

import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from recovery_checkpoints import CheckpointStoreError, RecoverySaver, UnserializableValue
from tests.checkpoints.helpers import (
    at,
    chat,
    chunk_count,
    contents,
    copy_checkpoint,
    put,
    script,
    text,
    thread,
    values_at,
)


def test_conformance_including_optional_capabilities(path):
    @checkpointer_test(name="RecoverySaver")
    async def factory():
        async with RecoverySaver(path) as saver:
            yield saver

    results = asyncio.run(validate(factory)).results
    assert {"copy_thread", "delete_for_runs", "prune"} <= results.keys()
    for result in results.values():
        assert result.failures == []
        assert result.detected and result.tests_passed


def test_a_thread_continues_after_reopening_and_in_async(path):
    with RecoverySaver(path) as saver:
        chat(saver).invoke({"messages": []}, thread())
    with RecoverySaver(path) as saver:
        state = asyncio.run(chat(saver).ainvoke({"messages": []}, thread()))
    assert contents(state) == script(6)


def test_in_memory():
    with RecoverySaver(":memory:") as saver:
        chat(saver).invoke({"messages": []}, thread())
        assert contents(chat(saver).get_state(thread()).values) == script(3)


def test_an_interrupt_in_a_subgraph_resumes(saver):
    class State(TypedDict):
        answer: str

    inner = StateGraph(State).add_node("ask", lambda state: {"answer": interrupt("which?")})
    outer = StateGraph(State).add_node("inner", inner.add_edge(START, "ask").compile())
    graph = outer.add_edge(START, "inner").compile(checkpointer=saver)
    assert graph.invoke({"answer": ""}, thread())["__interrupt__"][0].value == "which?"
    assert graph.invoke(Command(resume="this"), thread()) == {"answer": "this"}


def test_writes_may_come_first_and_return_in_task_order(saver):
    config = at("t", "000000")
    saver.put_writes(config, [("x", 3), ("x", 4)], "a", "~2")
    saver.put_writes(config, [("x", 2)], "c", "~1")
    saver.put_writes(config, [("x", 1)], "b", "~1")
    assert saver.get_tuple(config) is None
    put(saver, 0, {})
    assert [value for *_, value in saver.get_tuple(config).pending_writes] == [1, 2, 3, 4]


@pytest.mark.parametrize("version", [None, 1, 2.5, "9", "v1", "00007.abc", f"{9:032}.0.5"])
def test_versions_rise_and_keep_their_type(saver, version):
    for _ in range(120):
        following = saver.get_next_version(version, None)
        assert version is None or (following > version and type(following) is type(version))
        version = following
    assert len(str(version)) < 70


def test_threads_move_to_and_from_another_saver(saver):
    other = InMemorySaver()
    chat(other).invoke({"messages": []}, thread("a"))
    copy_checkpoint(other, thread("a"), saver, "b")
    chat(saver).invoke({"messages": []}, thread("b"))
    copy_checkpoint(saver, thread("b"), other, "c")
    assert contents(chat(other).invoke({"messages": []}, thread("c"))) == script(9)


def test_a_suspended_list_holds_no_lock(saver, path):
    for step in range(3):
        put(saver, step, {"x": step})
    listing = saver.list(thread())
    assert next(listing).metadata["step"] == 2
    put(saver, 3, {"x": 3})
    with closing(sqlite3.connect(path, timeout=0)) as other:
        assert other.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0)
    saver.delete_thread("t")
    assert list(listing) == []


def test_filters_reach_nested_and_oddly_named_keys(saver):
    put(saver, 0, {}, metadata={"user": {"id": 7}, "it's": "x"})
    put(saver, 1, {}, metadata={"user": {"id": 8}})
    for wanted in ({"user.id": 7}, {"user": {"id": 7}}, {"it's": "x"}):
        [found] = saver.list(None, filter=wanted, limit=1)
        assert found.checkpoint["id"] == "000000"


def test_the_event_loop_runs_while_the_file_is_locked(saver, path):
    async def main():
        with closing(sqlite3.connect(path, isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            write = asyncio.create_task(saver.aput_writes(at("t", "000000"), [("x", 1)], "task"))
            await asyncio.sleep(0.05)
            assert not write.done()
            other.commit()
        await write

    asyncio.run(main())
    assert saver.get_tuple(put(saver, 0, {})).pending_writes == [("task", "x", 1)]


def test_a_refused_value_is_named_and_nothing_is_stored(saver, path):
    with pytest.raises(UnserializableValue, match=r"'client'.*context") as caught:
        put(saver, 0, {"fine": text(0, 5000), "client": {"lock": threading.Lock()}})
    assert (caught.value.channel, caught.value.task_id) == ("client", None)
    with pytest.raises(UnserializableValue) as caught:
        saver.put_writes(at("t", "000000"), [("fine", text(0, 5000)), ("bad", object())], "task")
    restored = pickle.loads(pickle.dumps(caught.value))
    assert (restored.channel, restored.task_id) == ("bad", "task")
    assert saver.get_tuple(thread()) is None
    assert chunk_count(path) == 0
    assert saver.get_tuple(put(saver, 0, {})).pending_writes == []


def test_the_default_serializer_never_unpickles(saver):
    pickling = copy.copy(saver)
    pickling.serde = JsonPlusSerializer(pickle_fallback=True)
    config = put(pickling, 0, {"x": 1j})
    assert values_at(pickling, config) == {"x": 1j}
    with pytest.raises(NotImplementedError, match="pickle"):
        saver.get_tuple(config)


def test_misuse_is_explained(saver, path):
    with pytest.raises(TypeError, match="list of ids"):
        saver.delete_threads("thread")
    with pytest.raises(ValueError, match="keep_latest"):
        saver.prune(["t"], strategy="oldest")
    with pytest.raises(ValueError, match="thread_id"):
        saver.get_tuple({})
    with pytest.raises(ValueError, match="FULL"):
        RecoverySaver(path, synchronous="OFF")
    saver.close()
    with pytest.raises(CheckpointStoreError, match="closed"):
        saver.get_tuple(thread())
