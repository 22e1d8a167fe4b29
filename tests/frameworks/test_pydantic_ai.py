"""What is particular to Pydantic AI."""

import asyncio
import threading
from dataclasses import dataclass, field

import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelRetry,
    RunContext,
    ToolReturn,
    UsageLimits,
)

import recovery
from recovery import effect
from tests.frameworks.shop import (
    REFUND,
    RIGHT,
    TASK,
    WRONG,
    as_function,
    in_euros,
    reply_of,
    results,
    speakers,
)
from tests.intercept.server import Answer

MODEL = "openai:gpt-4o-mini"


def desk_of(agent, **options):
    async def desk(task):
        return (await agent.run(task, **options)).output

    return desk


@pytest.mark.parametrize("model", [MODEL, "openai-chat:gpt-4o-mini"])
@pytest.mark.parametrize("way", ["run_stream", "run_stream_events", "iter"])
def test_every_way_to_run_an_agent_recovers(shop, server, model, way):
    billing = Agent(model, tools=shop.tools)

    async def desk(task):
        async with getattr(billing, way)(task) as running:
            if way == "run_stream":
                return await running.get_output()
            last = [each async for each in running][-1]
            return (running if way == "iter" else last).result.output

    run = as_function(desk)

    assert (run.status, run.output, len(server.requests)) == ("recovered", RIGHT, 4)
    assert shop.calls == {"get_order": 1, "refund": 1}
    assert speakers(run) == ["billing"] * 3


def test_a_delegate_is_repaired_inside_its_tool(supervise, shop, server):
    def model(request):
        if "ask_billing" not in request.tools:
            return shop.model(request)
        return (
            results(request)[-1]
            if results(request)
            else Answer(calls=[("ask_billing", {"task": TASK})])
        )

    server.answer = model
    billing, front = Agent(MODEL, name="billing", tools=shop.tools), Agent(MODEL, name="front")

    @front.tool
    async def ask_billing(context: RunContext, task: str) -> str:
        return (await billing.run(task, usage=context.usage)).output

    run = supervise(desk_of(front))

    assert (run.status, reply_of(run), shop.calls["refund"]) == ("recovered", RIGHT, 1)
    if supervise is as_function:
        assert speakers(run) == ["front", "billing", "billing", "billing", "front"]


def answering_by_tool(shop):
    def model(request):
        answer = shop.model(request)
        return Answer(calls=[("final_result", {"text": answer})]) if type(answer) is str else answer

    return model


def test_an_output_tool_is_no_effect(supervise, shop, server):
    class Reply(BaseModel):
        text: str

    server.answer = answering_by_tool(shop)
    run = supervise(desk_of(Agent(MODEL, tools=shop.tools, output_type=Reply)))

    assert (run.status, reply_of(run)) == ("recovered", Reply(text=RIGHT))
    assert [each.tool for each in run.effects] == ["refund"]


@pytest.mark.parametrize("reads", [False, True])
def test_an_output_function_acts_unless_it_is_declared_not_to(supervise, shop, server, reads):
    sent = []

    def send(context: RunContext, text: str) -> str:
        sent.append(text)
        return text

    server.answer = answering_by_tool(shop)
    output = effect("none", name="formats")(send) if reads else send

    run = supervise(desk_of(Agent(MODEL, tools=shop.tools, output_type=output)))

    assert (run.status, sent) == (
        ("recovered", [WRONG, RIGHT]) if reads else ("escalated", [WRONG])
    )


@pytest.mark.parametrize("where", ["argument", "global"])
def test_a_message_history_keeps_only_the_winning_attempt(shop, server, where):
    agent, history = Agent(MODEL, tools=shop.tools), []

    @recovery.supervised(verify=in_euros)
    async def desk(task, given=None):
        messages = history if given is None else given
        result = await agent.run(task, message_history=messages)
        messages.extend(result.new_messages())
        return result.output

    run = asyncio.run(desk.arun(TASK, history if where == "argument" else None))

    assert (run.status, len(server.requests), run.warnings) == ("recovered", 4, [])
    assert len(history) == 6 and history[-1].text == RIGHT


@dataclass
class Case:
    receipts: list = field(default_factory=list)


