"""What is written down about a model call, and what a replay gives back."""

import asyncio
import gc

import litellm
import openai
import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.graph import START, MessagesState, StateGraph

from recovery.intercept.scope import Stop
from tests.intercept.clients import CHAT_TOOLS, CLAUDE, GPT, RESPONSES_TOOLS, City
from tests.intercept.fakes import Scripted, Streaming
from tests.intercept.server import Answer, Refusal
from tests.intercept.stand_in import step

ASK = [{"role": "user", "content": "Go."}]
CLAUDE_ASK = {"model": CLAUDE, "max_tokens": 9, "messages": ASK}


def prompts_of(*histories):
    with step() as scope:
        for messages in histories:
            Scripted().invoke(messages)
    return [call.prompt for call in scope.calls]


def exchange(id_):
    call = {"name": "visit", "args": {"name": "Oslo"}, "id": id_}
    blocks = [{"type": "text", "text": "Wait."}, {"type": "tool_use", "id": id_, "name": "visit"}]
    answer = ToolMessage("Done.", tool_call_id=id_)
    return [HumanMessage("Go."), AIMessage(blocks, tool_calls=[call], id=f"m{id_}"), answer]


def test_unchanged_messages_give_the_same_dicts_whatever_their_ids():
    messages = exchange("a")
    first, longer, other = prompts_of(messages, [*messages, AIMessage("Bye.")], exchange("b"))

    assert first[1]["tool_calls"] == [{"name": "visit", "arguments": {"name": "Oslo"}}]
    assert all(a is b is c for a, b, c in zip(first, longer[:3], other, strict=True))


def test_a_message_that_is_changed_in_place_is_read_again():
    messages = exchange("a")
    (before,) = prompts_of(messages)
    messages[0].content = "Stay."
    messages[1].tool_calls[0]["args"]["name"] = "Rome"
    messages[2].status = "error"
    (after,) = prompts_of(messages)

    assert (before[0]["content"], after[0]["content"]) == ("Go.", "Stay.")
    assert [p[1]["tool_calls"][0]["arguments"]["name"] for p in (before, after)] == ["Oslo", "Rome"]
    assert "error" not in before[2] and after[2]["error"]


def test_dict_messages_are_shared_and_read_again_too(server, clients):
    messages = [{"role": "user", "content": [{"type": "text", "text": t} for t in "ab"]}]
    with step() as scope:
        for text in ("a", "a", "z"):
            messages[0]["content"][0]["text"] = text
            clients.openai.chat.completions.create(model=GPT, messages=messages)

    first, second, third = (call.prompt[0] for call in scope.calls)
    assert first is second
    assert [message["content"][0]["text"] for message in (first, third)] == ["a", "z"]


def test_identity_covers_what_decides_the_reply_and_no_credential(server, clients):
    server.answer = lambda request: '{"name": "Oslo"}'

    def identity(**options):
        with step() as scope:
            list(litellm.completion(messages=ASK, **{**clients.lite, **options}))
        return scope.call.identity

    assert identity() == identity(api_key="other", timeout=9, extra_headers={"x-id": "1"})
    variants = [
        {},
        {"model": "openai/gpt-4o"},
        {"temperature": 0.5},
        {"max_tokens": 5},
        {"stream": True},
        {"tools": CHAT_TOOLS},
        {"tools": CHAT_TOOLS[:1]},
        {"response_format": City},
    ]
    assert len({identity(**variant) for variant in variants}) == len(variants)


UNPARSEABLE = {
    "langchain": lambda c: c.chat_openai.bind_tools(CHAT_TOOLS).invoke(ASK),
    "langchain stream": lambda c: list(c.chat_anthropic.bind_tools(CHAT_TOOLS).stream(ASK)),
    "langchain litellm": lambda c: c.chat_litellm.bind_tools(CHAT_TOOLS).invoke(ASK),
    "litellm": lambda c: litellm.completion(messages=ASK, tools=CHAT_TOOLS, **c.lite),
    "openai": lambda c: list(
        c.openai.chat.completions.create(model=GPT, messages=ASK, stream=True)
    ),
    "responses": lambda c: c.openai.responses.create(model=GPT, input=ASK, tools=RESPONSES_TOOLS),
    "anthropic": lambda c: list(c.anthropic.messages.create(**CLAUDE_ASK, stream=True)),
}


