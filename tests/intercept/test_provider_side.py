"""Hosted tools, provider-held conversations, and tool calls that are really answers."""

import asyncio
from contextlib import suppress

import pytest
from langchain.agents import create_agent
from langchain.agents.structured_output import ToolStrategy
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import StructuredTool, tool
from langchain_openai import ChatOpenAI

from recovery import UsageError, effect
from recovery.intercept.scope import ProviderSide
from tests.intercept.clients import CHAT_TOOLS, CLAUDE, GPT, City, completion, litellm, saying
from tests.intercept.server import Answer
from tests.intercept.stand_in import step

MCP = {"type": "mcp", "server_label": "mail", "server_url": "https://mail.test/mcp"}
TOOLS = [{**MCP, "require_approval": "never"}]
SERVERS = [{"type": "url", "name": "mail", "url": "https://mail.test/mcp"}]
ASK = [{"role": "user", "content": "Mail them."}]
RAN = [("send", {"to": "ada"}, "sent"), ("send", {"to": "bo"}, OSError("no such box"))]


def responses(clients, stream=False, **options):
    reply = clients.openai.responses.create(model=GPT, input=ASK, stream=stream, **options)
    return list(reply) if stream else reply


def messages(clients, stream=False, **options):
    create = clients.anthropic.beta.messages.create
    reply = create(model=CLAUDE, max_tokens=9, messages=ASK, stream=stream, **options)
    return list(reply) if stream else reply


def chat(model, stream):
    return list(model.stream(ASK)) if stream else model.invoke(ASK)


def gpt(clients, **fields):
    return ChatOpenAI(model=GPT, use_responses_api=True, **clients.at_openai, **fields)


def claude(clients, **fields):
    return ChatAnthropic(model=CLAUDE, **clients.at_anthropic, **fields)


HOSTING = {
    "responses": lambda c, s: responses(c, s, tools=TOOLS),
    "responses-extra": lambda c, s: responses(c, s, extra_body={"tools": TOOLS}),
    "anthropic": lambda c, s: messages(c, s, mcp_servers=SERVERS),
    "gpt": lambda c, s: chat(gpt(c).bind_tools(TOOLS), s),
    "gpt-v0": lambda c, s: chat(gpt(c, output_version="v0").bind_tools(TOOLS), s),
    "gpt-v1": lambda c, s: chat(gpt(c, output_version="v1").bind_tools(TOOLS), s),
    "gpt-field": lambda c, s: chat(gpt(c, extra_body={"tools": TOOLS}), s),
    "claude-field": lambda c, s: chat(claude(c, mcp_servers=SERVERS), s),
    "claude-v1": lambda c, s: chat(claude(c, mcp_servers=SERVERS, output_version="v1"), s),
}


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("ask", HOSTING.values(), ids=HOSTING)
def test_hosted_calls_are_reported_fresh_and_replayed(server, clients, ask, stream):
    server.answer = lambda request: Answer("Done.", hosted=RAN)
    with step() as fresh:
        ask(clients, stream)
    with step(recording=fresh.call.recording) as replayed:
        ask(clients, stream)

    assert len(server.requests) == 1
    for scope in (fresh, replayed):
        assert scope.providers == [ProviderSide(servers=("mail",))]
        assert [(call.tool, call.arguments) for call in scope.hosted] == [ran[:2] for ran in RAN]
        sent, failed = scope.hosted
        assert (sent.result, sent.error) == ("sent", None) and "no such box" in failed.error.message
        assert scope.call.tool_requests == [] and scope.acts == []


@pytest.mark.parametrize("name", ["responses", "anthropic", "gpt", "claude-field"])
def test_a_server_that_was_offered_and_not_called_has_no_calls(server, clients, name):
    with step() as scope:
        HOSTING[name](clients, False)

    assert scope.providers[0].servers == ("mail",) and scope.hosted == []


@pytest.mark.parametrize("name", ["responses", "anthropic"])
def test_a_stream_that_breaks_reports_the_calls_that_it_showed(server, clients, name):
    server.answer = lambda request: Answer("Done. " * 9, hosted=RAN[:1], breaks="connection")
    with step() as scope, suppress(Exception):
        HOSTING[name](clients, True)

    assert scope.call.error and [call.result for call in scope.hosted] == ["sent"]


def test_a_reply_that_cannot_show_hosted_calls_counts_each_server_as_called(server, clients):
    server.answer = lambda request: Answer("Done.", hosted=RAN[:1])
    with step() as scope:
        completion(messages=ASK, tools=TOOLS, **clients.lite_claude)

    assert server.requests[0].body["mcp_servers"][0]["name"] == "mail"
    assert [call.tool for call in scope.hosted] == ["mail"]


def test_a_stream_that_is_given_up_counts_each_server_as_called(server, clients):
    server.answer = lambda request: Answer("Done.", hosted=RAN[:1])
    create = clients.openai.responses.create
    with step() as scope, create(model=GPT, input=ASK, tools=TOOLS, stream=True) as events:
        next(events)

    assert [call.tool for call in scope.hosted] == ["mail"]


def test_a_servers_new_token_does_not_make_another_call(server, clients):
    with step() as scope:
        for token in ("old", "new"):
            claude(clients, mcp_servers=[{**SERVERS[0], "authorization_token": token}]).invoke(ASK)

    assert scope.calls[0].identity == scope.calls[1].identity


def test_litellms_responses_call_is_an_act_only_with_hosted_servers(server, clients):
    with step() as scope:
        litellm.responses(input=ASK, **clients.lite)
        asyncio.run(litellm.aresponses(input=ASK, **clients.lite))
        assert scope.acts == []
        litellm.responses(input=ASK, tools=TOOLS, **clients.lite)
        asyncio.run(litellm.aresponses(input=ASK, tools=TOOLS, **clients.lite))

    assert scope.acts == [f"POST {server.openai_url}/responses"] * 2


