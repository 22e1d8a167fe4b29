"""A cancelled caller stops the supervisor's own work too, whenever the cancellation lands."""

import asyncio
import gc
import threading

import pytest

from recovery import RunBusy, Supervisor, effect
from recovery.supervisor import drivers
from tests.supervisor.cancelling import cancelled, resumed_once_free
from tests.supervisor.kit import chain


def test_verifier_that_starts_before_its_worker_waits_for_it(nodes, monkeypatch):
    # The run must be free however long its worker takes to leave.
    monkeypatch.setattr(drivers, "_HANDOVER_SECONDS", 0)
    schedule, handed_over, go_on = asyncio.run_coroutine_threadsafe, [], threading.Event()

    def schedule_and_stall(coroutine, loop):
        future = schedule(coroutine, loop)
        if handed_over:
            go_on.wait(60)
        return future

    monkeypatch.setattr(asyncio, "run_coroutine_threadsafe", schedule_and_stall)

    async def scenario():
        hanging, loop, logged = asyncio.Event(), asyncio.get_running_loop(), []
        loop.set_exception_handler(lambda loop, context: logged.append(context))

        async def hang_once():
            if not hanging.is_set():
                hanging.set()
                await asyncio.Event().wait()

        def verify(state):
            handed_over.append(state)
            return hang_once()

        supervisor = Supervisor(chain(nodes("a")), verify=verify)
        task = asyncio.create_task(supervisor.arun({"log": []}, run_id="r"))
        await hanging.wait()
        loop.call_later(0.01, go_on.set)
        await cancelled(task)
        run = await supervisor.aresume("r")
        del task
        gc.collect()
        return run, logged

    run, logged = asyncio.run(scenario())
    assert (run.status, nodes.ran["a"], logged) == ("succeeded", 1, [])


def test_no_verifier_begins_after_the_cancellation(nodes, monkeypatch):
    monkeypatch.setattr(drivers, "_HANDOVER_SECONDS", 0)
    checking, go_on = threading.Event(), threading.Event()

    def slow(state):
        checking.set()
        return go_on.wait(60)

    def later(state):
        nodes.count("later")

    async def scenario():
        supervisor = Supervisor(chain(nodes("a")), verify=[slow, later])
        task = asyncio.create_task(supervisor.arun({"log": []}, run_id="r"))
        await asyncio.to_thread(checking.wait, 60)
        await cancelled(task)
        with pytest.raises(RunBusy):
            await supervisor.aresume("r")
        go_on.set()
        return await resumed_once_free(supervisor)

    assert (asyncio.run(scenario()).status, nodes.ran) == ("succeeded", {"a": 1, "later": 1})


def test_undo_that_had_not_begun_is_left_for_the_resume(nodes, monkeypatch):
    monkeypatch.setattr(drivers, "_HANDOVER_SECONDS", 0)
    undoing, go_on, released = threading.Event(), threading.Event(), []

    async def release_seat(arguments, result):
        await asyncio.sleep(0)
        released.append("seat")

    def release_room(arguments, result):
        released.append("room")
        undoing.set()
        go_on.wait(60)

    @effect("reversible", undo=release_seat)
    def seat():
        return nodes.count("seat")

    @effect("reversible", undo=release_room)
    def room():
        return nodes.count("room")

    def book(state):
        return {"log": [seat(), room()]}

    async def scenario():
        policy = {"version": 1, "rules": [{"do": ["abort"]}]}
        supervisor = Supervisor(chain(book), verify=lambda state: False, policy=policy)
        task = asyncio.create_task(supervisor.arun({"log": []}, run_id="r"))
        await asyncio.to_thread(undoing.wait, 60)
        await cancelled(task)
        go_on.set()
        return await resumed_once_free(supervisor)

    run = asyncio.run(scenario())
    assert (run.status, released, nodes.ran) == ("failed", ["room", "seat"], {"seat": 1, "room": 1})


def test_cancellation_while_an_undo_is_being_noted_needs_no_person(monkeypatch):
    monkeypatch.setattr(drivers, "_HANDOVER_SECONDS", 0)
    noted, go_on, released = threading.Event(), threading.Event(), []

    def stall(point):
        if point == "before_undo":
            noted.set()
            go_on.wait(60)

    monkeypatch.setattr("recovery.runtime.crash_points.reached", stall)

    async def release(arguments, result):
        await asyncio.sleep(0)
        released.append(result)

    @effect("reversible", undo=release)
    def seat():
        return "1A"

    async def scenario():
        graph = chain(("book", lambda state: {"log": [seat()]}))
        policy = {"version": 1, "rules": [{"do": ["abort"]}]}
        supervisor = Supervisor(graph, verify=lambda state: False, policy=policy)
        task = asyncio.create_task(supervisor.arun({"log": []}, run_id="r"))
        await asyncio.to_thread(noted.wait, 60)
        await cancelled(task)
        go_on.set()
        return await resumed_once_free(supervisor)

    assert (asyncio.run(scenario()).status, released) == ("failed", ["1A"])