@pytest.mark.parametrize("name", UNPARSEABLE)
def test_unparseable_arguments_are_marked(name, server, clients):
    server.answer = lambda request: Answer(calls=[("visit", "name: Oslo")])
    with step() as scope:
        UNPARSEABLE[name](clients)
    with step(recording=scope.call.recording) as replay:
        UNPARSEABLE[name](clients)

    (request,) = scope.call.tool_requests
    assert (request.name, request.arguments) == ("visit", "name: Oslo")
    assert "not valid JSON" in request.error
    assert replay.call.tool_requests == [request]


def test_a_providers_error_is_described_and_raised_as_itself(server, clients):
    server.answer = lambda request: Refusal(429, "Slow down.", headers={"retry-after": "7"})
    with step() as scope, pytest.raises(openai.RateLimitError):
        clients.chat_openai.invoke(ASK)

    assert (scope.call.error.condition, scope.call.error.retry_after) == ("rate_limit", 7)
    assert scope.call.usage.tokens == 0 and scope.call.recording is None


def test_a_reply_that_the_sdk_cannot_parse_is_kept_as_evidence(server, clients):
    with step() as scope, pytest.raises(ValueError, match="City"):
        clients.openai.chat.completions.parse(model=GPT, messages=ASK, response_format=City)

    assert scope.call.reply == "A plain answer." and scope.call.usage.tokens == 110
    assert scope.call.error.type == "ValidationError" and scope.call.recording is None


STREAMS = {
    "langchain": lambda c: c.chat_openai.stream(ASK),
    "litellm": lambda c: litellm.completion(messages=ASK, stream=True, **c.lite),
    "openai": lambda c: c.openai.chat.completions.create(model=GPT, messages=ASK, stream=True),
    "responses": lambda c: c.openai.responses.create(model=GPT, input=ASK, stream=True),
    "anthropic": lambda c: c.anthropic.messages.create(**CLAUDE_ASK, stream=True),
}


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize("closed", [True, False])
def test_an_abandoned_stream_is_finished_and_not_recorded(name, closed, server, clients):
    server.answer = lambda request: "word " * 50
    with step() as scope:
        stream = STREAMS[name](clients)
        for _ in range(6):
            next(stream)
        if closed:
            stream.close()
        del stream
        if not scope.calls and not closed:
            gc.collect()

    call = scope.call
    assert 0 < len(call.reply) < 30 and call.usage.output_tokens > 0
    assert call.recording is None and call.error is None


ASYNC_STREAMS = {
    "langchain": lambda c: c.chat_anthropic.astream(ASK),
    "litellm": lambda c: litellm.acompletion(messages=ASK, stream=True, **c.lite),
    "openai": lambda c: c.aopenai.chat.completions.create(model=GPT, messages=ASK, stream=True),
    "anthropic": lambda c: c.aanthropic.messages.create(**CLAUDE_ASK, stream=True),
}


@pytest.mark.parametrize("name", ASYNC_STREAMS)
def test_an_abandoned_async_stream_is_finished_too(name, server, clients):
    async def read_a_little():
        stream = ASYNC_STREAMS[name](clients)
        stream = stream if name == "langchain" else await stream
        for _ in range(6):
            await anext(stream)
        await (stream.aclose() if hasattr(stream, "aclose") else stream.close())

    server.answer = lambda request: "word " * 50
    with step() as scope:
        asyncio.run(read_a_little())

    assert 0 < len(scope.call.reply) < 30
    assert scope.call.recording is None and scope.call.error is None


def test_calls_made_while_a_stream_is_open_are_their_own(server, clients):
    with step() as scope:
        for number, _ in enumerate(clients.chat_litellm.stream(ASK)):
            if number == 1:
                Scripted().invoke("Meanwhile.")

    assert [call.model for call in scope.calls] == ["small", f"openai/{GPT}"]


