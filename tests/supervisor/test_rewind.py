"""What a rewind keeps and what it runs again, on each shape of graph."""

import asyncio
import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.cache.memory import InMemoryCache
from langgraph.channels import DeltaChannel, UntrackedValue
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import CachePolicy, Command, Send, interrupt
from pydantic import BaseModel

from recovery import Supervisor
from tests.supervisor.kit import (
    HINT,
    Nodes,
    State,
    blaming,
    calls,
    chain,
    needs_hint,
    nothing_bad,
    said_bad,
    scripted,
    thread,
)


def heal(supervise, graph, *choices, input=None, config=None, **policy):
    options = blaming(*choices or [said_bad], **policy)
    run = supervise(graph, verify=nothing_bad, **options).run(input or {"log": []}, config)
    assert run.status == "recovered", run.reason
    return run


def test_earlier_steps_are_kept_and_later_calls_are_replayed(supervise, nodes):
    early, late = scripted(lambda prompt: "fine"), scripted(lambda prompt: "fine")
    graph = chain(
        nodes.asking("a", early), nodes.asking("b", needs_hint()), nodes.asking("c", late)
    )
    run = heal(supervise, graph)
    assert run.output == {"log": ["a:fine", "b:good", "c:fine"]}
    assert nodes.ran == {"a": 1, "b": 2, "c": 2}
    assert early.prompts == ["You are a."]
    assert late.prompts == ["You are c."]
    a, b, c = run.attempts[1].trace.steps
    assert (a.kept, b.kept, c.kept) == (True, False, False)
    assert (b.model_calls[0].guidance, c.model_calls[0].replayed) == (HINT, True)
    assert [attempt.usage.model_calls for attempt in run.attempts] == [3, 1]


def test_restart_bypasses_the_record(supervise, nodes):
    early = scripted(lambda prompt: "fine")
    graph = chain(nodes.asking("a", early), nodes.asking("b", needs_hint()))
    run = heal(supervise, graph, do=[{"restart": {"guidance": HINT}}])
    assert run.output == {"log": ["a:fine", "b:good"]}
    assert len(early.prompts) == 2


def test_send_runs_only_the_faulty_item_again(supervise, nodes):
    model = scripted(lambda prompt: "bad" if "item 1" in prompt and HINT not in prompt else "ok")

    def work(item):
        nodes.count(item["n"])
        return {"log": [model.invoke(f"item {item['n']}").text + str(item["n"])]}

    builder = StateGraph(State).add_node(work).add_node(nodes("join"))
    builder.add_conditional_edges(START, lambda _: [Send("work", {"n": n}) for n in range(3)])
    run = heal(supervise, builder.add_edge("work", "join").compile())
    assert run.output == {"log": ["ok0", "ok1", "ok2", "join"]}
    assert nodes.ran == {0: 1, 1: 2, 2: 1, "join": 2}
    assert sum(HINT in prompt for prompt in model.prompts) == 1


def test_subgraphs_nested_twice(supervise, nodes):
    inner = chain(nodes("x"), nodes.asking("y", needs_hint()), nodes("z"))
    graph = chain(nodes("a"), ("mid", chain(nodes("m"), ("inner", inner))), nodes("b"))
    run = heal(supervise, graph)
    assert nodes.ran == {"a": 1, "m": 1, "x": 1, "y": 2, "z": 2, "b": 2}
    suspect = run.attempts[0].diagnosis.suspects[0]
    assert run.attempts[0].trace.steps[suspect.step].path == ("mid", "inner", "y")


def test_subgraphs_called_in_turn_by_one_node(supervise, nodes):
    before = scripted(lambda prompt: "fine")
    first, third = chain(nodes("p")), chain(nodes("r", lambda s: {"log": [s["text"]]}))
    second = chain(nodes("q1"), nodes.asking("q2", needs_hint()))

    def caller(state):
        log = [before.invoke("first things first").text, *first.invoke({"log": []})["log"]]
        log += second.invoke({"log": []})["log"]
        return {"log": log + third.invoke({"text": log[-1]})["log"]}

    run = heal(supervise, chain(caller))
    assert run.output == {"log": ["fine", "p", "q1", "q2:good", "q2:good"]}
    assert nodes.ran == {"p": 1, "q1": 1, "q2": 2, "r": 2}
    assert before.prompts == ["first things first"]


