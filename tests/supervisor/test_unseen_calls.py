"""Calls that we never see run: bare functions, and what the provider does."""

import openai
import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from pydantic import BaseModel

from tests.supervisor.acting import TASK, results
from tests.supervisor.kit import (
    HINT,
    blaming,
    calls,
    chain,
    needs_hint,
    nothing_bad,
    scripted,
)

# Tools that we never see run


def bare_loop(model, made):
    def act(what):
        made.append(what)
        return "done"

    def tools(state):
        asked = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(act(**c["args"]), tool_call_id=c["id"]) for c in asked]}

    builder = StateGraph(MessagesState).add_node(tools).add_edge("tools", "model")
    builder.add_node("model", lambda s: {"messages": [model.invoke(s["messages"])]})
    route = lambda state: "tools" if state["messages"][-1].tool_calls else END  # noqa: E731
    return builder.add_edge(START, "model").add_conditional_edges("model", route).compile()


@pytest.mark.parametrize(
    ("name", "blamed", "status", "times"),
    [
        ("refund", 0, "escalated", 1),
        ("refund", 1, "escalated", 1),
        ("refund", 2, "recovered", 1),
        ("get_order", 0, "recovered", 2),
    ],
)
def test_bare_function_that_a_reply_asked_for_is_an_effect(supervise, name, blamed, status, times):
    def script(prompt, messages):
        if not results(messages):
            return calls(name, messages, what="A")
        return "good" if HINT in prompt else "bad"

    made = []
    options = blaming(lambda step: step.index == blamed, do=["retry"] if blamed == 1 else None)
    driver = supervise(bare_loop(scripted(script), made), verify=nothing_bad, **options)
    run = driver.run(TASK)
    assert (run.status, len(made)) == (status, times)
    if status == "escalated":
        assert "happened" not in run.escalation.choices
        run = driver.resume(run, decision="run_anyway")
        assert (run.status, len(made)) == ("failed" if blamed else "recovered", 2)


def test_structured_answer_is_no_effect(supervise):
    class Verdict(BaseModel):
        text: str

    model = scripted(
        lambda prompt, m: calls("Verdict", m, text="good" if HINT in prompt else "bad")
    )
    agent = create_agent(model, response_format=Verdict)
    graph = chain(("judge", lambda s: agent.invoke(TASK)["structured_response"].model_dump()))
    run = supervise(graph, verify=nothing_bad, **blaming("judge")).run({})
    assert (run.status, run.effects) == ("recovered", [])


# What the provider does


def response(text, *before):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    message = {"type": "message", "id": "m", "role": "assistant", "content": content}
    return 200, {
        "id": "r",
        "object": "response",
        "status": "completed",
        "output": [*before, message],
    }


@pytest.mark.parametrize(
    ("tool", "blamed", "status", "times"),
    [
        ("send_mail", "mail", "escalated", 1),
        ("send_mail", "write", "recovered", 1),
        ("search_mail", "mail", "recovered", 2),
    ],
)
def test_hosted_call_is_replayed_or_not_crossed(supervise, server, tool, blamed, status, times):
    hosted = {
        "type": "mcp_call",
        "id": "c",
        "server_label": "mail",
        "name": tool,
        "arguments": "{}",
    }
    server.answer = lambda body: response(
        "good" if HINT in body or blamed == "write" else "bad", hosted
    )
    client, model = openai.OpenAI(base_url=server.url, api_key="none"), needs_hint()
    offer = [
        {
            "type": "mcp",
            "server_label": "mail",
            "server_url": server.url,
            "require_approval": "never",
        }
    ]

    def write(state):
        return {"text": model.invoke("go").text if blamed == "write" else ""}

    def mail(state):
        return {"log": [client.responses.create(model="m", input="Mail.", tools=offer).output_text]}

    run = supervise(chain(write, mail), verify=nothing_bad, **blaming(blamed)).run({"log": []})
    assert (run.status, len(server.posted)) == (status, times)


def test_rewind_does_not_cross_a_providers_conversation(supervise, server):
    def answer(body):
        said.append(said[-1] if "Repeat" in body else "good" if HINT in body else "bad")
        return response(said[-1])

    said, server.answer = [], answer
    client = openai.OpenAI(base_url=server.url, api_key="none")

    def say(text):
        return client.responses.create(model="m", conversation="conv_1", input=text).output_text

    graph = chain(
        ("find", lambda s: {"text": say("Find.")}), ("tell", lambda s: {"log": [say("Repeat.")]})
    )
    driver = supervise(graph, verify=nothing_bad, **blaming("find"))
    run = driver.run({"log": []})
    assert (run.status, said) == ("escalated", ["bad", "bad"])
    run = driver.resume(run, decision="run_anyway")
    assert (run.status, run.output) == ("recovered", {"text": "good", "log": ["good"]})
