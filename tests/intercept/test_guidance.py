"""Where guidance goes, in prompts of every shape. The server refuses a broken one."""

import copy

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from recovery.intercept.scope import ModelPlan
from tests.intercept.clients import ANTHROPIC_TOOLS, CHAT_TOOLS, CLAUDE, GPT, RESPONSES_TOOLS
from tests.intercept.fakes import Scripted
from tests.intercept.server import Answer, Refusal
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
    # All that came before the guidance is as it was, so a prompt cache still matches it.
    before, _, after = guided.text.partition(HINT)
    assert bare.text.startswith(before.rstrip())
    assert after == (f"\n{bare.last.text}" if bare.last.role == "assistant" else "")
    assert guided.turns[0].role == bare.turns[0].role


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


def test_guidance_stays_where_it_was_put_as_the_conversation_grows(server, clients):
    second = AIMessage("", tool_calls=[{"name": "visit", "args": {"name": "Rome"}, "id": "c2"}])
    history = [*SHAPES["tool result"], second, ToolMessage("Seen.", tool_call_id="c2")]
    history += [AIMessage("Both done."), HumanMessage("Thanks.")]
    with step(guidance=HINT):
        for length in (3, 5, 7):
            clients.chat_openai.invoke(history[:length])
        clients.chat_openai.invoke("Another conversation.")

    first, longer, longest, other = server.requests
    assert first.items == longer.items[:4] and longer.items == longest.items[:6]
    assert [request.text.count(HINT) for request in server.requests] == [1, 1, 1, 1]
    assert first.items[-1] == {"role": "user", "content": HINT}
    assert other.last.text.endswith(HINT)


def test_guidance_that_no_longer_applies_is_taken_out(server, clients):
    with step(guidance=HINT) as scope:
        clients.chat_openai.invoke(SHAPES["question"])
        scope.plan = ModelPlan()
        clients.chat_openai.invoke(SHAPES["tool result"])

    assert [HINT in request.text for request in server.requests] == [True, False]


def test_a_model_that_takes_no_user_after_a_result_is_guided_by_its_system_message(server, clients):
    def mistral(request):
        follows_result = [turn.role for turn in request.turns[-2:]] == ["tool", "user"]
        return Refusal(400, "Unexpected role 'user' after role 'tool'") if follows_result else "Hi."

    server.answer = mistral
    with step(guidance=HINT) as scope:
        for _ in range(2):
            clients.chat_openai.invoke(SHAPES["tool result"])

    assert [call.reply for call in scope.calls] == ["Hi.", "Hi."]
    assert [request.turns[0].text for request in server.requests] == ["Go.", HINT, HINT]


def test_a_class_of_the_workflows_own_still_finds_the_result_last():
    model = Scripted()
    with step(guidance=HINT):
        model.invoke(SHAPES["tool result"])

    assert model.prompts == [[SystemMessage(HINT), *SHAPES["tool result"]]]


class NamesItsProvider(Scripted):
    def _get_ls_params(self, stop=None, **options):
        return {"ls_provider": "acme"}


class FromAnIntegration(Scripted):
    __module__ = "langchain_acme.chat_models"


@pytest.mark.parametrize("client", [NamesItsProvider, FromAnIntegration])
def test_the_client_of_an_unlisted_provider_keeps_its_prefix(client):
    model = client()
    with step(guidance=HINT):
        model.invoke(SHAPES["tool result"])

    assert model.prompts == [[*SHAPES["tool result"], HumanMessage(HINT)]]
