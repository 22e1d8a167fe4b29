"""Switching the model, withholding tools and trimming the prompt."""

import copy

import litellm
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from recovery.intercept.providers import split_model
from tests.intercept.clients import CHAT_TOOLS, CLAUDE, GPT, WAYS, saying
from tests.intercept.fakes import Scripted
from tests.intercept.stand_in import step

ASK = [{"role": "user", "content": "Go."}]
SONNET = "claude-sonnet-4-5"


@pytest.fixture(autouse=True)
def answer_with_the_models_name(server):
    server.answer = lambda request: saying(request, request.model)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *(
            (name, target)
            for name in ("chat_openai-invoke", "chat_litellm-tools", "litellm-create")
            for target in ("openai/gpt-4o", "openai:gpt-4o", "gpt-4o")
        ),
        ("chat_responses-astream", "openai/gpt-4o"),
        ("openai-parse", "openai/gpt-4o"),
        ("responses-astream", "openai:gpt-4o"),
        ("router-create", "openai/gpt-4o"),
        ("chat_anthropic-tools", f"anthropic/{SONNET}"),
        ("anthropic-stream", f"anthropic:{SONNET}"),
    ],
)
def test_switch_within_a_provider(name, target, server, clients):
    with step(model=target) as scope:
        assert WAYS[name](clients, ASK) == split_model(target)[1]

    assert "test-key" in str(server.requests[0].headers)
    assert scope.call.model.endswith((split_model(target)[1], "spare"))
    assert scope.warnings == []
    assert WAYS[name](clients, ASK) in (GPT, CLAUDE)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *(
            (f"{client}-{way}", target)
            for client, target in (
                ("chat_openai", f"anthropic/{SONNET}"),
                ("chat_anthropic", "openai:gpt-4o"),
                ("chat_litellm", f"anthropic:{SONNET}"),
            )
            for way in ("invoke", "tools", "typed", "typed-stream", "atools-stream", "atyped")
        ),
        ("litellm-tools", f"anthropic/{SONNET}"),
        ("router-acreate", f"anthropic/{SONNET}"),
    ],
)
def test_switch_across_providers(name, target, server, clients):
    provider, model = split_model(target)
    with step(model=target) as scope:
        assert WAYS[name](clients, ASK) == model
    with step(model=target, recording=scope.call.recording) as replay:
        assert WAYS[name](clients, ASK) == model

    (request,) = server.requests
    assert (request.api == "anthropic") == (provider == "anthropic")
    assert f"{provider}-key-from-environment" in str(request.headers)
    assert "test-key" not in str(request.headers)
    assert scope.call.model.endswith(model) and replay.call.model == scope.call.model
    assert scope.warnings == []


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("openai-create", f"anthropic/{SONNET}"),
        ("anthropic-create", "openai/gpt-4o"),
        ("router-create", "unlisted"),
    ],
)
def test_a_client_that_cannot_be_switched_warns_and_goes_on(name, target, clients):
    with step(model=target) as scope:
        assert WAYS[name](clients, ASK) in (GPT, CLAUDE)

    assert f"could not be switched to {target}" in scope.warnings[0]
    assert scope.call.model in (GPT, CLAUDE, "main")


