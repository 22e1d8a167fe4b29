"""A history that a provider refuses as unpaired is mended in the request, and only then."""

import copy
import random

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import convert_to_messages
from langchain_core.tools import tool
from langgraph.prebuilt import create_react_agent

from recovery import Supervisor
from recovery.intercept import edits, pairing
from recovery.intercept.pairing import UNKNOWN_OUTCOME
from tests.intercept.clients import WAYS, saying
from tests.intercept.fakes import Scripted
from tests.intercept.server import Answer, Refusal, Request, _broken_rule
from tests.intercept.stand_in import step


def written(api, script):
    """A history from (role, ids) pairs, in one API's format."""
    history = []
    for role, ids in script:
        if not ids:
            history.append({"role": role, "content": "Some words. " * 20})
        elif role == "assistant":
            history += asking(api, ids)
        else:
            history += answering(api, ids)
    return history


def asking(api, ids):
    function = {"name": "pay", "arguments": "{}"}
    if api == "responses":
        return [{"type": "function_call", "call_id": id_, **function} for id_ in ids]
    if api == "anthropic":
        blocks = [{"type": "tool_use", "id": id_, "name": "pay", "input": {}} for id_ in ids]
        return [{"role": "assistant", "content": blocks}]
    calls = [{"id": id_, "type": "function", "function": function} for id_ in ids]
    return [{"role": "assistant", "content": "", "tool_calls": calls}]


def answering(api, ids):
    if api == "responses":
        return [{"type": "function_call_output", "call_id": i, "output": f"paid {i}"} for i in ids]
    if api == "anthropic":
        blocks = [{"type": "tool_result", "tool_use_id": i, "content": f"paid {i}"} for i in ids]
        return [{"role": "user", "content": blocks}]
    return [{"role": "tool", "tool_call_id": id_, "content": f"paid {id_}"} for id_ in ids]


BROKEN = [("user", ""), ("tool", "a"), ("assistant", "bc"), ("tool", "b"), ("user", "")]
DIALECTS = {"chat": pairing.CHAT, "responses": pairing.RESPONSES, "anthropic": pairing.ANTHROPIC}
SENDING = [name for name in WAYS if name.split("-")[1] in ("invoke", "create", "stream")]
SENDING += [name for name in WAYS if name.split("-")[1] in ("ainvoke", "acreate", "astream")]


@pytest.mark.parametrize("name", [*SENDING, "chat_openai-events", "openai-helper"])
def test_a_refused_history_is_sent_once_more_and_then_mended_at_once(server, clients, name):
    api = name.partition("-")[0]
    history = written(api if api in DIALECTS else "chat", BROKEN)
    before = copy.deepcopy(history)
    server.answer = lambda request: saying(request, "Oslo")
    with step() as scope:
        assert [WAYS[name](clients, history) for _ in range(2)] == ["Oslo", "Oslo"]
    refused, server.refused = server.refused, []

    assert history == before and [call.error for call in scope.calls] == [None, None]
    if api == "litellm_claude" and not refused:
        return  # Some releases of LiteLLM mend it themselves.
    assert len(refused) == 1 and len(server.requests) == 3
    assert all(text in server.requests[-1].text for text in ("paid a", "paid b", UNKNOWN_OUTCOME))
    assert "pay (c) has no result" in str(scope.warnings) and "for a has no" in str(scope.warnings)


def test_a_provider_that_accepts_the_history_gets_it_as_it_is():
    model, history = Scripted(), convert_to_messages(written("chat", BROKEN))
    with step() as scope:
        model.invoke(history)

    assert model.prompts == [history] and scope.warnings == []


@pytest.mark.parametrize(
    ("script", "options"),
    [([("user", "")], {}), ([("tool", "a")], {"previous_response_id": "resp_1"})],
)
def test_another_refusal_is_not_sent_again(server, clients, script, options):
    server.answer = lambda request: Refusal(400, "Unknown parameter.")
    with step(), pytest.raises(Exception, match="Unknown parameter"):
        clients.openai.responses.create(model="m", input=written("responses", script), **options)

    assert len(server.requests) == 1


def test_an_error_that_is_no_refusal_is_not_sent_again():
    model = Scripted(answer=lambda messages: {}["text"])
    with step(), pytest.raises(KeyError):
        model.invoke(written("chat", BROKEN))

    assert len(model.prompts) == 1


@pytest.mark.parametrize("api", DIALECTS)
def test_any_history_is_mended_keeps_its_results_and_stays_paired_when_trimmed(api):
    draw = random.Random(7)

    def rule_broken_by(history):
        return _broken_rule(Request(api, {"messages": history}, {}))

    for _ in range(200):
        script = [("user", "")]
        for _ in range(draw.randrange(1, 9)):
            role = draw.choice(["user", "assistant", "tool"])
            count = {"user": 0, "assistant": draw.randrange(3), "tool": draw.randrange(1, 3)}[role]
            if role == "assistant":
                script.append((role, [f"{len(script)}.{number}" for number in range(count)]))
            else:
                script.append((role, [f"{draw.randrange(9)}.{number}" for number in range(count)]))
        history = written(api, script)
        mended, _ = pairing.pair(history, DIALECTS[api])
        trimmed = edits.trim(mended, 300)

        assert str(mended).count("paid") == str(history).count("paid")
        assert pairing.pair(mended, DIALECTS[api]) == (mended, [])
        assert pairing.pair(trimmed, DIALECTS[api])[1] == []
        # The real Responses API, unlike this server, lets text stand among parallel calls.
        assert api == "responses" or rule_broken_by(mended) is rule_broken_by(trimmed) is None


def test_trimming_keeps_a_call_whose_result_comes_after_a_later_reply():
    script = [("user", ""), ("assistant", "ab"), ("tool", "a"), ("assistant", ""), ("tool", "b")]
    trimmed = edits.trim(written("responses", script), 10)

    assert [item["call_id"] for item in trimmed if "call_id" in item] == ["a", "b", "a", "b"]


def test_an_agent_whose_trimming_orphans_results_finishes_and_mails_once(server, clients, tmp_path):
    sent = []

    @tool
    def send_mail(to: int) -> str:
        """Send a mail."""
        sent.append(to)
        return f"Sent to {to}."

    @wrap_model_call
    def last_three(request, handler):
        return handler(request.override(messages=request.messages[-3:]))

    def answer(request):
        mailed = int(request.last.text[-2]) if request.last.role == "tool" else 0
        return "Done." if mailed == 4 else Answer(calls=[("send_mail", {"to": mailed + 1})])

    server.answer = answer
    agent = create_agent(clients.chat_openai, [send_mail], middleware=[last_three])
    run = Supervisor(agent, db=tmp_path / "runs.db").run({"messages": [("user", "Invite them.")]})
    refused, server.refused = server.refused, []

    assert (run.status, sent, len(refused)) == ("succeeded", [1, 2, 3, 4], 1)
    assert "has no call" in run.warnings[0]


@pytest.mark.filterwarnings("ignore:create_react_agent")
@pytest.mark.parametrize("create", [create_agent, create_react_agent])
def test_a_thread_that_ends_in_an_unanswered_call_goes_on(server, clients, tmp_path, create):
    history = written("chat", [("user", ""), ("assistant", "a"), ("user", "")])
    supervisor = Supervisor(create(clients.chat_openai, []), db=tmp_path / "runs.db")
    run = supervisor.run({"messages": history})
    server.refused.clear()

    assert run.status == "succeeded" and "pay (a) has no result" in run.warnings[0]
    assert [message.type for message in run.output["messages"]] == ["human", "ai", "human", "ai"]