def test_concurrent_subgraphs_fall_back_to_the_enclosing_step(supervise, nodes):
    model = scripted(lambda prompt: "bad" if "1" in prompt and HINT not in prompt else "ok")
    worker = chain(nodes("work", lambda s: {"log": [model.invoke(f"topic {s['text']}").text]}))

    def fan_out(state):
        with ThreadPoolExecutor(3) as pool:
            return {
                "log": [r["log"][0] for r in pool.map(worker.invoke, [{"text": n} for n in "012"])]
            }

    run = heal(supervise, chain(nodes("a"), fan_out))
    assert run.output == {"log": ["a", "ok", "ok", "ok"]}
    assert len(model.prompts) == 4
    assert nodes.ran["a"] == 1


@pytest.mark.parametrize("kind", ["none", "own"])
def test_subgraph_that_saves_elsewhere_falls_back_and_says_so(supervise, nodes, kind):
    early = scripted(lambda prompt: "fine")
    saver = False if kind == "none" else InMemorySaver()
    inner = chain(nodes.asking("x", early), nodes.asking("y", needs_hint()), checkpointer=saver)

    def outer(state):
        config = thread(str(nodes.ran["x"])) if saver else None
        return inner.invoke({"log": []}, config)

    run = heal(supervise, chain(nodes("a"), outer))
    assert run.output == {"log": ["a", "x:fine", "y:good"]}
    assert nodes.ran["a"] == 1
    assert len(early.prompts) == 1
    assert "so the repair starts at outer" in run.attempts[1].repair.notes[0]


@pytest.mark.parametrize("blamed", ["a", "team", "y"])
def test_subgraph_that_remembers_turns(supervise, nodes, blamed):
    class Inner(TypedDict):
        seen: Annotated[list, operator.add]
        text: str

    model = scripted(lambda prompt: "bad" if "two" in prompt and HINT not in prompt else "ok")
    inner = chain(
        nodes("x", lambda s: {"seen": [s["text"]]}),
        nodes("y", lambda s: {"seen": [model.invoke(s["text"]).text if blamed != "a" else "ok"]}),
        state=Inner,
        checkpointer=True,
    )

    def a(state):
        return {"text": model.invoke(state["text"]).text} if blamed == "a" else {}

    def team(state):
        return {"log": ["+".join(inner.invoke({"text": state["text"]})["seen"])]}

    graph = chain(a, team, checkpointer=InMemorySaver())
    driver = supervise(graph, verify=nothing_bad, **blaming(blamed))
    runs = [driver.run({"text": text}, thread()) for text in ("one", "two", "three")]
    assert [run.status for run in runs] == ["succeeded", "recovered", "succeeded"]
    expected = "ok+ok+ok+ok+ok+ok" if blamed == "a" else "one+ok+two+ok+three+ok"
    assert runs[2].output["log"][-1] == expected


def test_command_to_the_parent_graph(supervise, nodes):
    model = needs_hint()

    def hand_over(state):
        update = {"log": [model.invoke("go").text]}
        return Command(graph=Command.PARENT, goto="after", update=update)

    builder = StateGraph(State).add_node("team", chain(nodes("x"), hand_over))
    graph = builder.add_node(nodes("after")).add_edge(START, "team").compile()
    assert heal(supervise, graph).output == {"log": ["good", "after"]}
    assert nodes.ran == {"x": 1, "after": 2}


def test_agent_used_as_a_tool(supervise, nodes):
    @tool
    def look_up(topic: str) -> str:
        """Look a topic up."""
        nodes.count("look_up")
        return "facts"

    def specialist(prompt, messages):
        if messages[-1].type != "tool":
            return calls("look_up", messages, topic="x")
        return "good" if HINT in prompt else "bad"

    def boss(prompt, messages):
        last = messages[-1]
        return last.text if last.type == "tool" else calls("consult", messages, question="?")

    inner_model, outer_model = scripted(specialist), scripted(boss)
    inner = create_agent(inner_model, [look_up], name="specialist")

    @tool
    def consult(question: str) -> str:
        """Ask the specialist."""
        return inner.invoke({"messages": [HumanMessage(question)]})["messages"][-1].text

    agent = create_agent(outer_model, [consult], name="boss")
    run = heal(supervise, agent, input={"messages": [HumanMessage("go")]})
    assert run.attempts[0].diagnosis.suspects[0].agent == "specialist"
    assert (len(inner_model.prompts), len(outer_model.prompts), nodes.ran["look_up"]) == (3, 3, 1)
    assert not any(HINT in prompt for prompt in outer_model.prompts)
    assert HINT not in repr(run.output)


