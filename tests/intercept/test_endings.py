"""How a reply ended and how sure the model was of it, through every client."""

import math
from typing import get_args

import litellm
import pytest
from anthropic.types import StopReason
from langchain_core.messages import AIMessage

from recovery.values import ModelCall
from tests.intercept.clients import GPT, WAYS
from tests.intercept.fakes import Scripted
from tests.intercept.server import Answer
from tests.intercept.stand_in import step

ASK = [{"role": "user", "content": "Go."}]
CHAT = ["openai-create", "openai-stream", "chat_openai-invoke", "chat_openai-stream"]
LITELLM = ["litellm-create", "litellm-stream", "chat_litellm-invoke"]
RESPONSES = ["responses-create", "responses-stream", "chat_responses-invoke"]
ANTHROPIC = ["anthropic-create", "anthropic-stream", "chat_anthropic-invoke"]
ANTHROPIC += ["chat_anthropic-stream", "litellm_claude-create", "litellm_claude-astream"]
ENDINGS = [
    (CHAT + LITELLM, {None: "complete", "length": "cut_off", "content_filter": "filtered"}),
    (
        [*RESPONSES, "chat_responses-stream"],
        {None: "complete", "max_output_tokens": "cut_off", "content_filter": "filtered"},
    ),
    (ANTHROPIC, {None: "complete", "max_tokens": "cut_off", "refusal": "refused"}),
    (ANTHROPIC, {"model_context_window_exceeded": "cut_off", "pause_turn": "other"}),
    (
        ["litellm-create", "chat_litellm-invoke"],
        {"MALFORMED_FUNCTION_CALL": "malformed", "a_new_reason": "other"},
    ),
]


def recorded_and_replayed(ask):
    with step() as first:
        ask()
    with step(recording=first.call.recording) as second:
        ask()
    assert second.call.replayed
    return first.call, second.call


@pytest.mark.parametrize(
    ("name", "endings"), [(name, endings) for names, endings in ENDINGS for name in names]
)
def test_each_apis_reasons_have_one_meaning(name, endings, server, clients):
    for reason, ending in endings.items():
        server.answer = lambda request, reason=reason: Answer("So far", reason=reason)
        calls = recorded_and_replayed(lambda: WAYS[name](clients, ASK))
        assert [call.ending for call in calls] == [ending, ending], reason
        assert calls[0].cut_off == (ending == "cut_off")


@pytest.mark.parametrize("name", [*CHAT, "litellm-create", "responses-stream", *RESPONSES[2:]])
def test_a_refusal_is_one_though_its_reason_says_stop(name, server, clients):
    server.answer = lambda request: Answer("I cannot help.", refuses=True)
    for call in recorded_and_replayed(lambda: WAYS[name](clients, ASK)):
        assert call.ending == "refused"
        assert call.reply == ("" if name == "chat_openai-stream" else "I cannot help.")


@pytest.mark.parametrize(
    ("metadata", "ending"),
    [
        ({"finish_reason": "MAX_TOKENS"}, "cut_off"),
        ({"finish_reason": "lengthlength"}, "cut_off"),
        ({"finish_reason": "MALFORMED_FUNCTION_CALL"}, "malformed"),
        ({"prompt_feedback": {"block_reason": "PROHIBITED_CONTENT"}}, "filtered"),
        ({"prompt_feedback": {"block_reason": 0}, "finish_reason": "STOP"}, "complete"),
        ({"stopReason": "guardrail_intervened"}, "filtered"),
        ({"done_reason": "length"}, "cut_off"),
        ({}, None),
    ],
)
def test_other_chat_models_metadata(metadata, ending):
    with step() as scope:
        Scripted(answer=lambda messages: AIMessage("", response_metadata=metadata)).invoke("Go.")
    assert scope.call.ending == ending


def test_anthropics_sdk_has_no_reason_that_we_overlook():
    unread = {r for r in get_args(StopReason) if ModelCall(finish_reason=r).ending == "other"}
    assert unread == {"pause_turn"}


def asking_for_logprobs(clients):
    chat = {"messages": ASK, "logprobs": True, "temperature": 0}
    included = {"include": ["message.output_text.logprobs"], "temperature": 0}
    create, respond = clients.openai.chat.completions.create, clients.openai.responses.create
    return [
        lambda: create(model=GPT, **chat),
        lambda: list(create(model=GPT, stream=True, **chat)),
        lambda: respond(model=GPT, input=ASK, **included),
        lambda: list(respond(model=GPT, input=ASK, stream=True, **included)),
        lambda: litellm.completion(**clients.lite, **chat),
        lambda: list(litellm.completion(**clients.lite, stream=True, **chat)),
        lambda: clients.chat_openai.invoke(ASK, logprobs=True, temperature=0),
        lambda: list(clients.chat_openai.stream(ASK, logprobs=True, temperature=0)),
        lambda: clients.chat_litellm.invoke(ASK, logprobs=True, temperature=0),
    ]


def test_certainty_is_the_probability_of_the_least_likely_token(server, clients):
    server.answer = lambda request: Answer("Three pieces", logprobs=[-0.1, math.log(0.25), 0.0])
    for number, ask in enumerate(asking_for_logprobs(clients)):
        for call in recorded_and_replayed(ask):
            assert (call.certainty, call.temperature) == (pytest.approx(0.25), 0), number


@pytest.mark.parametrize("name", CHAT + LITELLM + RESPONSES + ANTHROPIC)
def test_neither_is_known_or_asked_for_unless_the_workflow_did(name, server, clients):
    server.answer = lambda request: Answer("Sure", logprobs=[-1.0])
    with step() as scope:
        WAYS[name](clients, ASK)
    assert scope.call.certainty is None
    assert scope.call.temperature == server.requests[0].body.get("temperature")


def test_a_chat_models_own_temperature_is_recorded(server, clients):
    class Warm(Scripted):
        temperature: float = 0.4

    with step() as scope:
        Warm().invoke("Go.")
        Warm().invoke("Go.", temperature=1)
        clients.chat_anthropic.model_copy(update={"temperature": 0.2}).invoke("Go.")
    assert [call.temperature for call in scope.calls] == [0.4, 1, 0.2]
