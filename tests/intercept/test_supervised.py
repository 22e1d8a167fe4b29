"""Whole supervised runs on the real client libraries, with a scripted server as the model."""

import asyncio
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.graph import START, StateGraph

from recovery import Supervisor, effect
from tests.intercept.clients import CLAUDE, GPT, WAYS, saying
from tests.intercept.server import Answer, Refusal

HINT = "Think of Norway."
GUIDE = {"version": 1, "rules": [{"when": {}, "do": [{"revise_prompt": {"guidance": HINT}}]}]}
AGENTS = ["chat_openai", "chat_responses", "chat_anthropic", "chat_litellm"]
TASK = {"messages": [{"role": "user", "content": "Look up the rate."}]}


@pytest.fixture
def supervise(tmp_path):
    made = []

    def make(graph, **options):
        made.append(Supervisor(graph, db=tmp_path / "runs.db", **options))
        return made[-1]

    yield make
    for supervisor in made:
        supervisor.close()


class Trip(TypedDict, total=False):
    city: str
    motto: str


def trip(way, clients, ran):
    """`choose` names a city, and then `motto` asks something that does not depend on it."""

    def node(key, question):
        messages = [{"role": "user", "content": question}]

        def ask(state):
            ran[key] += 1
            return {key: way.call(clients, messages)}

        async def async_ask(state):
            ran[key] += 1
            return {key: await way.call(clients, messages)}

        return async_ask if way.is_async else ask

    steps = [("choose", node("city", "Which city?")), ("motto", node("motto", "A motto?"))]
    return StateGraph(Trip).add_sequence(steps).add_edge(START, "choose").compile()


def in_norway(state):
    assert state["city"] == "Oslo", f"the city {state['city']} is not in Norway"


def travel_agent(request):
    if "motto" in request.text:
        return saying(request, "Travel light")
    return saying(request, "Oslo" if HINT in request.text else "Rome")


@pytest.mark.parametrize("name", WAYS)
def test_guidance_heals_the_run_and_the_later_call_is_replayed(name, server, clients, supervise):
    server.answer, way, ran = travel_agent, WAYS[name], Counter()
    # A tool that a reply asks for, and that is never seen to run, would count as an effect.
    policy = {**GUIDE, "tools": {"visit": {"effect": "none"}}}
    supervisor = supervise(trip(way, clients, ran), verify=in_norway, policy=policy)
    run = asyncio.run(supervisor.arun({})) if way.is_async else supervisor.run({})

    assert (run.status, run.output) == ("recovered", {"city": "Oslo", "motto": "Travel light"})
    assert ran == {"city": 2, "motto": 2}
    assert [HINT in request.text for request in server.requests] == [False, False, True]
    calls = [call for step in run.attempts[1].trace.steps for call in step.model_calls]
    assert [call.replayed for call in calls] == [False, True]
    assert run.usage.model_calls == 3 and run.warnings == []


def rate_agent(model, ran, result=lambda currency: "The rate is 7."):
    @tool
    def rate(currency: str) -> str:
        """Look up an exchange rate."""
        ran.append(currency)
        return result(currency)

    return create_agent(model, [rate])


def kinds(run):
    return [message.type for message in run.output["messages"]]


@pytest.mark.parametrize("model", AGENTS)
def test_scenario_08_a_tool_raises_and_every_later_request_is_paired(
    model, server, clients, supervise
):
    def rates(currency):
        if currency != "NOK":
            raise ValueError(f"{currency} is not an ISO 4217 code")
        return "The rate is 7."

    def answer(request):
        if request.last.role == "tool":
            return request.last.text
        code = "NOK" if "ISO 4217" in request.text else "kroner"
        return Answer(calls=[("rate", {"currency": code})])

    server.answer, ran = answer, []
    run = supervise(rate_agent(getattr(clients, model), ran, rates)).run(TASK)

    assert run.status == "recovered" and ran == ["kroner", "NOK"]
    assert kinds(run) == ["human", "ai", "tool", "ai"] and server.refused == []
    assert [[turn.role for turn in r.turns].count("user") for r in server.requests] == [1, 1, 1]
    assert "ISO 4217" not in repr(run.output)


@pytest.mark.parametrize("model", ["chat_openai", "chat_responses", "chat_litellm"])
def test_scenario_09_malformed_tool_json_is_guided_with_the_parse_error(
    model, server, clients, supervise
):
    def answer(request):
        if request.last.role == "tool":
            return request.last.text
        told = "not valid JSON" in request.text
        return Answer(calls=[("rate", {"currency": "NOK"} if told else "{currency: NOK}")])

    server.answer, ran = answer, []
    run = supervise(rate_agent(getattr(clients, model), ran)).run(TASK)

    assert run.status == "recovered" and run.attempts[0].failure.kind == "malformed_call"
    assert run.output["messages"][-1].text == "The rate is 7."
    assert ran == ["NOK"] and len(server.requests) == 3


