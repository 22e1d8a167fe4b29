"""Where guidance goes, in prompts of every shape. The server refuses a broken one."""

import copy

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from tests.intercept.clients import ANTHROPIC_TOOLS, CHAT_TOOLS, CLAUDE, GPT, RESPONSES_TOOLS
from tests.intercept.fakes import Scripted
from tests.intercept.server import Answer
from tests.intercept.stand_in import step

HINT = "Use ISO dates."
ASK = {"role": "user", "content": "Go."}
CALL = AIMessage("", tool_calls=[{"name": "visit", "args": {"name": "Oslo"}, "id": "c1"}])
SHAPES = {
    "question": [HumanMessage("Go.")],
    "blocks": [HumanMessage([{"type": "text", "text": "Go."}])],
    "tool result": [HumanMessage("Go."), CALL, ToolMessage("Done.", tool_call_id="c1")],
    "system blocks": [
        SystemMessage([{"type": "text", "text": "Be brief."}]),
        HumanMessage("Go."),
        CALL,
        ToolMessage("Done.", tool_call_id="c1"),
    ],
    "prefill": [SystemMessage("Be brief."), HumanMessage("Go."), AIMessage("The city is")],
}


def assert_only_guidance_differs(server):
    bare, guided = server.requests
    assert guided.text.count(HINT) == 1
    assert guided.last.role == bare.last.role
    assert guided.last.text.startswith(bare.last.text)
    assert (HINT in guided.last.text) == (bare.last.role == "user")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("model", ["openai", "responses", "anthropic", "litellm"])
def test_langchain_prompts(model, shape, server, clients):
    model = getattr(clients, f"chat_{model}").bind_tools(CHAT_TOOLS)
    messages = copy.deepcopy(SHAPES[shape])
    model.invoke(messages)
    with step(guidance=HINT):
        reply = model.invoke(messages)

    assert_only_guidance_differs(server)
    assert messages == SHAPES[shape]
    assert HINT not in repr(reply)


def anthropic_loop(clients, system):
    def create(messages):
        return clients.anthropic.messages.create(
            model=CLAUDE, max_tokens=9, tools=ANTHROPIC_TOOLS, messages=messages, **system
        )

    blocks = create([ASK]).content
    result = {"type": "tool_result", "tool_use_id": blocks[0].id, "content": "Done."}
    history = [ASK, {"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    return create, history


def chat_loop(clients, _):
    def create(messages):
        return clients.openai.chat.completions.create(
            model=GPT, tools=CHAT_TOOLS, messages=messages
        )

    message = create([ASK]).choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "Done."}
    return create, [ASK, message, result]


def responses_loop(clients, system):
    def create(items):
        return clients.openai.responses.create(
            model=GPT, tools=RESPONSES_TOOLS, input=items, **system
        )

    (call,) = create([ASK]).output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Done."}
    return create, [ASK, call, result]


LOOPS = [
    (anthropic_loop, {}),
    (anthropic_loop, {"system": "Be brief."}),
    (anthropic_loop, {"system": [{"type": "text", "text": "Be brief."}]}),
    (chat_loop, {}),
    (responses_loop, {}),
    (responses_loop, {"instructions": "Be brief."}),
]


@pytest.mark.parametrize(("loop", "system"), LOOPS)
def test_histories_that_hold_the_sdks_own_objects(loop, system, server, clients):
    server.answer = lambda request: Answer(calls=[("visit", {"name": "Oslo"})])
    create, history = loop(clients, system)
    _, other_ids = loop(clients, system)
    before = copy.deepcopy((history, system))
    server.requests.clear()
    create(history)
    with step(guidance=HINT) as scope:
        reply = create(history)

    assert_only_guidance_differs(server)
    assert (history, system) == before
    assert HINT not in repr(reply) + repr(scope.call.recording)
    assert scope.call.prompt[-3:] == [
        ASK,
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"name": "visit", "arguments": {"name": "Oslo"}}],
        },
        {"role": "tool", "content": "Done."},
    ]
    with step(trim_to=1000) as second:
        create(other_ids)
    assert (second.call.prompt, second.call.identity) == (scope.call.prompt, scope.call.identity)


@pytest.mark.parametrize(
    "given", ["Go.", [{"role": "user", "content": [{"type": "input_text", "text": "Go."}]}]]
)
def test_responses_input(given, server, clients):
    clients.openai.responses.create(model=GPT, input=given)
    with step(guidance=HINT):
        clients.openai.responses.create(model=GPT, input=given)

    assert_only_guidance_differs(server)
    assert type(server.requests[1].body["input"]) is type(given)


@pytest.mark.parametrize("stream", [False, True])
def test_guidance_stays_out_of_a_conversation_that_the_provider_keeps(stream, server, clients):
    with step(guidance=HINT) as scope:
        reply = clients.openai.responses.create(
            model=GPT, input="Go.", previous_response_id="resp_0", stream=stream
        )
        reply = list(reply) if stream else reply

    body = server.requests[0].body
    assert (body["input"], body["instructions"]) == ("Go.", HINT)
    assert HINT not in repr(reply) + repr(scope.call.recording)


def test_messages_may_be_an_iterator(server, clients):
    with step() as scope:
        clients.anthropic.messages.create(model=CLAUDE, max_tokens=9, messages=iter([ASK]))

    assert scope.call.prompt == [ASK] == server.requests[0].body["messages"]


def test_callbacks_never_see_guidance():
    class Spy(BaseCallbackHandler):
        def on_chat_model_start(self, serialized, messages, **kwargs):
            seen.append(repr((messages, kwargs)))

    seen, model = [], Scripted()
    with step(guidance=HINT):
        model.invoke("Go.", {"callbacks": [Spy()]})

    assert model.prompts[0][0].content == f"Go.\n\n{HINT}"
    assert len(seen) == 1 and HINT not in seen[0]