def test_a_streams_recording_does_not_grow_with_its_chunks(server, clients):
    server.answer = lambda request: "word " * 400
    for stream in STREAMS.values():
        with step() as scope:
            list(stream(clients))
        assert len(scope.call.recording.get("events", ())) < 10
        assert scope.call.reply == "word " * 400


def test_a_cancelled_call_is_finished_without_an_error():
    class Slow(Scripted):
        async def _agenerate(self, *args, **kwargs):
            callers[0].cancel()
            await asyncio.sleep(60)

    async def call():
        callers.append(asyncio.current_task())
        await Slow().ainvoke("Go.")

    callers = []
    with step() as scope, pytest.raises(asyncio.CancelledError):
        asyncio.run(call())

    assert scope.call.error is None and scope.call.recording is None


@pytest.mark.parametrize("moment", ["plan_model_call", "finish_model_call"])
def test_a_stop_passes_through_async_calls(moment):
    def stop(*args, **kwargs):
        raise Stop

    with step() as scope, pytest.raises(Stop):
        setattr(scope, moment, stop)
        asyncio.run(Scripted().ainvoke("Go."))


def test_cost_and_estimates(server, clients):
    rates = litellm.model_cost[GPT]
    with step() as scope:
        clients.chat_openai.invoke(ASK)
        Scripted(answer=lambda messages: "y" * 40).invoke("x" * 400)

    known, unknown = (call.usage for call in scope.calls)
    expected = 100 * rates["input_cost_per_token"] + 10 * rates["output_cost_per_token"]
    assert known.cost_usd == pytest.approx(expected)
    assert (unknown.input_tokens, unknown.output_tokens, unknown.cost_usd) == (100, 10, 0)
    assert scope.priced == [True, False]


def test_other_endpoints_pass_through(server, clients):
    with step(guidance="Anything.") as scope:
        reply = clients.openai.embeddings.create(model="any", input="x", encoding_format="float")

    assert reply.data[0].embedding == [0.5] and scope.planned == []


def test_each_prompt_of_generate_is_a_call():
    model = Scripted(answer=lambda messages: messages[-1].content.upper())
    with step() as scope:
        model.generate([[HumanMessage("a")], [HumanMessage("b")]])

    assert [call.reply for call in scope.calls] == ["A", "B"]


@pytest.mark.parametrize("model", ["chat_openai", "chat_responses", "chat_anthropic"])
def test_a_replayed_message_equals_the_original(model, server, clients):
    server.answer = lambda request: Answer("Wait.", [("visit", {"name": "Oslo"})])
    bound = getattr(clients, model).bind_tools(CHAT_TOOLS)
    with step() as scope:
        original = bound.invoke(ASK)
    with step(recording=scope.call.recording):
        replayed = bound.invoke(ASK)
        assert replayed == original
        replayed.tool_calls[0]["args"].clear()
        assert bound.invoke(ASK) == original


def test_a_reply_that_holds_live_objects_is_not_recorded():
    reply = AIMessage("Here.", additional_kwargs={"handle": object()})
    with step() as scope:
        Scripted(answer=lambda messages: reply).invoke("Go.")

    assert scope.call.reply == "Here." and scope.call.recording is None


@pytest.mark.parametrize("kind", [Scripted, Streaming])
def test_the_messages_stream_mode_sees_a_replayed_reply_once(kind):
    model = kind()
    builder = StateGraph(MessagesState).add_edge(START, "talk")
    graph = builder.add_node("talk", lambda state: {"messages": model.invoke("Go.")}).compile()

    def streamed():
        return [message for message, _ in graph.stream({"messages": []}, stream_mode="messages")]

    with step() as scope:
        original = streamed()
    with step(recording=scope.call.recording):
        (replayed,) = streamed()

    assert replayed.content == "a plain answer" and len(model.prompts) == 1
    assert (type(replayed), replayed.id) == (type(original[0]), original[0].id)


def test_a_model_with_only_a_sync_stream_is_reached_from_async_code():
    async def read():
        return "".join([chunk.content async for chunk in model.astream("Go.")])

    model = Streaming(answer=lambda messages: messages[-1].content)
    with step(guidance="Now.") as scope:
        assert asyncio.run(read()) == scope.call.reply == "Go.\n\nNow."
