"""Many async runs at once finish, on a number of threads that does not depend on theirs."""

import asyncio
import operator
import sqlite3
import threading
import time
from collections import Counter
from contextlib import closing
from types import SimpleNamespace
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.store.sqlite.aio import AsyncSqliteStore

from recovery import Supervisor, effect
from recovery.runtime import pools
from recovery_checkpoints import CheckpointStoreError, RecoverySaver

HUNG_SECONDS = 300
_WORKERS = tuple(f"recovery-{kind}" for kind in pools.THREADS)


class State(TypedDict):
    name: str
    log: Annotated[list[str], operator.add]


async def work(state):
    return {"log": ["work"]}


def graph_of(node, **options):
    return StateGraph(State).add_node("work", node).add_edge(START, "work").compile(**options)


@pytest.fixture
def one_thread_each(monkeypatch):
    """With no thread to spare and no growth, a job that waits for a queued one hangs for good."""
    monkeypatch.setattr(pools, "_pools", {})
    monkeypatch.setattr(pools, "THREADS", dict.fromkeys(pools.THREADS, 1))
    monkeypatch.setattr(pools, "STALL_SECONDS", 10 * HUNG_SECONDS)


@pytest.fixture
def new_threads():
    before = set(threading.enumerate())
    return lambda: {t for t in set(threading.enumerate()) - before if t.name.startswith(_WORKERS)}


def start(supervisor, number):
    return supervisor.arun({"name": str(number)}, {"configurable": {"thread_id": str(number)}})


async def statuses(supervisor, runs):
    async with asyncio.timeout(HUNG_SECONDS):
        done = await asyncio.gather(*(start(supervisor, number) for number in range(runs)))
    return Counter(run.status for run in done)


def test_a_thousand_runs_are_in_their_async_checks_at_once(new_threads, monkeypatch):
    monkeypatch.setattr(pools, "_pools", {})
    monkeypatch.setattr(pools, "STALL_SECONDS", HUNG_SECONDS)

    async def main():
        everyone = asyncio.Barrier(1000)

        async def check(state):
            await everyone.wait()

        with Supervisor(graph_of(work), verify=check, node_checks={"work": check}) as supervisor:
            return await statuses(supervisor, 1000)

    assert asyncio.run(main()) == {"succeeded": 1000}
    assert 0 < len(new_threads()) <= sum(pools.THREADS.values())


def test_nested_repairs_on_async_databases_need_no_spare_thread(
    one_thread_each, new_threads, tmp_path
):
    seats, tries = Counter(), Counter()

    async def cancel_seat(arguments, result):
        await asyncio.to_thread(time.sleep, 0.001)
        seats[arguments["name"]] -= 1

    @effect("reversible", undo=cancel_seat)
    async def book_seat(name, row):
        seats[name] += 1

    async def book(state, runtime):
        name = state["name"]
        tries[name] += 1
        await book_seat(name, tries[name])
        await runtime.store.aput(("rows",), name, {"row": tries[name]})
        if tries[name] == 1:
            raise ConnectionError("a simulated fault")
        return {"log": ["booked"]}

    def slow_check(state):
        time.sleep(0.002)
        return state["log"] == ["booked"]

    async def main():
        async with (
            AsyncSqliteSaver.from_conn_string(str(tmp_path / "saver.db")) as saver,
            AsyncSqliteStore.from_conn_string(str(tmp_path / "store.db")) as store,
        ):
            await store.setup()
            checks = {"verify": slow_check, "node_checks": {"work": slow_check}}
            inner = Supervisor(graph_of(book), name="inner", sleep=lambda _: None, **checks)
            graph = graph_of(inner.as_graph(), checkpointer=saver, store=store)
            with inner, Supervisor(graph, name="outer", **checks) as outer:
                ended = await statuses(outer, 30)
            return ended, [item.value for item in await store.asearch(("rows",), limit=99)]

    assert asyncio.run(main()) == ({"succeeded": 30}, [{"row": 2}] * 30)
    assert set(seats.values()) == {1}
    assert len(new_threads()) <= 2 * len(pools.THREADS)


def test_async_tool_checks_take_no_thread_and_still_reject(one_thread_each):
    paid = []

    async def main():
        everyone = asyncio.Barrier(20)

        async def is_even(arguments):
            await everyone.wait()
            return int(arguments["name"]) % 2 == 0

        @effect("irreversible", check=is_even)
        async def pay(name):
            paid.append(int(name))

        async def checkout(state):
            await pay(state["name"])

        policy = {"budget": {"repairs": 0}}
        with Supervisor(graph_of(checkout), policy=policy) as supervisor:
            return await statuses(supervisor, 20)

    assert asyncio.run(main()) == {"succeeded": 10, "failed": 10}
    assert sorted(paid) == [*range(0, 20, 2)]


