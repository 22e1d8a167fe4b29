"""Tools that we never see run: the run recovers or escalates, and never acts twice."""

import anthropic
import pytest
from langchain_openai import ChatOpenAI

from recovery import Supervisor, UsageError, effect, supervised
from tests.functions.shop import RIGHT, TASK, TOOLS, Shop, careful_model, model, states_amount
from tests.intercept.server import Answer, Refusal
from tests.supervisor.kit import chain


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
    return (c.tool_call_chunks for c in ChatOpenAI(model="m").bind_tools(TOOLS).stream(messages))


@pytest.fixture(params=["function", "graph"])
def run_of(request):
    """Runs a function of no arguments as it is, or as a graph's only node."""

    def run(function):
        if request.param == "function":
            return supervised(function, verify=states_amount).run()
        graph = chain(("agent", lambda state: {"text": function()}))
        return Supervisor(graph, verify=lambda state: states_amount(state["text"])).run({})

    return run


@pytest.mark.parametrize("reads_on", [False, True])
@pytest.mark.parametrize("calls", [sdk_calls, litellm_calls, langchain_calls])
def test_a_loop_that_acts_in_the_middle_of_a_stream(server, shop, run_of, calls, reads_on):
    server.answer = lambda request: Answer(calls=[("refund", {"order": "A17", "amount": 40})])

    def agent():
        stream = calls(shop, [{"role": "user", "content": TASK}])
        if any(stream):
            shop.tools["refund"]("A17", 40)
        if reads_on:
            list(stream)
        return "Done."

    assert (run_of(agent).status, len(shop.refunds)) == ("escalated", 1)


def test_a_structured_answer_streams_as_it_is_written(server, run_of):
    server.answer = lambda request: Answer(calls=[("Reply", {"text": "40"})], breaks="connection")
    schema = {"title": "Reply", "type": "object", "properties": {"text": {"type": "string"}}}
    model = ChatOpenAI(model="m").with_structured_output(schema, method="function_calling")

    def agent():
        # The stream breaks before its end, so a piece that was held back would never come.
        assert any(chunk.tool_call_chunks for chunk in model.first.stream(TASK))
        return RIGHT

    assert (run_of(agent).status, len(server.requests)) == ("succeeded", 1)


@pytest.mark.parametrize("name", ["SendEmail", "Refund", "escalate_to_human"])
def test_a_name_like_a_schemas_or_a_hand_offs_may_act_all_the_same(server, shop, run_of, name):
    server.answer, acts = lambda request: Answer(calls=[(name, {})]), []
    tools = [{"type": "function", "function": {"name": name}}]

    def agent():
        messages = [{"role": "user", "content": TASK}]
        reply = shop.client.chat.completions.create(model="m", messages=messages, tools=tools)
        acts.append(reply.choices[0].message.tool_calls[0].function.name)
        return "Done."

    assert (run_of(agent).status, acts) == ("escalated", [name])


def one_round(shop, run_tool, **options):
    """Asks for a call, gives the model what `run_tool` returns, and asks for the answer."""
    messages, create = [{"role": "user", "content": TASK}], shop.client.chat.completions.create
    message = create(model="m", messages=messages, **options).choices[0].message
    result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": run_tool()}
    return create(model="m", messages=[*messages, message, result]).choices[0].message.content


def asks_for_refund(arguments, name="refund"):
    def answer(request):
        if not any(turn.answers for turn in request.turns):
            return Answer(calls=[(name, arguments)])
        return RIGHT if "must state the amount" in request.text else "Done."

    return answer


@pytest.mark.parametrize("is_run", [True, False])
@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ({}, {"tools": TOOLS[1:], "tool_choice": {"function": {"name": "refund"}}}),
        ("{'order': 'A17'}", {"tools": TOOLS}),
        ({}, {"tools": TOOLS[:1]}),
    ],
    ids=["forced", "malformed", "not offered"],
)
def test_an_unlikely_call_counts_if_its_result_shows_that_it_ran(
    server, shop, run_of, arguments, options, is_run
):
    server.answer, acts = asks_for_refund(arguments), []

    def run_tool():
        return (acts.append("refund") or "Refunded.") if is_run else "Validation Error: try again."

    run = run_of(lambda: one_round(shop, run_tool, **options))
    assert (run.status, len(acts)) == (("escalated", 1) if is_run else ("recovered", 0))


def test_a_read_with_the_same_arguments_is_not_the_bare_call(server, shop, run_of):
    server.answer, acts = asks_for_refund({"order": "A17"}), []

    @effect("none")
    def amount_of(order):
        return 40

    def pay_back():
        acts.append(amount_of("A17"))
        return "Refunded."

    run = run_of(lambda: one_round(shop, pay_back, tools=TOOLS))
    assert (run.status, acts) == ("escalated", [40])


def test_nor_is_an_act_inside_the_bare_function(server, shop):
    server.answer, acts = asks_for_refund({"order": "A17"}), []

    @effect("irreversible")
    def notify(order):
        acts.append("notify")

    def refund():
        acts.append("refund")
        notify("A17")
        return "Refunded."

    run = supervised(lambda: one_round(shop, refund, tools=TOOLS), verify=states_amount).run()
    assert (run.status, acts) == ("escalated", ["refund", "notify"])


@pytest.mark.parametrize("kind", ["none", "irreversible"])
def test_a_declared_function_may_be_offered_under_another_name(server, shop, kind):
    server.answer, acts = asks_for_refund({"order": "A17"}, "settle"), []
    tools = [{"type": "function", "function": {"name": "settle"}}]
    table = {"settle": effect(kind)(lambda order: acts.append(order) or "Refunded.")}

    @supervised(verify=states_amount)
    def agent():
        return one_round(shop, lambda: table["settle"]("A17"), tools=tools)

    assert agent.run().status == "recovered"
    assert kind == "none" or acts == ["A17"]


def test_a_stream_whose_tools_the_provider_holds(server, run_of):
    server.answer, acts = lambda request: Answer(calls=[("refund", {})]), []
    client = anthropic.Anthropic()
    options = {"model": "m", "max_tokens": 99, "stream": True}
    thread = {"thread": {"type": "continue", "previous_message_id": "msg_0"}}

    def agent():
        messages = [{"role": "user", "content": TASK}]
        for event in client.messages.create(messages=messages, extra_body=thread, **options):
            if event.type == "content_block_stop":
                acts.append("refund")
        return "Done."

    assert (run_of(agent).status, acts) == ("escalated", ["refund"])