def test_a_missing_key_for_the_other_provider_is_a_warning(clients, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with step(model="openai/gpt-4o") as scope:
        assert clients.chat_anthropic.invoke("Go.").text == CLAUDE

    assert "could not be switched" in scope.warnings[0]


def test_a_gateway_is_given_the_whole_name(server):
    client = openai.OpenAI(base_url=server.openai_url, api_key="any")
    with step(model=f"anthropic:{SONNET}"):
        client.chat.completions.create(model=f"openai/{GPT}", messages=ASK)

    assert server.requests[0].model == f"anthropic/{SONNET}"


def test_a_users_own_model_class_is_switched_on_a_copy():
    model = Scripted()
    with step(model="llama3:8b") as scope:
        model.invoke("Go.")

    assert (model.names, model.model_name) == (["llama3:8b"], "small")
    assert scope.call.model == "llama3:8b"


@pytest.mark.parametrize("model", ["chat_openai", "chat_responses", "chat_anthropic"])
@pytest.mark.parametrize("blocked", [("visit",), ("visit", "leave")])
def test_a_forced_tool_can_be_blocked(model, blocked, server, clients):
    bound = getattr(clients, model).bind_tools(
        CHAT_TOOLS, tool_choice="visit", parallel_tool_calls=False
    )
    before = copy.deepcopy(bound.kwargs)
    with step(blocked_tools=blocked):
        bound.invoke("Go.")

    assert server.requests[0].tools == ["leave"][: 2 - len(blocked)]
    assert bound.kwargs == before


def history(results, task="The task."):
    messages = [SystemMessage("The rules."), HumanMessage(task)]
    for number, result in enumerate(results):
        call = {"name": "visit", "args": {}, "id": f"c{number}"}
        messages += [AIMessage("", tool_calls=[call]), ToolMessage(result, tool_call_id=call["id"])]
    return messages


def trimmed(messages, limit):
    model = Scripted()
    with step(trim_to=limit):
        model.invoke(messages)
    return model.prompts[0]


def test_trim_shortens_the_largest_tool_result_and_nothing_else():
    messages = history(["small", "start" + "x" * 50_000 + "end"], task="t" * 500)
    sent = trimmed(messages, 2000)

    assert sent[:-1] == messages[:-1]
    text = sent[-1].content
    assert text.startswith("start") and text.endswith("end") and "characters left out" in text
    assert 1400 < len(text) < 1500 and len(messages[-1].content) == 50_008


def test_trim_drops_the_oldest_turns_of_a_long_history():
    messages = history([f"result {number:>40}" for number in range(100)])
    sent = trimmed(messages, 1000)

    assert 30 < len(sent) < 50
    assert sent == messages[:2] + messages[2 - len(sent) :]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 5000), max_size=25), st.integers(0, 5000), st.integers(300, 9000))
def test_a_trimmed_prompt_fits_and_stays_paired(sizes, task, limit):
    messages = history(["r" * size for size in sizes], task="task" + "t" * task)
    sent = trimmed(messages, limit)

    assert sum(len(message.content) for message in sent) <= limit
    assert sent[0] == messages[0] and sent[1].content.startswith("task")
    calls = [message.tool_calls[0]["id"] for message in sent[2::2]]
    assert calls == [message.tool_call_id for message in sent[3::2]]
    assert not sizes or calls[-1] == f"c{len(sizes) - 1}"


def test_trim_in_each_apis_own_format(server, clients):
    chat, items, claude = list(ASK), list(ASK), list(ASK)
    for id_ in map(str, range(40)):
        result, function = "x" * 3000, {"name": "visit", "arguments": "{}"}
        call = {"id": id_, "type": "function", "function": function}
        chat.append({"role": "assistant", "tool_calls": [call]})
        chat.append({"role": "tool", "tool_call_id": id_, "content": result})
        items.append({"type": "function_call", "call_id": id_, **function})
        items.append({"type": "function_call_output", "call_id": id_, "output": result})
        use = {"type": "tool_use", "id": id_, "name": "visit", "input": {}}
        answer = {"type": "tool_result", "tool_use_id": id_}
        answer["content"] = [{"type": "text", "text": result}]
        claude += [{"role": "assistant", "content": [use]}, {"role": "user", "content": [answer]}]
    with step(trim_to=4000, guidance="Hurry."):
        clients.openai.chat.completions.create(model=GPT, messages=chat)
        litellm.completion(messages=chat, **clients.lite)
        clients.openai.responses.create(model=GPT, input=items)
        clients.anthropic.messages.create(model=CLAUDE, max_tokens=9, messages=claude)

    assert len(server.requests) == 4
    for request in server.requests:
        assert 3000 < sum(len(turn.text) for turn in request.turns) <= 4000
        assert "Go." in request.text and "Hurry." in request.text
        assert [turn.answers for turn in request.turns if turn.answers][-1] == ["39"]
