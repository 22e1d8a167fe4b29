"""With `durability="exit"` the bare graph serialises only the state that it ends with."""

import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from recovery import Supervisor
from tests.supervisor.kit import chain, thread


def connect(state):
    return {"text": threading.Lock()}


def use(state):
    with state["text"]:
        return {"text": "closed", "log": ["used"]}


def ask(state):
    return {"log": [interrupt("go?")]}


@pytest.mark.parametrize("nested", [False, True])
def test_live_object_between_steps_does_not_fail_the_run(supervise, nested):
    steps = [("inner", chain(connect, use))] if nested else [connect, use]
    bare, graph = (chain(*steps, ask, checkpointer=InMemorySaver()) for _ in range(2))
    driver = supervise(graph)
    for given in ({"log": []}, Command(resume="yes"), {"log": ["again"]}):
        bare.invoke(given, thread(), durability="exit")
        assert driver.run(given, thread(), durability="exit").status != "failed"
        assert graph.get_state(thread())[:2] == bare.get_state(thread())[:2]


def test_live_object_at_the_exit_fails_that_turn_and_no_other():
    def work(state):
        return connect(state) if state["text"] == "open" else {"log": ["fine"]}

    supervisor = Supervisor(chain(work, checkpointer=InMemorySaver()))
    run = supervisor.run({"text": "open"}, thread(), durability="exit")
    assert (run.status, "'text' cannot be checkpointed" in run.reason) == ("failed", True)
    assert supervisor.invoke({"text": "next"}, thread(), durability="exit")["log"] == ["fine"]
