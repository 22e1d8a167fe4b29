"""Interrupts, approvals, and what the user's thread holds meanwhile."""

from inspect import signature

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from pydantic import ValidationError

from recovery import Decision, UsageError, effect
from tests.supervisor.kit import HINT, State, blaming, chain, needs_hint, nothing_bad, thread
from tests.supervisor.test_rewind import Deltas


def asks(nodes, name, question):
    return nodes(name, lambda state: {"log": [f"{name}={interrupt(question(state))}"]})


def pending(graph):
    return [each.value for each in graph.get_state(thread()).interrupts]


@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])
def test_pause_and_answer_are_one_run(supervise, nodes, saver):
    graph = chain(nodes("a"), asks(nodes, "ok", lambda s: "go?"), checkpointer=saver())
    first = supervise(graph).run({"log": []}, thread())
    assert (first.status, first.repairs) == ("paused", 0)
    second = supervise(graph).run(Command(resume="yes"), thread())
    assert (second.id, second.status, second.output) == (
        first.id,
        "succeeded",
        {"log": ["a", "ok=yes"]},
    )
    assert [step.status for step in second.attempts[0].trace.steps] == ["ok", "ok"]
    assert nodes.ran == {"a": 1, "ok": 2}


def test_pause_without_a_thread_is_answered_by_run_id(supervise, nodes):
    driver = supervise(chain(asks(nodes, "ok", lambda s: "go?")))
    run = driver.run({"log": []})
    assert driver.resume(run).status == "paused"
    assert driver.resume(run, answer=False).output == {"log": ["ok=False"]}
    with pytest.raises(UsageError, match="waits for no answer"):
        driver.resume(run, answer=True)
    with pytest.raises(UsageError, match="found no paused run"):
        driver.run(Command(resume=True))


@pytest.mark.parametrize("state", [State, Deltas])
def test_answer_is_reused_for_the_same_question(supervise, nodes, state):
    steps = nodes.asking("a", needs_hint()), asks(nodes, "ok", lambda s: "go?"), nodes("z")
    graph = chain(*steps, state=state, checkpointer=InMemorySaver())
    driver = supervise(graph, verify=nothing_bad, **blaming("a"))
    driver.run({"log": []}, thread())
    assert pending(graph) == ["go?"]
    run = driver.run(Command(resume="yes"), thread())
    assert run.status == "recovered"
    assert graph.get_state(thread()).values == run.output == {"log": ["a:good", "ok=yes", "z"]}


def test_changed_question_is_asked_again(supervise, nodes):
    steps = nodes.asking("a", needs_hint()), asks(nodes, "ok", lambda s: s["log"][0])
    graph = chain(*steps, checkpointer=InMemorySaver())
    driver = supervise(graph, verify=nothing_bad, **blaming("a"))
    driver.run({"log": []}, thread())
    assert driver.run(Command(resume="yes"), thread()).status == "paused"
    assert pending(graph) == ["a:good"]
    run = driver.run(Command(resume="sure"), thread())
    assert (run.status, run.output) == ("recovered", {"log": ["a:good", "ok=sure"]})


def test_pause_behind_a_later_committed_pause_becomes_the_head(supervise, nodes):
    model = needs_hint()

    def draft(state):
        text = model.invoke("draft").text
        return {"log": [f"{text}={interrupt(text)}"]}

    graph = chain(draft, asks(nodes, "send", lambda s: "send?"), checkpointer=InMemorySaver())
    driver = supervise(graph, verify=nothing_bad, **blaming("draft"))
    driver.run({"log": []}, thread())
    driver.run(Command(resume=1), thread())
    assert driver.run(Command(resume=2), thread()).status == "paused"
    assert (graph.get_state(thread()).values, pending(graph)) == ({"log": []}, ["good"])
    question = graph.get_state(thread()).interrupts[0].id
    run = driver.run(Command(resume={question: 3}), thread())
    assert (run.status, run.output) == ("recovered", {"log": ["good=3", "send=2"]})
    assert (graph.get_state(thread()).values, pending(graph)) == (run.output, [])
    assert len(model.prompts) == 2


def test_interrupt_inside_a_subgraph(supervise, nodes):
    inner = chain(nodes.asking("x", needs_hint()), asks(nodes, "ok", lambda s: s["log"][-1]))
    graph = chain(("team", inner), checkpointer=InMemorySaver())
    driver = supervise(graph, verify=nothing_bad, **blaming("x"))
    driver.run({"log": []}, thread())
    driver.run(Command(resume="yes"), thread())
    inside = graph.get_state(thread(), subgraphs=True).tasks[0].state
    assert (pending(graph), inside.values) == (["x:good"], {"log": ["x:good"]})
    assert driver.run(Command(resume="sure"), thread()).output == {"log": ["x:good", "ok=sure"]}


def test_pause_made_by_the_bare_graph_is_taken_over(supervise, nodes):
    inner = chain(nodes("x"), asks(nodes, "ok", lambda s: "go?"), nodes.asking("y", needs_hint()))
    graph = chain(("team", inner), checkpointer=InMemorySaver())
    graph.invoke({"log": []}, thread())
    run = supervise(graph, verify=nothing_bad, **blaming("y")).run(Command(resume=1), thread())
    assert (run.status, run.output) == ("recovered", {"log": ["x", "ok=1", "y:good"]})
    assert nodes.ran["x"] == 1