def with_a_small_window(request):
    if len(request.text) > 100_000:
        message = f"prompt is too long: {len(request.text) // 4} tokens > 25000 maximum"
        if request.api != "anthropic":
            message = (
                "This model's maximum context length is 25000 tokens. "
                f"However, your messages resulted in {len(request.text) // 4} tokens."
            )
        return Refusal(400, message, "context_length_exceeded")
    if request.last.role == "tool":
        return request.last.text[:14]
    return Answer(calls=[("rate", {"currency": "NOK"})])


@pytest.mark.parametrize("model", AGENTS)
def test_scenario_11_a_huge_tool_result_is_trimmed_and_never_sent_again(
    model, server, clients, supervise
):
    server.answer, ran, huge = with_a_small_window, [], "The rate is 7." + " history" * 20_000
    run = supervise(rate_agent(getattr(clients, model), ran, lambda currency: huge)).run(TASK)

    assert run.status == "recovered" and run.attempts[1].repair.action == "trim_context"
    assert [len(request.text) > 100_000 for request in server.requests] == [False, True, False]
    assert [message.text for message in run.output["messages"][-2:]] == [huge, "The rate is 7."]
    assert ran == ["NOK"]


PROVIDERS = [
    "chat_openai-invoke",
    "chat_anthropic-stream",
    "chat_litellm-invoke",
    "litellm-create",
    "openai-create",
    "responses-create",
    "anthropic-create",
]
QUOTA = Refusal(
    429, "You exceeded your current quota, please check your plan.", "insufficient_quota"
)
BAD_KEY = Refusal(401, "Incorrect API key provided.", "invalid_api_key")
JUDGE = "openai/judge"


@pytest.mark.parametrize("name", PROVIDERS)
def test_scenario_12_a_rate_limit_is_waited_out(name, server, clients, supervise):
    busy, waits = Refusal(429, "Rate limit reached.", headers={"retry-after": "17"}), []
    server.answer = lambda request: "Oslo" if sum(waits) >= 17 else busy
    graph = trip(WAYS[name], clients, Counter())
    run = supervise(graph, sleep=waits.append, model=JUDGE).run({})

    assert run.status == "recovered" and 17 <= sum(waits) < 25
    assert [request.model in (GPT, CLAUDE) for request in server.requests] == [True] * 3


@pytest.mark.parametrize("name", PROVIDERS)
@pytest.mark.parametrize("refusal", [QUOTA, BAD_KEY], ids=["quota", "key"])
def test_scenario_12_exhausted_quota_or_a_bad_key_stops_at_once(
    name, refusal, server, clients, supervise
):
    server.answer, waits = lambda request: refusal, []
    graph = trip(WAYS[name], clients, Counter())
    run = supervise(graph, sleep=waits.append, model=JUDGE).run({})

    assert run.status == "failed" and run.reason
    assert (len(run.attempts), len(server.requests), waits) == (1, 1, [])


@pytest.mark.parametrize("name", PROVIDERS)
@pytest.mark.parametrize("refusal", [QUOTA, BAD_KEY], ids=["quota", "key"])
def test_scenario_12_the_policys_other_model_takes_over(name, refusal, server, clients, supervise):
    server.answer = lambda request: "Oslo" if request.model == "spare" else refusal
    policy = {"version": 1, "rules": [{"when": {}, "do": [{"switch_model": {"model": "spare"}}]}]}
    run = supervise(trip(WAYS[name], clients, Counter()), policy=policy, model=JUDGE).run({})

    assert run.status == "recovered"
    assert [request.model for request in server.requests][1:] == ["spare", "spare"]


def test_an_effect_in_a_nodes_own_thread_pool_is_not_repeated(server, clients, supervise):
    server.answer, sent = travel_agent, []

    @effect("irreversible")
    def mail(address):
        sent.append(address)

    def choose(state):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(mail, ["a", "b"]))
            return {"city": pool.submit(clients.chat_openai.invoke, "Which city?").result().text}

    graph = StateGraph(Trip).add_node(choose).add_edge(START, "choose").compile()
    run = supervise(graph, verify=in_norway, policy=GUIDE).run({})

    assert run.status == "recovered" and sorted(sent) == ["a", "b"]
