"""Tools that we never see run: the run recovers or escalates, and never acts twice."""

import pytest

from recovery import UsageError, supervised
from tests.functions.shop import RIGHT, TASK, TOOLS, Shop, careful_model, model, states_amount
from tests.intercept.server import Answer, Refusal


@pytest.fixture
def shop(server):
    server.answer = model
    return Shop(server, declared=False)


def test_a_healthy_run_lists_the_tool_as_an_effect(server, shop):
    server.answer = careful_model
    run = supervised(shop.agent, verify=states_amount).run(TASK)
    assert (run.status, run.output, run.warnings) == ("succeeded", RIGHT, [])
    assert [(each.tool, each.state) for each in run.effects] == [("refund", "done")]


def test_a_repair_asks_before_the_function_gets_the_reply_again(shop):
    agent = supervised(shop.agent, verify=states_amount)
    run = agent.run(TASK)
    assert (run.status, run.escalation.tool) == ("escalated", "refund")
    assert set(run.escalation.choices) == {"run_anyway", "guidance", "give_up"}
    assert shop.refunds == [("A17", 40)]
    run = agent.supervisor.resume(run.id, decision="run_anyway")
    assert (run.status, len(shop.refunds)) == ("recovered", 2)


def test_a_tool_that_the_policy_calls_idempotent_runs_again(shop):
    policy = {"extends": "default", "tools": {"refund": {"effect": "idempotent"}}}
    run = supervised(shop.agent, verify=states_amount, policy=policy).run(TASK)
    assert (run.status, run.output) == ("recovered", RIGHT)


def test_arguments_that_do_not_fit_the_function_did_nothing(server, shop):
    def clumsy(request):
        answer = careful_model(request)
        if "amount" in str(getattr(answer, "calls", "")) and "TypeError" not in request.text:
            return Answer(calls=[("refund", {"order": "A17", "sum": 40})])
        return answer

    server.answer = clumsy
    run = supervised(shop.agent).run(TASK)
    assert (run.status, shop.refunds) == ("recovered", [("A17", 40)])


def test_an_outage_after_the_act_does_not_repeat_it(server, shop):
    server.answer = lambda r: (
        Refusal(503, "down") if len(server.requests) == 3 else careful_model(r)
    )
    run = supervised(shop.agent, sleep=lambda seconds: None).run(TASK)
    assert run.status in ("recovered", "escalated")
    assert shop.refunds == [("A17", 40)]


def test_a_replay_does_not_run_it(server, shop):
    server.answer = careful_model
    shop.tools["get_order"] = lambda order: "40"
    agent = supervised(shop.agent)
    with pytest.raises(UsageError, match="declare that function with `effect`"):
        agent.supervisor.replay(agent.run(TASK).id)
    assert shop.refunds == [("A17", 40)]


def test_a_repeat_is_not_stopped_once_no_repair_could_go_unasked(server, shop):
    def repeats(request):
        if len(server.requests) > 12:
            return RIGHT
        first = len(server.requests) == 1
        return Answer(
            calls=[
                ("refund", {"order": "A17", "amount": 40})
                if first
                else ("get_order", {"order": "A17"})
            ]
        )

    server.answer, shop.tools["get_order"] = repeats, lambda order: "no such order"
    assert supervised(shop.agent).run(TASK).status == "succeeded"


def sdk_calls(shop, messages):
    stream = shop.client.chat.completions.create(
        model="m", messages=messages, tools=TOOLS, stream=True
    )
    return (chunk.choices[0].delta.tool_calls for chunk in stream)


def litellm_calls(shop, messages):
    import litellm

    stream = litellm.completion(model="openai/m", messages=messages, tools=TOOLS, stream=True)
    return (chunk.choices[0].delta.tool_calls for chunk in stream)


def langchain_calls(shop, messages):
    from langchain_openai import ChatOpenAI

    return (c.tool_call_chunks for c in ChatOpenAI(model="m").bind_tools(TOOLS).stream(messages))


@pytest.mark.parametrize("calls", [sdk_calls, litellm_calls, langchain_calls])
def test_a_loop_that_acts_in_the_middle_of_a_stream(server, shop, calls):
    server.answer = lambda request: Answer(calls=[("refund", {"order": "A17", "amount": 40})])

    @supervised(verify=states_amount)
    def agent():
        if any(calls(shop, [{"role": "user", "content": TASK}])):
            shop.tools["refund"]("A17", 40)
        return "Done."

    assert (agent.run().status, len(shop.refunds)) == ("escalated", 1)


@pytest.mark.parametrize("name", ["SendEmail", "escalate_to_human"])
def test_a_name_like_a_schemas_or_a_hand_offs_may_act_all_the_same(server, shop, name):
    server.answer, acts = lambda request: Answer(calls=[(name, {})]), []
    tools = [{"type": "function", "function": {"name": name}}]

    @supervised(verify=states_amount)
    def agent():
        messages = [{"role": "user", "content": TASK}]
        reply = shop.client.chat.completions.create(model="m", messages=messages, tools=tools)
        acts.append(reply.choices[0].message.tool_calls[0].function.name)
        return "Done."

    assert (agent.run().status, acts) == ("escalated", [name])