@pytest.mark.parametrize("blamed", ["a", "b"])
def test_rewind_does_not_skip_a_static_pause(supervise, nodes, blamed):
    steps = [nodes.asking(n, needs_hint()) if n == blamed else nodes(n) for n in "ab"]
    graph = chain(*steps, checkpointer=InMemorySaver(), interrupt_before=["b"])
    driver = supervise(graph, verify=nothing_bad, **blaming(blamed))
    assert driver.run({"log": []}, thread()).status == "paused"
    assert driver.run(None, thread()).status == "paused"
    assert (graph.get_state(thread()).next, nodes.ran["b"]) == (("b",), 1)
    assert driver.run(None, thread()).status == "recovered"
    assert nodes.ran["b"] == 2


def test_edit_during_a_pause_is_honoured(supervise, nodes):
    steps = nodes("a"), nodes("b", lambda s: {"log": [s["text"]]})
    graph = chain(*steps, checkpointer=InMemorySaver(), interrupt_before=["b"])
    driver = supervise(graph)
    first = driver.run({"text": "draft"}, thread())
    graph.update_state(thread(), {"text": "edited"})
    run = driver.run(None, thread())
    assert (run.id, run.output["log"]) == (first.id, ["a", "edited"])
    assert graph.get_state(thread()).values == run.output


def test_new_input_ends_the_paused_run(supervise, nodes):
    graph = chain(asks(nodes, "ok", lambda s: s["text"]), checkpointer=InMemorySaver())
    driver = supervise(graph)
    first = driver.run({"text": "one"}, thread())
    second = driver.run({"text": "two"}, thread())
    assert (second.status, pending(graph)) == ("paused", ["two"])
    assert driver.supervisor.get_run(first.id).status == "failed"


def test_escalated_run_cannot_overwrite_later_turns(supervise, nodes):
    graph = chain(nodes("a", lambda s: {"log": [s["text"]]}), checkpointer=InMemorySaver())
    driver = supervise(graph, verify=nothing_bad, **blaming("a", do=["escalate"]))
    stuck = driver.run({"text": "bad"}, thread())
    assert driver.run({"text": "fine"}, thread()).output["log"] == ["fine"]
    with pytest.raises(UsageError, match="has gone on since"):
        driver.resume(stuck, decision="run_anyway")
    assert driver.resume(stuck, decision="give_up").status == "failed"


def test_policy_escalation_takes_guidance_as_a_command(supervise, nodes):
    graph = chain(nodes.asking("a", needs_hint()), checkpointer=InMemorySaver())
    driver = supervise(graph, verify=nothing_bad, **blaming("a", do=["escalate"]))
    assert driver.run({"log": []}, thread()).escalation.kind == "policy"
    assert driver.run(None, thread()).status == "escalated"
    run = driver.run(Command(resume={"choice": "guidance", "guidance": HINT}), thread())
    assert (run.status, run.output) == ("recovered", {"log": ["a:good"]})


def test_approve_mode_holds_each_repair(supervise, nodes):
    graph = chain(nodes.asking("a", needs_hint()))
    options = {"verify": nothing_bad, **blaming("a", mode="approve")}
    run = supervise(graph, **options).run({"log": []})
    assert (run.status, run.escalation.repair.guidance, nodes.ran["a"]) == ("escalated", HINT, 1)
    assert (
        supervise(graph, **options).resume(run, decision=Decision("approve")).status == "recovered"
    )


def test_parallel_interrupts_refuse_an_unaddressed_answer_and_stay_paused(supervise, nodes):
    builder = StateGraph(State)
    for name in "ab":
        builder.add_node(asks(nodes, name, lambda s: "go?")).add_edge(START, name)
    graph = builder.compile(checkpointer=InMemorySaver())
    driver = supervise(graph)
    run = driver.run({"log": []}, thread())
    with pytest.raises(RuntimeError, match="multiple pending interrupts"):
        driver.resume(run, answer="yes")
    first, second = graph.get_state(thread()).interrupts
    assert driver.resume(run, answer={first.id: 1}).status == "paused"
    run = driver.resume(run, answer={second.id: 2})
    assert (run.status, run.output) == ("succeeded", {"log": ["a=1", "b=2"]})


@pytest.mark.skipif("response_schema" not in signature(interrupt).parameters, reason="too old")
def test_answer_that_its_schema_refuses_can_be_given_again(supervise, nodes):
    graph = chain(nodes("a", lambda s: {"log": [interrupt("how many?", response_schema=int)]}))
    driver = supervise(graph)
    run = driver.run({"log": []})
    with pytest.raises(ValidationError):
        driver.resume(run, answer="several")
    assert driver.resume(run).status == "paused"
    assert driver.resume(run, answer=3).output == {"log": [3]}


def test_approval_inside_a_declared_tool(supervise, nodes):
    @effect("irreversible")
    def pay(amount):
        if interrupt(f"pay {amount}?"):
            nodes.count("paid")

    graph = chain(nodes.asking("a", needs_hint()), nodes("b", lambda s: pay(5)))
    driver = supervise(graph, verify=nothing_bad, **blaming("a"))
    run = driver.resume(driver.run({"log": []}), answer=True)
    assert (run.status, nodes.ran["paid"]) == ("recovered", 1)
