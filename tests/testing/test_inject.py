"""Faults are injected into healthy graphs, whose scripted models always answer well."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy

from recovery import Supervisor, UsageError
from recovery.testing import (
    assert_recovered,
    inject,
    malformed_call,
    model_error,
    node_error,
    rate_limit,
    tool_error,
    wrong_reply,
)
from tests.supervisor.kit import HINT, Nodes, State, blaming, calls, chain, nothing_bad, scripted

TASK = {"messages": [{"role": "user", "content": "What does a kettle cost?"}]}
HARMLESS = {"version": 1, "tools": {"price": {"effect": "none"}}}


@pytest.fixture(params=["sync", "async"])
def run(request):
    def call(supervisor, inputs=None):
        inputs = inputs or {"log": []}
        is_sync = request.param == "sync"
        return supervisor.run(inputs) if is_sync else asyncio.run(supervisor.arun(inputs))

    return call


@pytest.fixture
def nodes():
    return Nodes()


@pytest.fixture
def graph(nodes):
    return chain(*(nodes.asking(name, scripted(lambda prompt: "good")) for name in ("a", "b")))


@pytest.fixture
def agent(nodes):
    @tool
    def price(item: str) -> str:
        """The price of an item."""
        nodes.count("price")
        return "30"

    def script(prompt, messages):
        answered = any(message.type == "tool" for message in messages)
        return "It costs 30." if answered else calls("price", messages, item="kettle")

    return create_agent(scripted(script), [price], name="clerk")


def test_a_wrong_reply_lasts_until_guidance_reaches_it(run, graph, nodes):
    with inject(graph, wrong_reply("b", "bad"), verify=nothing_bad) as supervisor:
        healed = run(supervisor)
    assert_recovered(healed, blamed="b", within=1)
    assert healed.output["log"] == ["a:good", "b:good"]
    assert nodes.ran["b"] == 2
    assert not healed.attempts[0].trace.steps[1].model_calls[0].replayed


@pytest.mark.parametrize(
    ("policy", "until", "status"),
    [
        (blaming("b", do=["retry", {"restart": {"guided": False}}]), "", "failed"),
        (blaming("a"), "", "failed"),
        (blaming("b"), "other words", "failed"),
        (blaming("b"), HINT, "recovered"),
    ],
)
def test_only_the_right_guidance_for_the_right_step_heals(graph, policy, until, status):
    fault = wrong_reply("b", "bad", until=until)
    with inject(graph, fault, verify=nothing_bad, **policy) as supervisor:
        assert supervisor.run({"log": []}).status == status


def test_a_malformed_call(run, agent, nodes):
    with inject(agent, malformed_call("clerk", "price")) as supervisor:
        healed = run(supervisor, TASK)
    assert_recovered(healed, by="revise_prompt", blamed="clerk")
    assert nodes.ran["price"] == 1


@pytest.mark.parametrize("fault", [tool_error("pri*", TimeoutError), rate_limit(tool="price")])
def test_a_tool_that_raises_once_in_each_run(run, agent, nodes, fault):
    with inject(agent, fault, policy=HARMLESS) as supervisor:
        for _ in range(2):
            assert_recovered(run(supervisor, TASK), by="retry", within=1)
    assert nodes.ran["price"] == 2


def test_an_irreversible_tool_that_raises_goes_to_a_person(run, agent):
    policy = {"version": 1, "tools": {"price": {"effect": "irreversible"}}}
    with inject(agent, tool_error("price", TimeoutError()), policy=policy) as supervisor:
        waiting = run(supervisor, TASK)
        assert waiting.escalation.kind == "unknown_outcome"
        assert_recovered(supervisor.resume(waiting.id, decision="run_anyway"))


def test_a_node_that_raises(run, graph, nodes):
    with inject(graph, node_error("b", ConnectionError(), times=2)) as supervisor:
        assert run(supervisor).repairs == 2
    assert nodes.ran == {"a": 1, "b": 1}
    error = ConnectionError("down")
    with inject(graph, node_error("b", error, times=None)) as supervisor:
        assert run(supervisor).status == "failed"
    assert error.__traceback__ is None


def test_the_graph_s_own_retries_meet_the_fault(run, nodes):
    retry = RetryPolicy(initial_interval=0, jitter=False)
    builder = StateGraph(State).add_node("a", nodes("a"), retry_policy=retry).add_edge(START, "a")
    with inject(builder.compile(), node_error("a", ConnectionError, times=2)) as supervisor:
        assert run(supervisor).status == "succeeded"


def test_waits_take_no_time_but_count_against_the_budget(run, graph):
    with inject(graph, rate_limit("b", retry_after=1000)) as supervisor:
        assert run(supervisor).attempts[1].repair.wait >= 1000
    with inject(graph, rate_limit(times=2, retry_after=1000)) as supervisor:
        assert "budget.seconds" in run(supervisor).reason


def test_a_model_s_error_is_recorded_as_its_own(graph):
    with inject(graph, model_error("a", ValueError("invalid api key"))) as supervisor:
        (attempt,) = supervisor.run({"log": []}).attempts
    assert attempt.trace.steps[0].model_calls[0].error.condition == "auth"


def test_the_supervisor_and_its_database_are_left_alone(graph, tmp_path):
    real = Supervisor(graph, verify=nothing_bad, db=tmp_path / "real.db")
    with inject(real, wrong_reply("a", "bad")) as supervisor:
        assert_recovered(supervisor.run({"log": []}))
        assert list(tmp_path.iterdir()) == []
        assert real.run({"log": []}).status == "succeeded"


def test_a_fault_that_never_fires_is_an_error(graph):
    message = r"wrong_reply\('c'\) never fired. Models were called in: a, b\."
    with pytest.raises(AssertionError, match=message), inject(graph, wrong_reply("c", "")) as it:
        it.run({"log": []})
    with (
        pytest.raises(AssertionError, match=r"(?s)succeeded with no repair.*Tools called: none"),
        inject(graph, tool_error("x", OSError)) as supervisor,
    ):
        assert_recovered(supervisor.run({"log": []}))


def test_a_failed_assertion_tells_the_story(graph):
    with inject(graph, wrong_reply("b", "bad"), verify=nothing_bad, **blaming("b")) as supervisor:
        healed = supervisor.run({"log": []})
    for expected, message in [
        ({"by": "replan"}, "recovered by revise_prompt, not by replan"),
        ({"blamed": "a"}, "blamed b, not a"),
        ({"within": 0}, "more than 0"),
    ]:
        with pytest.raises(AssertionError, match=rf"(?s){message}.*the result is bad.*{HINT}"):
            assert_recovered(healed, **expected)
    healed.status = type(healed.status)("failed")
    with pytest.raises(AssertionError, match="did not recover"):
        assert_recovered(healed)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: tool_error("x", "boom"),
        lambda: tool_error("x", UnicodeDecodeError),
        lambda: node_error("x", OSError, times=0),
        lambda: wrong_reply(print, "x"),
        lambda: wrong_reply("x", 3),
        lambda: rate_limit("x", tool="y"),
        lambda: assert_recovered({"log": []}),
        lambda: inject(None, [rate_limit()]).__enter__(),
    ],
)
def test_misuse(misuse):
    with pytest.raises(UsageError):
        misuse()