def test_a_check_may_run_another_supervisor(one_thread_each):
    async def main():
        with Supervisor(graph_of(work), name="judge") as judge:
            # A lambda hides that it is async, so a thread waits for it.
            checked = Supervisor(graph_of(work), verify=lambda state: is_sound(judge))
            with checked:
                return await statuses(checked, 10)

    async def is_sound(judge):
        return (await judge.ainvoke({"name": "judge"}))["log"] == ["work"]

    assert asyncio.run(main()) == {"succeeded": 10}


def test_a_pool_grows_when_the_users_code_has_tied_up_every_thread(one_thread_each, monkeypatch):
    monkeypatch.setattr(pools, "STALL_SECONDS", 0.02)
    everyone = threading.Barrier(12, timeout=HUNG_SECONDS)
    with Supervisor(graph_of(work), verify=lambda state: everyone.wait() >= 0) as supervisor:
        assert asyncio.run(statuses(supervisor, 12)) == {"succeeded": 12}


def test_the_event_loop_goes_on_while_writes_wait_for_the_database(tmp_path):
    db = tmp_path / "runs.db"

    async def main():
        everyone = asyncio.Barrier(20)

        async def lock_the_database(state):
            if await everyone.wait() == 0:
                other.execute("BEGIN IMMEDIATE")
                # Only a loop that is free can get to this.
                asyncio.get_running_loop().call_later(0.2, other.rollback)
            await everyone.wait()
            return {}

        with (
            Supervisor(graph_of(lock_the_database), db=db) as supervisor,
            closing(sqlite3.connect(db)) as other,
        ):
            return await asyncio.gather(*(start(supervisor, n) for n in range(20)))

    assert [(run.status, run.warnings) for run in asyncio.run(main())] == [("succeeded", [])] * 20


def test_a_turn_that_is_cancelled_while_its_writes_are_queued_keeps_its_input(one_thread_each):
    graph = graph_of(work, checkpointer=InMemorySaver())
    free = threading.Event()

    async def main():
        began = asyncio.Event()
        loop = asyncio.get_running_loop()

        def notice(event):
            if event.type == "run_started":
                loop.call_soon_threadsafe(began.set)

        with Supervisor(graph, on_event=notice) as supervisor:
            pools.queue("write", free.wait)
            running = asyncio.ensure_future(start(supervisor, 7))
            await began.wait()
            while not pools._pools["write", 0]._queue:
                await asyncio.sleep(0.01)
            running.cancel()
            loop.call_later(0.1, free.set)
            with pytest.raises(asyncio.CancelledError):
                await running

    try:
        asyncio.run(main())
    finally:
        free.set()
    assert graph.get_state({"configurable": {"thread_id": "7"}}).values["name"] == "7"


def test_queued_runs_do_not_each_sit_out_the_same_lock(one_thread_each, monkeypatch, tmp_path):
    pauses = []
    clock = SimpleNamespace(monotonic=lambda: sum(pauses), sleep=pauses.append)
    monkeypatch.setattr("recovery_checkpoints.storage.file.time", clock)
    monkeypatch.setattr(pools, "time", SimpleNamespace(monotonic=clock.monotonic, sleep=time.sleep))
    db, all_queued = tmp_path / "runs.db", threading.Event()
    with closing(RecoverySaver(db, timeout=2)) as saver, closing(sqlite3.connect(db)) as other:
        other.execute("BEGIN IMMEDIATE")
        pools.queue("write", all_queued.wait)
        at = {"configurable": {"thread_id": "t", "checkpoint_id": "c"}}
        writes = [pools.queue("write", lambda: saver.put_writes(at, [], "t")) for _ in range(20)]
        all_queued.set()
        assert all(isinstance(each.exception(), CheckpointStoreError) for each in writes)
        assert 2 <= sum(pauses) < 3
        # A write that was not queued meanwhile has all of its own wait.
        with pytest.raises(CheckpointStoreError):
            saver.put_writes(at, [], "t")
        assert sum(pauses) >= 4


def test_a_step_whose_write_the_reducer_refuses_is_still_reported():
    def refuse(log, new):
        raise ValueError("no such entry")

    class Strict(TypedDict):
        name: str
        log: Annotated[list[str], refuse]

    async def write(state):
        return {"log": ["work"]}

    events = []
    graph = StateGraph(Strict).add_node(write).add_edge(START, "write")
    with Supervisor(graph, on_event=events.append) as supervisor:
        assert asyncio.run(start(supervisor, 0)).status == "failed"
    types = [event.type for event in events if event.type.startswith("step_")]
    assert types
    assert types == ["step_started", "step_finished"] * (len(types) // 2)
