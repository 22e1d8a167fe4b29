"""The chat models, through the real LiteLLM to a server on loopback."""

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.tools import tool

from benchmarks.humaneval.client import CachedChat
from recovery.demos.chat import LiteLLMChat
from recovery.demos.scripted.model import Call


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def with_tool(server, model="openai/local", **options):
    return LiteLLMChat(model=model, api_base=server.url).bind_tools([add], **options)


def test_a_model_with_native_tools_gets_them(server):
    server.answer = lambda prompt, request: Call("add", {"a": 1, "b": 2})
    reply = with_tool(server, "openai/gpt-4o", tool_choice="any").invoke("1 + 2")
    assert reply.tool_calls[0]["args"] == {"a": 1, "b": 2}
    assert reply.usage_metadata["total_tokens"] == 10
    assert server.requests[0]["tool_choice"] == "required"
    assert "response_format" not in server.requests[0]


@pytest.mark.parametrize(
    "text",
    [
        '{"tool": "add", "arguments": {"a": 1, "b": 2}}',
        'Sure!\n```json\n{"tool": "add", "arguments": {"a": 1, "b": 2}}\n```\nDone {}',
        '{"a": 1, "b": 2}',
    ],
)
def test_any_other_model_is_asked_for_json(server, text):
    server.answer = lambda prompt, request: text
    [call] = with_tool(server, tool_choice="any").invoke("1 + 2").tool_calls
    assert (call["name"], call["args"]) == ("add", {"a": 1, "b": 2})
    [request] = server.requests
    assert "tools" not in request
    assert "Add two numbers." in request["messages"][0]["content"]
    assert request["response_format"]["type"] == "json_schema"


@pytest.mark.parametrize("text", ['{"tool": "add", "arguments": {"a": 1,', "three", "3", "[1]", ""])
def test_a_call_that_cannot_be_read_is_reported_as_malformed(server, text):
    server.answer = lambda prompt, request: text
    reply = with_tool(server, tool_choice="any").invoke("1 + 2")
    assert not reply.tool_calls
    assert reply.invalid_tool_calls[0]["args"] == text


def test_a_server_that_refuses_a_schema_is_asked_without_one(server):
    def answer(prompt, request):
        if request.get("response_format"):
            raise server.Refusal(400, "response_format is not supported")
        return Call("add", {"a": 1, "b": 2})

    server.answer = answer
    assert with_tool(server, tool_choice="any").invoke("1 + 2").tool_calls[0]["name"] == "add"


def test_a_model_without_native_tools_reads_a_result_and_answers(server):
    server.answer = lambda prompt, request: (
        '{"answer": "It is 3."}' if "returned: 3" in prompt else Call("add", {"a": 1, "b": 2})
    )
    llm, history = with_tool(server), [HumanMessage("1 + 2")]
    history.append(llm.invoke(history))
    history.append(ToolMessage("3", tool_call_id=history[-1].tool_calls[0]["id"]))
    assert llm.invoke(history).text == "It is 3."
    roles = [message["role"] for message in server.requests[-1]["messages"]]
    assert roles == ["system", "user", "assistant", "user"]


def test_replies_are_cached_by_request_and_seed(server, tmp_path):
    server.answer = lambda prompt, request: f"{prompt} {request['seed']}"

    def replies(*prompts, **options):
        llm = CachedChat(model="openai/local", api_base=server.url, folder=tmp_path, **options)
        return [llm.invoke(prompt).text for prompt in prompts]

    assert replies("a", "b", "a") == ["a 0", "b 0", "a 1"]
    assert replies("b", "a", "a") == ["b 0", "a 0", "a 1"]
    assert len(server.requests) == 3
    assert replies("a", seed=1) == ["a 1000"]
    replies("a", max_tokens=5)
    assert len(server.requests) == 5
