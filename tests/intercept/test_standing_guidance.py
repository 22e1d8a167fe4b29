"""A policy's standing guidance, on the real client libraries with a scripted server."""

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from recovery import Supervisor
from tests.intercept.clients import CLAUDE, GPT, WAYS, saying
from tests.intercept.server import Answer
from tests.intercept.stand_in import step
from tests.supervisor.kit import thread

RULE = 'Write {dates} as "ISO", 100% of the time: ${x} {{y}} \\1.'
ASK = {"role": "user", "content": "Go."}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_it_reaches_every_client_as_written(way, server, clients):
    server.answer = lambda request: saying(request, "Oslo")
    with step(standing_guidance=RULE):
        assert way(clients, [ASK]) == "Oslo"
    (request,) = server.requests
    assert request.text.count(RULE) == 1


@pytest.mark.parametrize("system", [None, "Be brief."])
@pytest.mark.parametrize("model", ["openai", "responses", "anthropic", "litellm"])
def test_each_request_extends_the_one_before_across_turns(model, system, server, clients):
    @tool
    def get_rate() -> str:
        """Look up the rate."""
        return "7"

    server.answer = lambda r: (
        "Seven." if r.last.role == "tool" else Answer(calls=[("get_rate", {})])
    )
    chat = getattr(clients, f"chat_{model}")
    agent = create_agent(chat, [get_rate], system_prompt=system, checkpointer=InMemorySaver())
    with Supervisor(agent, policy={"nodes": {"model": {"guidance": RULE}}}) as supervisor:
        runs = [supervisor.run({"messages": [ASK]}, thread()) for _ in range(2)]

    assert [run.status for run in runs] == ["succeeded"] * 2
    sent = [request.body.get("messages") or request.body["input"] for request in server.requests]
    assert len(sent) == 4
    assert all(each == sent[-1][: len(each)] for each in sent)
    assert len({str(request.body.get("system")) for request in server.requests}) == 1
    assert [request.text.count(RULE) for request in server.requests] == [1] * 4
    assert server.requests[0].turns[0].role == ("system" if system else "user")
    assert "ISO" not in repr(agent.get_state(thread()).values)


def test_a_cache_breakpoint_stays_on_the_text_that_it_marked(server, clients):
    marked = {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}
    with step(standing_guidance=RULE):
        clients.anthropic.messages.create(
            model=CLAUDE, max_tokens=9, system=[marked], messages=[ASK]
        )
    body = server.requests[0].body
    assert (body["system"], body["messages"]) == ([marked, {"type": "text", "text": RULE}], [ASK])


def test_it_is_not_added_to_a_conversation_that_the_provider_holds(server, clients):
    with step(standing_guidance=RULE):
        first = clients.openai.responses.create(model=GPT, input="Go.")
        clients.openai.responses.create(model=GPT, input="On.", previous_response_id=first.id)
    sent = [(each.body["instructions"], each.body["input"]) for each in server.requests]
    assert sent == [(RULE, "Go."), (RULE, "On.")]


def test_a_repair_adds_its_guidance_after_the_same_prefix(server, clients):
    for guidance in (None, "Try again."):
        with step(standing_guidance=RULE, guidance=guidance):
            clients.openai.chat.completions.create(model=GPT, messages=[ASK])
    first, repaired = (request.text for request in server.requests)
    assert repaired == f"{first}\n\nTry again."