def test_tasks_keep_their_siblings_and_rerun_their_dependants(supervise, nodes):
    model = scripted(lambda prompt: "bad" if prompt == "1" else "ok")

    @task
    def fetch(n):
        nodes.count(n)
        return model.invoke(str(n)).text

    @task
    def combine(parts):
        nodes.count("combine")
        return "+".join(parts)

    @entrypoint()
    def workflow(count):
        futures = [fetch(n) for n in range(count)]
        return combine([future.result() for future in futures]).result()

    assert heal(supervise, workflow, input=3).output == "ok+ok+ok"
    assert nodes.ran == {0: 1, 1: 2, 2: 1, "combine": 2}


def test_async_tasks(nodes):
    model = scripted(lambda prompt: "bad" if prompt == "0" else "ok")

    @task
    async def fetch(n):
        nodes.count(n)
        return (await model.ainvoke(str(n))).text

    @entrypoint(checkpointer=InMemorySaver())
    async def workflow(count):
        parts = await asyncio.gather(*map(fetch, range(count)))
        return [*parts, await fetch("+".join(parts))]

    supervisor = Supervisor(workflow, verify=nothing_bad, **blaming(said_bad))
    assert asyncio.run(supervisor.ainvoke(2, thread())) == ["ok", "ok", "ok"]
    assert nodes.ran == {0: 2, 1: 1, "bad+ok": 1, "ok+ok": 1}


class Draft(BaseModel):
    log: Annotated[list[str], operator.add] = []
    text: str = ""


def test_pydantic_state(supervise, nodes):
    graph = chain(
        nodes("a", lambda s: {"text": "title"}),
        nodes.asking("b", needs_hint()),
        nodes("c", lambda s: {"text": f"{s.text} {s.log[-1]}"}),
        state=Draft,
    )
    assert heal(supervise, graph).output == {"log": ["b:good"], "text": "title b:good"}
    assert nodes.ran == {"a": 1, "b": 2, "c": 2}


def test_state_mutated_in_place_does_not_reach_the_repair(supervise, nodes):
    class Loose(TypedDict):
        log: list

    model = needs_hint()

    def mutate(state):
        state["log"].append(model.invoke("go").text)
        return {"log": state["log"]}

    graph = chain(nodes("a"), mutate, state=Loose)
    assert heal(supervise, graph).output == {"log": ["a", "good"]}


def extend(state, writes):
    return [*state, *(item for write in writes for item in write)]


class Deltas(TypedDict):
    log: Annotated[list, DeltaChannel(extend, snapshot_frequency=4)]


def test_delta_channel_keeps_its_order_over_rewinds_and_turns(supervise, nodes):
    builder = StateGraph(Deltas).add_node(nodes("first")).add_edge(START, "first")
    for name in ("p", "q", "r", "s"):
        builder.add_node(nodes.asking(name, needs_hint()) if name == "q" else nodes(name))
        builder.add_edge("first", name)
    builder.add_node(nodes.asking("last", needs_hint())).add_edge(["p", "q", "r", "s"], "last")
    graph = builder.compile(checkpointer=InMemorySaver())
    turn = ["in", "first", "p", "q:good", "r", "s", "last:good"]
    for turns in (1, 2, 3):
        run = heal(supervise, graph, input={"log": ["in"]}, config=thread())
        assert run.output == graph.get_state(thread()).values == {"log": turn * turns}
    assert nodes.ran["p"] == 3


def test_transcript_channel(supervise, nodes):
    channel = pytest.importorskip("langgraph.channels.transcript").TranscriptChannel

    class Chat(TypedDict):
        messages: Annotated[list, channel(list)]

    model = scripted(lambda prompt: "bad" if "two" in prompt and HINT not in prompt else "ok")
    note = nodes("note", lambda s: {"messages": [("ai", "noted")]})
    reply = nodes("reply", lambda s: {"messages": [model.invoke(s["messages"][-2].text)]})
    graph = chain(note, reply, state=Chat, checkpointer=InMemorySaver())
    graph.invoke({"messages": [("user", "one")]}, thread())
    heal(supervise, graph, input={"messages": [("user", "two")]}, config=thread())
    texts = [m.text for m in graph.invoke({"messages": [("user", "3")]}, thread())["messages"]]
    assert texts == ["one", "noted", "ok", "two", "noted", "ok", "3", "noted", "ok"]


