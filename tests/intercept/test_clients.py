"""What holds for every client, against a stand-in scope."""

import copy
import json

import pytest

from recovery.values import Usage
from tests.intercept.clients import WAYS, saying
from tests.intercept.server import INPUT_TOKENS, OUTPUT_TOKENS, Answer
from tests.intercept.stand_in import step

QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Which city?"}]
GUIDANCE = "Think of Norway."
STREAMS = [name for name in WAYS if name.endswith(("-stream", "-astream")) and name.count("-") == 1]


def guided(request):
    return saying(request, "Oslo, of course" if GUIDANCE in request.text else "Rome")


@pytest.mark.parametrize("name", WAYS)
def test_a_call_is_guided_recorded_once_and_replayed(name, server, clients):
    server.answer = guided
    messages = copy.deepcopy(QUESTION)
    with step(guidance=GUIDANCE) as first:
        assert WAYS[name](clients, messages) == "Oslo, of course"

    call = first.call
    assert messages == call.prompt == QUESTION
    assert server.requests[0].text.count(GUIDANCE) == 1
    assert call.guidance == GUIDANCE
    assert "Oslo, of course" in call.reply + str(call.tool_requests)
    assert call.finish_reason and call.error is None and not call.replayed
    assert call.usage.model_calls == 1 and call.usage.cost_usd > 0 and first.priced == [True]
    if not server.requests[0].body.get("stream"):
        assert (call.usage.input_tokens, call.usage.output_tokens) == (INPUT_TOKENS, OUTPUT_TOKENS)
    stored = json.dumps(call.recording, allow_nan=False)
    assert GUIDANCE not in stored and "test-key" not in stored

    with step(recording=json.loads(stored)) as second:
        assert WAYS[name](clients, messages) == "Oslo, of course"

    again = second.call
    assert len(server.requests) == 1
    assert again.replayed and again.usage == Usage()
    assert (again.identity, again.recording) == (call.identity, call.recording)
    assert (again.reply, again.tool_requests) == (call.reply, call.tool_requests)
    assert first.warnings == second.warnings == []


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize("breaks", ["event", "connection"])
def test_a_stream_that_fails_midway_is_an_error_and_not_recorded(name, breaks, server, clients):
    server.answer = lambda request: Answer("A long answer, " * 5, breaks=breaks)
    with step() as scope, pytest.raises(Exception) as raised:
        WAYS[name](clients, QUESTION)

    assert scope.call.error is not None and scope.call.recording is None
    assert scope.call.reply.startswith("A long")
    if breaks == "event":
        assert scope.call.error.type == raised.type.__name__


@pytest.mark.parametrize("name", [name for name in WAYS if name.endswith("-tools")])
def test_a_blocked_tool_is_withheld(name, server, clients):
    server.answer = guided
    with step(blocked_tools=("visit",)) as scope:
        WAYS[name](clients, QUESTION)
    with step(blocked_tools=("visit", "leave")):
        WAYS[name](clients, QUESTION)
    WAYS[name](clients, QUESTION)

    assert [request.tools for request in server.requests] == [["leave"], [], ["visit", "leave"]]
    assert scope.call.tools == ("leave",)