def test_a_server_that_always_asks_acts_only_once_a_request_approves(server, clients):
    tools = [{**MCP, "require_approval": "always"}, {"type": "web_search"}]
    approval = {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": True}
    with step() as scope:
        responses(clients, tools=tools)
        for answer in ({**approval, "approve": False}, approval):
            clients.openai.responses.create(model=GPT, input=[answer], tools=tools)
        clients.chat_responses.bind_tools(tools).invoke([HumanMessage([approval])])

    assert scope.providers == [None, None, ProviderSide(("mail",)), ProviderSide(("mail",))]


def test_a_held_conversation_is_named(server, clients):
    with step() as scope:
        responses(clients, conversation="conv_1")
        responses(clients, conversation={"id": "conv_1"})
        clients.chat_responses.invoke(ASK, conversation="conv_1")
        gpt(clients, model_kwargs={"conversation": "conv_1"}).invoke(ASK)

    assert scope.providers == [ProviderSide(conversation="conv_1")] * 4


def test_a_call_that_continues_another_response_is_another_call(server, clients):
    model = gpt(clients, use_previous_response_id=True)
    for ask in (
        lambda id_: responses(clients, previous_response_id=id_),
        lambda id_: clients.chat_responses.invoke(ASK, previous_response_id=id_),
        lambda id_: model.invoke([AIMessage("Yes.", response_metadata={"id": id_}), *ASK]),
    ):
        with step() as scope:
            for id_ in ("resp_a", "resp_a", "resp_b"):
                ask(id_)
        first, same, other = (call.identity for call in scope.calls)
        assert first == same != other


def answers(scope):
    return [(r.name, r.is_answer) for call in scope.calls for r in call.tool_requests]


def test_structured_output_through_a_tool_is_an_answer(server, clients):
    server.answer = lambda request: saying(request, "Oslo")
    with step() as scope:
        for model in (clients.chat_openai, clients.chat_anthropic, clients.chat_litellm):
            typed = model.with_structured_output(City, method="function_calling")
            typed.invoke(ASK), list(typed.stream(ASK)), asyncio.run(typed.ainvoke(ASK))
            model.bind_tools(CHAT_TOOLS[:1]).invoke(ASK)

    assert answers(scope) == ([("City", True)] * 3 + [("visit", False)]) * 3


def test_only_a_forced_and_single_tool_is_an_answer_in_an_sdk(server, clients):
    server.answer = lambda request: saying(request, "Oslo")
    forced = {"type": "function", "function": {"name": "visit"}}
    with step() as scope:
        for tools, choice in ((1, forced), (2, forced), (1, "required")):
            clients.openai.chat.completions.create(
                model=GPT, messages=ASK, tools=CHAT_TOOLS[:tools], tool_choice=choice
            )

    assert [is_answer for _, is_answer in answers(scope)] == [True, False, False]


@pytest.mark.parametrize("response_format", [City, ToolStrategy(City)])
def test_an_agents_response_format_is_an_answer_and_its_tools_are_not(
    server, clients, response_format
):
    @tool
    def visit(name: str) -> str:
        """Visit a city."""
        return "visited"

    server.answer = lambda request: Answer(
        calls=[("City" if request.last.role == "tool" else "visit", {"name": "Oslo"})]
    )
    model = ChatOpenAI(model="small", **clients.at_openai)
    agent = create_agent(model, [visit], response_format=response_format)
    with step() as scope:
        agent.invoke({"messages": ASK})
        asyncio.run(agent.ainvoke({"messages": ASK}))

    assert answers(scope) == [("visit", False), ("City", True)] * 2


@pytest.mark.parametrize(
    ("metadata", "hints"),
    [
        ({"mcp": {"tool": {"annotations": {"title": "Send"}}}}, {"readOnlyHint": False}),
        ({"title": "Send", "readOnlyHint": None}, {"readOnlyHint": False}),
        ({"destructiveHint": False}, {"readOnlyHint": False, "destructiveHint": False}),
        ({"mcp": {"tool": {"annotations": {"read_only_hint": True}}}}, {"readOnlyHint": True}),
        ({"mcp": {"tool": {}}}, {}),
        ({"title": "Not from MCP"}, {}),
    ],
)
def test_an_annotated_tool_writes_unless_it_says_otherwise(metadata, hints):
    send = StructuredTool.from_function(lambda: "", name="send", description="d", metadata=metadata)
    with step() as scope:
        send.invoke({})

    assert scope.invocations[0].hints == hints


def pay(invoice, memo):
    return "paid"


def test_a_declaration_names_what_may_be_reworded_and_what_leaves_no_doubt():
    declared = effect("irreversible", ignore="memo", did_not_happen=[KeyError, "Declined"])(pay)
    with step() as scope:
        declared(7, "Thanks.")

    declaration = scope.invocations[0].declaration
    assert (declaration.ignore, declaration.did_not_happen) == (("memo",), ("KeyError", "Declined"))


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"ignore": ["note"]}, "ignores 'note'.*invoice, memo"),
        ({"ignore": [3]}, "Pass parameter names"),
        ({"key": "memo", "ignore": "memo"}, "both key= and ignore="),
        ({"did_not_happen": [int]}, "exception classes"),
        ({"did_not_happen": KeyError("a")}, "exception classes"),
    ],
)
def test_a_declaration_that_does_not_fit_is_refused(options, says):
    with pytest.raises(UsageError, match=says):
        effect("irreversible", **options)(pay)