def test_untracked_value_moves_the_rewind_to_its_writer(supervise, nodes):
    class WithClient(State):
        client: Annotated[object, UntrackedValue]

    model = needs_hint()
    graph = chain(
        nodes("a"),
        nodes("connect", lambda s: {"client": lambda prompt: model.invoke(prompt).text}),
        nodes("use", lambda s: {"log": [s["client"]("go")]}),
        state=WithClient,
    )
    run = heal(supervise, graph)
    assert run.output["log"] == ["a", "good"]
    assert nodes.ran == {"a": 1, "connect": 2, "use": 2}
    assert "starts at connect" in run.attempts[1].repair.notes[0]


def test_cached_node_is_blamed_and_really_runs(supervise, nodes):
    builder = StateGraph(State).add_edge(START, "a")
    builder.add_node("a", nodes.asking("a", needs_hint()), cache_policy=CachePolicy())
    graph = builder.compile(cache=InMemoryCache())
    assert graph.invoke({"log": []}) == {"log": ["a:bad"]}
    run = heal(supervise, graph, "a")
    assert run.attempts[0].trace.steps[0].cached
    assert graph.invoke({"log": []}) == {"log": ["a:good"]}


def test_error_handler_that_recovers_is_no_failure(supervise, nodes):
    builder = StateGraph(State).add_edge(START, "a")
    builder.add_node("a", lambda s: 1 / 0, error_handler=lambda state: {"log": ["handled"]})
    run = supervise(builder.compile()).run({"log": []})
    assert (run.status, run.output) == ("succeeded", {"log": ["handled"]})


def test_model_call_in_the_entry_router_is_repaired(supervise, nodes):
    model = needs_hint()
    builder = StateGraph(State).add_node(nodes("good"))
    builder.add_conditional_edges(START, lambda s: model.invoke("route").text, {"good": "good"})
    assert heal(supervise, builder.compile()).output == {"log": ["good"]}


def test_repair_gets_no_new_recursion_limit(supervise, nodes):
    builder = StateGraph(State).add_node(nodes("a", lambda s: {"log": [len(s["log"])]}))
    builder.add_edge(START, "a")
    builder.add_conditional_edges("a", lambda s: "a" if len(s["log"]) < 8 else "__end__")
    options = blaming(lambda step: step.visit == 4, do=["retry"], budget={"repairs": 1})
    run = supervise(builder.compile(), **options).run({"log": []}, {"recursion_limit": 6})
    assert (run.status, run.attempts[-1].failure.kind) == ("failed", "loop")


def test_step_without_a_model_call_is_reported_as_unreached(supervise, nodes):
    graph = chain(nodes("a", lambda s: {"log": ["bad"]}))
    run = supervise(graph, verify=nothing_bad, **blaming("a")).run({"log": []})
    assert run.status == "failed"
    assert "model call" in " ".join(run.attempts[1].repair.notes)


def test_object_of_a_local_class_moves_the_rewind_to_its_writer(supervise, nodes):
    class Plan(BaseModel):
        title: str

    model = needs_hint()
    graph = chain(
        nodes("plan", lambda s: {"text": Plan(title="t")}),
        nodes("write", lambda s: {"log": [model.invoke(s["text"].title).text]}),
    )
    assert heal(supervise, graph).output["log"] == ["good"]


def test_a_remembering_subgraph_that_paused_before_its_first_step_gets_its_input_once():
    nodes = Nodes()
    inner = chain(nodes("note"), checkpointer=True, interrupt_before=["note"])
    model = needs_hint()

    def call(state):
        return {"text": model.invoke("Go.").text + str(inner.invoke({"log": ["asked"]})["log"])}

    graph = chain(call, checkpointer=InMemorySaver())
    supervisor = Supervisor(graph, verify=nothing_bad, **blaming("call"))
    run = supervisor.run({}, thread())
    while run.status == "paused":
        run = supervisor.resume(run.id)
    assert run.output["text"] == "good['asked', 'note']"


def test_a_remembering_subgraph_that_is_called_after_a_pause_takes_its_input():
    nodes = Nodes()
    first, second = (chain(nodes(name), checkpointer=True) for name in "ab")

    def call(state):
        first.invoke({"log": [state["text"]]})
        interrupt("Go on?")
        return {"text": " ".join(second.invoke({"log": [state["text"]]})["log"])}

    supervisor = Supervisor(chain(call, checkpointer=InMemorySaver()))
    for turn in ("one", "two"):
        run = supervisor.resume(supervisor.run({"text": turn}, thread()).id, answer="yes")
    assert (run.output["text"], nodes.ran) == ("one b two b", {"a": 2, "b": 2})
    assert supervisor.replay(run.id).divergences == []
