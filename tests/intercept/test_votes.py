"""A repair's vote asks the provider again on the spot, through every client."""

import pytest

from recovery.values.repair import Vote
from tests.intercept.clients import WAYS
from tests.intercept.server import Answer
from tests.intercept.stand_in import step

ASK = [{"role": "user", "content": "How many?"}]
WHOLE = [
    f"{client}-{call}"
    for client in ("openai", "responses", "anthropic", "litellm")
    for call in ("create", "acreate")
] + ["chat_openai-invoke", "chat_anthropic-ainvoke"]


def vote(name, server, clients, *answers):
    server.answer = lambda request: answers[len(server.requests) - 1]
    with step(vote=Vote(draws=3, quorum=2, earlier=("7",))) as scope:
        WAYS[name](clients, ASK)
    return scope.call


@pytest.mark.parametrize("name", WHOLE)
def test_the_answer_that_comes_twice_is_used_and_every_request_is_counted(name, server, clients):
    once = vote(name, server, clients, Answer("7"))
    server.reset()
    call = vote(name, server, clients, Answer("8"), Answer("8"))
    assert (once.outvoted, call.outvoted, call.reply) == ((), ("8",), "8")
    assert (call.usage.model_calls, call.usage.tokens) == (2, 2 * once.usage.tokens)


def test_the_last_draw_is_used_if_none_comes_twice(server, clients):
    call = vote("openai-create", server, clients, *map(Answer, "1234"))
    assert (call.outvoted, call.reply, len(server.requests)) == (("1", "2"), "3", 3)


@pytest.mark.parametrize("name", ["openai-stream", "litellm-stream", "chat_openai-stream"])
def test_a_streamed_reply_is_never_taken_back(name, server, clients):
    assert vote(name, server, clients, Answer("8"), Answer("9")).reply == "8"
    assert len(server.requests) == 1
