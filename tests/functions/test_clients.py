"""A wrong last reply costs one more request, whichever client the function calls."""

import asyncio
import json

import pytest

from recovery import supervised
from tests.functions.shop import RIGHT, TASK, TOOLS, Shop, model, states_amount


def assert_recovered_cheaply(run, shop, server):
    assert (run.status, run.output, run.warnings) == ("recovered", RIGHT, [])
    assert (len(server.requests), shop.lookups, shop.refunds) == (4, ["A17"], [("A17", 40)])
    assert [step.kept for step in run.attempts[-1].trace.steps] == [True, True, False]


@pytest.mark.parametrize("form", ["agent", "async_agent"])
@pytest.mark.parametrize("way", ["run", "arun"])
def test_openai_sdk(server, form, way):
    server.answer, shop = model, Shop(server)
    agent = supervised(getattr(shop, form), verify=states_amount)
    run = agent.run(TASK) if way == "run" else asyncio.run(agent.arun(TASK))
    assert_recovered_cheaply(run, shop, server)


def test_the_responses_api_streamed(server):
    server.answer, shop = model, Shop(server)

    @supervised(verify=states_amount)
    def agent(task):
        items = [{"role": "user", "content": task}]
        tools = [{"type": "function", **tool["function"]} for tool in TOOLS]
        while True:
            with shop.client.responses.stream(model="m", input=items, tools=tools) as stream:
                response = stream.get_final_response()
            calls = [item for item in response.output if item.type == "function_call"]
            if not calls:
                return response.output_text
            for call in calls:
                result = json.dumps(shop.tools[call.name](**json.loads(call.arguments)))
                items.append(call.model_dump(include={"type", "call_id", "name", "arguments"}))
                items.append(
                    {"type": "function_call_output", "call_id": call.call_id, "output": result}
                )

    assert_recovered_cheaply(agent.run(TASK), shop, server)


def test_anthropic_sdk(server):
    import anthropic

    server.answer, shop = model, Shop(server)
    client = anthropic.Anthropic(base_url=server.anthropic_url, api_key="any")
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in shop.tools]

    @supervised(verify=states_amount)
    def agent(task):
        messages = [{"role": "user", "content": task}]
        while True:
            reply = client.messages.create(model="m", max_tokens=99, messages=messages, tools=tools)
            if reply.stop_reason != "tool_use":
                return reply.content[0].text
            [call] = reply.content
            result = json.dumps(shop.tools[call.name](**call.input))
            answer = {"type": "tool_result", "tool_use_id": call.id, "content": result}
            messages.append({"role": "assistant", "content": reply.content})
            messages.append({"role": "user", "content": [answer]})

    assert_recovered_cheaply(agent.run(TASK), shop, server)


def test_litellm(server):
    import litellm

    server.answer, shop = model, Shop(server)

    @supervised(verify=states_amount)
    def agent(task):
        messages = [{"role": "user", "content": task}]
        while True:
            reply = litellm.completion(model="openai/m", messages=messages, tools=TOOLS)
            if not shop.answer_calls(reply.choices[0].message, messages):
                return reply.choices[0].message.content

    assert_recovered_cheaply(agent.run(TASK), shop, server)


def langchain_parts(server):
    from langchain_core.tools import tool
    from langchain_openai import ChatOpenAI

    server.answer, shop = model, Shop(server, declared=False)

    @tool
    def get_order(order: str) -> dict:
        """Look an order up."""
        return shop.tools["get_order"](order)

    @tool("refund")
    def pay_back(order: str, amount: int) -> dict:
        """Refund an order."""
        return shop.tools["refund"](order, amount)

    return shop, ChatOpenAI(model="m"), {"get_order": get_order, "refund": pay_back}


def test_a_langchain_loop_with_undeclared_tools(server):
    shop, chat, tools = langchain_parts(server)

    @supervised(verify=states_amount)
    async def agent(task):
        messages = [("user", task)]
        while (reply := await chat.bind_tools([*tools.values()]).ainvoke(messages)).tool_calls:
            messages += [reply, *[await tools[c["name"]].ainvoke(c) for c in reply.tool_calls]]
        return reply.text

    assert_recovered_cheaply(asyncio.run(agent.arun(TASK)), shop, server)


def test_a_bare_graph_inside_the_function(server):
    from langchain.agents import create_agent

    shop, chat, tools = langchain_parts(server)
    graph = create_agent(chat, [*tools.values()], name="refunds")

    @supervised(verify=states_amount)
    def agent(task):
        return graph.invoke({"messages": [("user", task)]})["messages"][-1].text

    run = agent.run(TASK)
    assert_recovered_cheaply(run, shop, server)
    assert {step.agent for step in run.attempts[-1].trace.steps} == {"refunds"}


@pytest.mark.parametrize("standing", [None, "Be brief."])
def test_a_thread_that_anthropic_holds(server, standing):
    import anthropic

    server.answer = lambda request: RIGHT if "must state the amount" in request.text else "Done."
    policy = {"extends": "default", "nodes": {"agent": {"guidance": standing}} if standing else {}}
    thread = {"type": "continue", "previous_message_id": "msg_0"}
    result = {"type": "tool_result", "tool_use_id": "call_0", "content": "Refunded."}

    @supervised(verify=states_amount, policy=policy)
    def agent():
        messages = [{"role": "user", "content": [result]}]
        create = anthropic.Anthropic().beta.messages.create
        reply = create(model="m", max_tokens=99, messages=messages, thread=thread)
        return reply.content[0].text

    run = agent.run()
    assert (run.status, run.warnings) == ("recovered", [])
    assert [request.turns[0].answers for request in server.requests] == [["call_0"]] * 2
    assert all((standing or "") in request.text for request in server.requests)
