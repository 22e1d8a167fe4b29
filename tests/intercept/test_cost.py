"""A call costs what its provider bills for it."""

import asyncio
from typing import TypedDict

import litellm
import pytest
from langgraph.graph import START, StateGraph

from recovery import Supervisor
from recovery.intercept import prices
from recovery.values import Usage
from tests.intercept.clients import CLAUDE, GPT, WAYS
from tests.intercept.server import Raw, events
from tests.intercept.stand_in import step

ASK = [{"role": "user", "content": "Go."}]
RATES = {
    "input_cost_per_token": 1.0,
    "input_cost_per_token_flex": 0.5,
    "input_cost_per_token_above_1k_tokens": 2.0,
    "output_cost_per_token": 10.0,
    "cache_read_input_token_cost": 0.1,
    "cache_creation_input_token_cost": 1.25,
    "cache_creation_input_token_cost_above_12hr": 3.0,
}


def response(status="completed", text="The report.", **fields):
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"type": "message", "id": "msg_1", "role": "assistant", "content": [part]}
    body = {"id": "resp_1", "object": "response", "created_at": 1, "model": GPT, "status": status}
    return {**body, "output": [message] if status == "completed" else [], **fields}


def usage(read, **details):
    counts = {"input_tokens": read, "output_tokens": 2, "total_tokens": read + 2}
    return {**counts, "input_tokens_details": details}


@pytest.mark.parametrize(
    "name", ["anthropic-create", "chat_anthropic-invoke", "litellm_claude-create"]
)
def test_anthropics_cache_writes_are_priced_by_lifetime(server, clients, name):
    lifetimes = {"ephemeral_5m_input_tokens": 1000, "ephemeral_1h_input_tokens": 3000}
    billed = {"input_tokens": 10, "output_tokens": 0, "cache_read_input_tokens": 500}
    billed |= {"cache_creation_input_tokens": 4000, "cache_creation": lifetimes, "output_tokens": 2}
    reply = {"id": "m", "type": "message", "role": "assistant", "model": CLAUDE, "usage": billed}
    reply |= {"content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"}
    server.raw = lambda body: Raw(200, reply)
    with step() as scope:
        WAYS[name](clients, ASK)

    # Anthropic's multiples of the base price: for a read, each lifetime, and output.
    base = litellm.model_cost[CLAUDE]["input_cost_per_token"]
    expected = base * (10 + 0.1 * 500 + 1.25 * 1000 + 2 * 3000 + 5 * 2)
    assert scope.call.usage.cost_usd == pytest.approx(expected)


@pytest.mark.parametrize(
    ("fields", "dollars", "names"),
    [
        ({"usage": usage(100, cached_tokens=10, cache_write_tokens=40)}, 50 + 1 + 50, 2),
        ({"usage": usage(100, cached_tokens=10), "service_tier": "flex"}, 45 + 1, 2),
        ({"usage": usage(2000)}, 4000, 2),
        # ChatOpenAI does not pass the lifetimes on.
        (
            {
                "usage": usage(
                    100, cache_write_tokens=40, cache_write_tokens_details={"ttl_12h_tokens": 20}
                )
            },
            60 + 25 + 60,
            1,
        ),
    ],
)
def test_openais_cache_writes_and_tiers(server, clients, monkeypatch, fields, dollars, names):
    monkeypatch.setitem(litellm.model_cost, GPT, RATES)
    server.raw = lambda body: Raw(200, response(**fields))
    for name in ["responses-create", "chat_responses-invoke"][:names]:
        with step() as scope:
            WAYS[name](clients, ASK)
        assert scope.call.usage.cost_usd == pytest.approx(dollars + 20), name


def test_the_bundled_table_gives_litellms_own_rates(monkeypatch):
    billing = prices.Billing(10, 0, {"ephemeral_1h_input_tokens": 50})
    live = prices.cost(CLAUDE, 100, 5, billing)
    monkeypatch.setattr(litellm, "model_cost", {})
    assert prices.cost(CLAUDE, 100, 5, billing) == live > 0
    assert prices.cost("unlisted", 100, 5, billing) is None


DONE = response(usage=usage(50_000))


def retrievals(clients):
    responses = clients.openai.responses
    return {
        "sync": lambda: responses.retrieve("resp_1"),
        "async": lambda: asyncio.run(clients.aopenai.responses.retrieve("resp_1")),
        "stream": lambda: list(responses.retrieve("resp_1", stream=True)),
    }


@pytest.mark.parametrize("way", ["sync", "async", "stream"])
def test_a_background_response_is_counted_once_when_it_is_retrieved(server, clients, way):
    with step() as started:
        server.raw = lambda body: Raw(200, response("queued"))
        clients.openai.responses.create(model=GPT, input=ASK, background=True)
    with step() as polled:
        for body in (response("in_progress"), DONE, DONE):
            event = {"type": f"response.{body['status']}", "response": body}
            raw = events(event) if way == "stream" else Raw(200, body)
            server.raw = lambda _, raw=raw: raw
            retrievals(clients)[way]()

    total = Usage.total([started.call.usage, polled.call.usage])
    assert (total.model_calls, total.tokens) == (1, 50_002)
    assert total.cost_usd >= 50_000 * litellm.model_cost[GPT]["input_cost_per_token"]
    assert (polled.call.prompt, polled.call.reply) == (ASK, "The report.")


class State(TypedDict):
    report: str


def test_a_background_response_that_failed_is_asked_for_anew(server, clients, tmp_path):
    begun = []

    def provider(body):
        if body:
            begun.append(body)
            return Raw(200, response("queued"))
        error = {"code": "server_error", "message": "Sorry."}
        return Raw(200, DONE if len(begun) > 1 else response("failed", error=error))

    def research(state):
        queued = clients.openai.responses.create(model=GPT, input=ASK, background=True)
        return {"report": clients.openai.responses.retrieve(queued.id).output[0].content[0].text}

    server.raw = provider
    graph = StateGraph(State).add_node(research).add_edge(START, "research").compile()
    with Supervisor(graph, db=tmp_path / "runs.db", sleep=lambda seconds: None) as supervisor:
        run = supervisor.run({"report": ""})

    assert (run.output, len(begun), len(run.attempts)) == ({"report": "The report."}, 2, 2)
    assert (run.usage.model_calls, run.usage.tokens) == (2, 50_002)
