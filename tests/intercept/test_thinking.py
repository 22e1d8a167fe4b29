"""Reasoning and its signatures, against a server that binds each block to what came before it."""

import json

import litellm
import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from recovery import Supervisor
from recovery.intercept.scope import ModelPlan
from recovery.values.plain import digest
from tests.intercept.clients import ANTHROPIC_TOOLS, CHAT_TOOLS, CLAUDE, GPT
from tests.intercept.server import Raw, events
from tests.intercept.stand_in import step

HINT = "Use ISO dates."
ASK = {"role": "user", "content": "When is the launch?"}
BOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation."


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def signature(body, length):
    contents = [body.get("system"), *(message["content"] for message in body["messages"][:length])]
    return digest([blocks_of(content) for content in contents])


class Claude:
    """Thinks, visits twice, and then gives a date, which is in ISO form only when it is told so."""

    def __init__(self):
        self.bodies, self.refusals = [], 0

    def __call__(self, body):
        for at, message in enumerate(body["messages"]):
            for block in blocks_of(message["content"]):
                if block["type"] == "thinking" and block["signature"] != signature(body, at):
                    self.refusals += 1
                    error = {"type": "invalid_request_error", "message": BOUND}
                    return Raw(400, {"type": "error", "error": error})
        self.bodies.append(body)
        sent = json.dumps(body["messages"])
        visits = sent.count('"tool_use"')
        said = {"type": "tool_use", "id": f"toolu_{visits}", "name": "visit", "input": {}}
        if visits >= 2:
            said = {"type": "text", "text": "2031-03-02" if "ISO" in sent else "March 2nd"}
        thought = {"type": "thinking", "thinking": "Hm.", "signature": signature(body, None)}
        reply = {"id": f"msg_{len(self.bodies)}", "type": "message", "role": "assistant"}
        reply |= {"model": CLAUDE, "content": [thought, said]}
        reply["stop_reason"] = "end_turn" if visits >= 2 else "tool_use"
        return Raw(200, {**reply, "usage": {"input_tokens": 9, "output_tokens": 9}})

    def thoughts_sent(self):
        return [json.dumps(body["messages"]).count('"signature"') for body in self.bodies]


@pytest.fixture
def claude(server):
    server.raw = Claude()
    return server.raw


def sdk_exchange(clients, history, result):
    create = clients.anthropic.messages.create
    blocks = create(model=CLAUDE, max_tokens=9, tools=ANTHROPIC_TOOLS, messages=history).content
    answer = {"type": "tool_result", "tool_use_id": getattr(blocks[1], "id", ""), "content": result}
    return [{"role": "assistant", "content": blocks}, {"role": "user", "content": [answer]}]


def litellm_exchange(clients, history, result):
    reply = litellm.completion(messages=history, tools=CHAT_TOOLS, **clients.lite_claude)
    message = reply.choices[0].message
    calls = message.tool_calls or ()
    return [message, *({"role": "tool", "tool_call_id": c.id, "content": result} for c in calls)]


def langchain_exchange(clients, history, result):
    message = clients.chat_anthropic.bind_tools(CHAT_TOOLS).invoke(history)
    calls = message.tool_calls
    return [message, *({"role": "tool", "tool_call_id": c["id"], "content": result} for c in calls)]


EXCHANGES = pytest.mark.parametrize(
    "exchange", [sdk_exchange, litellm_exchange, langchain_exchange]
)
GUIDED, OTHER, BARE = ModelPlan(guidance=HINT), ModelPlan(guidance="Be brief."), ModelPlan()


def converse(exchange, clients, plans, result="Done."):
    history = [ASK]
    with step() as scope:
        for scope.plan in plans:
            history += exchange(clients, history, result)
    return scope


@EXCHANGES
@pytest.mark.parametrize(
    "plans", [[GUIDED] * 3, [BARE, GUIDED, GUIDED], [GUIDED, OTHER, BARE], [BARE, GUIDED, BARE]]
)
def test_guidance_never_changes_what_a_block_is_bound_to(claude, clients, exchange, plans):
    scope = converse(exchange, clients, plans)

    assert (claude.refusals, claude.thoughts_sent(), scope.warnings) == (0, [0, 1, 2], [])
    assert scope.calls[-1].reply == "2031-03-02"


@EXCHANGES
def test_a_trim_keeps_the_blocks_that_the_provider_still_takes(claude, clients, exchange):
    trimmed = ModelPlan(trim_to=3000)
    scope = converse(exchange, clients, [BARE, trimmed], result="word " * 1000)

    assert "characters left out" in json.dumps(claude.bodies[1])
    assert (claude.refusals, claude.thoughts_sent(), scope.warnings) == (0, [0, 1], [])


@EXCHANGES
def test_blocks_that_a_trim_has_unbound_are_dropped_once_refused(claude, clients, exchange):
    scope = converse(exchange, clients, [BARE, BARE, ModelPlan(trim_to=3000)], "word " * 500)

    assert claude.refusals == 1 and claude.thoughts_sent() == [0, 1, 0]
    assert scope.calls[-1].reply == "March 2nd"


@EXCHANGES
def test_a_replayed_block_is_taken_back_by_the_provider(claude, clients, exchange):
    first = converse(exchange, clients, [GUIDED]).call
    converse(exchange, clients, [ModelPlan(guidance=HINT, recording=first.recording), GUIDED])

    assert (claude.refusals, claude.thoughts_sent()) == (0, [0, 1])


def test_a_repaired_thread_takes_another_turn(claude, clients, tmp_path):
    @tool
    def visit() -> str:
        """Look the date up."""
        return "second of March 2031"

    def check(state):
        assert state["messages"][-1].text[:4].isdigit(), "not an ISO date"

    agent = create_agent(clients.chat_anthropic, [visit], checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "t"}}
    policy = {"version": 1, "tools": {"visit": {"effect": "none"}}}
    policy["rules"] = [{"when": {}, "do": [{"revise_prompt": {"guidance": HINT}}]}]
    with Supervisor(agent, db=tmp_path / "runs.db", verify=check, policy=policy) as supervisor:
        first = supervisor.run({"messages": [ASK]}, thread)
        assert (first.status, len(first.attempts), claude.refusals) == ("recovered", 2, 0)
        second = supervisor.run({"messages": [("user", "Again, in ISO form.")]}, thread)

    assert (second.status, claude.refusals) == ("succeeded", 1)
    assert "without its thinking blocks" in second.warnings[0]


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content", "an_unknown_field"])
def test_a_replayed_stream_has_every_piece_of_its_reasoning(server, clients, field):
    deltas = [{"content": "", field: piece} for piece in ("1", "0", "0", "0")]
    choices = [{"index": 0, "delta": delta} for delta in (*deltas, {"content": "A thousand."})]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    server.raw = lambda body: events(*({"choices": [choice]} for choice in choices))

    def reasoning():
        chunks = clients.openai.chat.completions.create(model=GPT, messages=[ASK], stream=True)
        return "".join(getattr(chunk.choices[0].delta, field, "") for chunk in chunks)

    with step() as scope:
        assert reasoning() == "1000"
    with step(recording=scope.call.recording) as again:
        assert reasoning() == "1000"
    assert again.call.replayed