def test_a_replayed_tool_gives_its_whole_return_and_its_writes_to_deps(supervise, shop, server):
    async def refund(context: RunContext[Case], order: int, amount: int) -> ToolReturn:
        context.deps.receipts.append(order)
        return ToolReturn(shop.refund(order, amount), metadata={"bank": "ok"})

    agent, seen = Agent(MODEL, deps_type=Case, tools=[shop.get_order, refund]), []

    async def desk(task):
        result = await agent.run(task, deps=(case := Case()))
        seen.append((case.receipts, result.all_messages()[-2].parts[0].metadata))
        return result.output

    run = supervise(desk)

    assert (run.status, shop.calls["refund"]) == ("recovered", 1)
    assert seen[0] == seen[-1] == ([7], {"bank": "ok"})


def test_a_tools_request_to_retry_is_replayed(shop, server):
    def get_order(order: int) -> str:
        shop.get_order(order)
        raise ModelRetry("Its cost is unknown.")

    run = as_function(desk_of(Agent(MODEL, tools=[get_order, shop.refund])))

    assert (run.status, len(server.requests)) == ("recovered", 4)
    assert shop.calls == {"get_order": 1, "refund": 1}


def test_a_declaration_is_found_through_toolsets(shop, server):
    def model(request):
        return RIGHT if results(request) else Answer(calls=[("bank_refund", REFUND[1])])

    server.answer = model
    tools = FunctionToolset([effect("irreversible")(shop.refund)]).prefixed("bank")

    run = as_function(desk_of(Agent(MODEL, toolsets=[tools])))

    assert [(each.tool, each.effect) for each in run.effects] == [("bank_refund", "irreversible")]


registry = FunctionToolset()


@effect("irreversible")
@registry.tool_plain
def get_paid() -> str:
    return "Paid."


def test_a_declaration_above_the_frameworks_decorator_counts(server):
    server.answer = lambda request: RIGHT if results(request) else Answer(calls=[("get_paid", {})])

    run = as_function(desk_of(Agent(MODEL, toolsets=[registry])))

    assert [(each.tool, each.effect) for each in run.effects] == [("get_paid", "irreversible")]


@pytest.mark.parametrize("waits_for", ["approval", "result"])
def test_a_deferred_call_acts_once(supervise, shop, waits_for):
    def refund(context: RunContext, order: int, amount: int) -> str:
        if waits_for == "approval" and not context.tool_call_approved:
            raise ApprovalRequired
        paid = shop.refund(order, amount)
        if waits_for == "result":
            raise CallDeferred
        return paid

    agent = Agent(MODEL, tools=[shop.get_order, refund], output_type=[str, DeferredToolRequests])

    async def desk(task):
        paused = await agent.run(task)
        if isinstance(paused.output, str):
            return paused.output
        answers = DeferredToolResults(
            approvals={call.tool_call_id: True for call in paused.output.approvals},
            calls={call.tool_call_id: "Paid." for call in paused.output.calls},
        )
        history = paused.all_messages()
        return (await agent.run(message_history=history, deferred_tool_results=answers)).output

    run = supervise(desk)

    assert (run.status, shop.calls["refund"]) == ("recovered", 1)


@pytest.mark.parametrize("limit", [{"request_limit": 2}, {"tool_calls_limit": 1}])
def test_a_usage_limit_ends_the_run(supervise, shop, limit):
    run = supervise(desk_of(Agent(MODEL, tools=shop.tools), usage_limits=UsageLimits(**limit)))

    assert (run.status, len(run.attempts)) == ("failed", 1)
    assert run.attempts[0].failure.error.condition == "denied"


@pytest.mark.parametrize("structured", [False, True])
def test_retries_that_the_framework_spent_are_repaired(supervise, server, structured):
    def model(request):
        text = RIGHT if "amount in euros" in request.text else WRONG
        return Answer(calls=[("final_result", {"response": [text]})]) if structured else text

    server.answer, right = model, [RIGHT] if structured else RIGHT
    agent = Agent(MODEL, retries=0, output_type=type(right))

    @agent.output_validator
    def valid(output):
        if output != right:
            raise ModelRetry("The reply must give the amount in euros.")
        return output

    run = supervise(desk_of(agent))

    assert run.status == "recovered"
    assert ["amount in euros" in each.text for each in server.requests].count(True) == 1


def test_a_runs_time_limit_ends_it(server):
    ended = threading.Event()
    server.answer = lambda request: ended.wait(30) and RIGHT

    run = as_function(desk_of(Agent(MODEL), timeout=0.3))
    ended.set()

    assert (run.status, len(run.attempts)) == ("failed", 1)
