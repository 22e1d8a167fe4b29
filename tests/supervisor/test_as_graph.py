"""A supervised workflow in the place of its graph: copied by a server, or as another's node."""

import asyncio

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from recovery import RecoveryFailed, Supervisor, effect
from tests.supervisor.kit import blaming, chain, needs_hint, nothing_bad, thread


@pytest.fixture(params=["sync", "async"])
def invoke(request):
    if request.param == "sync":
        return lambda graph, *arguments: graph.invoke(*arguments)
    return lambda graph, *arguments: asyncio.run(graph.ainvoke(*arguments))


def healing(graph, blamed="a", **options):
    return Supervisor(graph, verify=nothing_bad, **blaming(blamed, **options))


@pytest.mark.parametrize("factory", [False, True])
def test_copy_honours_the_attached_checkpointer_and_store(invoke, nodes, factory):
    def remember(state, *, store):
        store.put(("m",), state["log"][-1], {})

    graph, store = chain(nodes.asking("a", needs_hint()), remember), InMemoryStore()
    app = healing((lambda: graph) if factory else graph).as_graph()
    served = app.copy({"checkpointer": InMemorySaver(), "store": store})
    invoke(served, {"log": []}, thread())
    assert invoke(served, {"log": []}, thread()) == {"log": ["a:good", "a:good"]}
    assert served.get_state(thread()).values == {"log": ["a:good", "a:good"]}
    assert [item.key for item in store.search(("m",))] == ["a:good"]
    assert app.get_graph().nodes.keys() == graph.get_graph().nodes.keys()
    assert graph.checkpointer is None


@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])
@pytest.mark.parametrize("how", ["node", "call"])
def test_as_part_of_another_graph(invoke, nodes, saver, how):
    supervisor = healing(chain(nodes("x"), nodes.asking("a", needs_hint())))
    inner = supervisor.as_graph() if how == "node" else lambda state: supervisor.invoke(state)
    outer = chain(("inner", inner), nodes("z"), checkpointer=saver())
    assert invoke(outer, {"log": []}, thread()) == {"log": ["x", "a:good", "z"]}
    assert nodes.ran == {"x": 1, "a": 2, "z": 1}


def test_outer_stream_sees_the_inner_steps(nodes):
    outer = chain(("inner", healing(chain(nodes.asking("a", needs_hint()))).as_graph()))
    chunks = list(outer.stream({"log": []}, stream_mode="updates", subgraphs=True))
    assert [(len(ns), *update) for ns, update in chunks] == [(1, "a"), (1, "a"), (0, "inner")]


def test_pause_passes_through_the_outer_graph(invoke, nodes):
    ask = nodes("ask", lambda state: {"log": [interrupt(state["log"][-1])]})
    inner = healing(chain(nodes.asking("a", needs_hint()), ask)).as_graph()
    outer = chain(("inner", inner), checkpointer=InMemorySaver())
    assert invoke(outer, {"log": []}, thread())["__interrupt__"][0].value == "a:bad"
    assert invoke(outer, Command(resume="one"), thread())["__interrupt__"][0].value == "a:good"
    assert invoke(outer, Command(resume="two"), thread()) == {"log": ["a:good", "two"]}
    assert nodes.ran["a"] == 2


def test_inner_escalation_is_decided_and_the_outer_graph_goes_on(invoke, nodes):
    @effect("irreversible")
    def pay():
        nodes.count("pay")
        raise TimeoutError

    supervisor = healing(chain(("a", lambda state: {"log": [pay()]})), do=["retry"])
    outer = chain(("inner", supervisor.as_graph()), checkpointer=InMemorySaver())
    with pytest.raises(RecoveryFailed) as raised:
        invoke(outer, {"log": []}, thread())
    supervisor.resume(raised.value.run.id, decision={"choice": "happened", "result": "paid"})
    assert (invoke(outer, None, thread()), nodes.ran["pay"]) == ({"log": ["paid"]}, 1)


def test_outer_supervisor_does_not_repeat_an_inner_runs_effect(invoke, nodes):
    pay = effect("irreversible", name="pay")(lambda: nodes.count("pay"))
    inner = Supervisor(chain(("work", lambda state: {"text": str(pay())}))).as_graph()
    outer = healing(chain(nodes.asking("a", needs_hint()), ("inner", inner)))
    assert invoke(outer, {"log": []})["log"][0] == "a:good"
    assert nodes.ran["pay"] == 1


def test_astream_events(nodes):
    app = healing(chain(nodes.asking("a", needs_hint()))).as_graph()

    async def replies():
        events = app.astream_events({"log": []}, version="v2")
        return [e["data"]["output"].text async for e in events if e["event"] == "on_chat_model_end"]

    assert asyncio.run(replies()) == ["bad", "good"]


@pytest.mark.parametrize("mode", ["updates", ["updates", "custom"]])
def test_astream_events_outlasts_an_attempt_that_gave_no_chunk(nodes, mode):
    model = needs_hint()
    graph = chain(nodes("a", lambda state: {"log": [{"good": 1}[model.invoke("go").text]]}))

    async def outputs():
        events = healing(graph).as_graph().astream_events({"log": []}, stream_mode=mode)
        return [e["data"]["output"] async for e in events if e["event"] == "on_chain_end"]

    assert asyncio.run(outputs())[-1] == {"log": [1]}
