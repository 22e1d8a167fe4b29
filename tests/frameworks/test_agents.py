"""What is particular to OpenAI Agents."""

import asyncio
import copy
import json
from dataclasses import dataclass, field

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    OpenAIChatCompletionsModel,
    RunContextWrapper,
    Runner,
    SessionSettings,
    ShellTool,
    SQLiteSession,
    function_tool,
    input_guardrail,
    output_guardrail,
)
from agents.mcp import MCPServer
from mcp.types import CallToolResult, Tool
from openai import AsyncOpenAI
from pydantic import BaseModel

import recovery
from recovery import UsageError, effect
from tests.frameworks.shop import (
    LOOK_UP,
    REFUND,
    RIGHT,
    TASK,
    WRONG,
    agents_model,
    as_function,
    guided,
    in_euros,
    reply_of,
    results,
    speakers,
)
from tests.intercept.server import Answer, Raw


def agent_with(*tools, name="billing", **options):
    tools = [function_tool(tool) if callable(tool) else tool for tool in tools]
    return Agent(name, tools=tools, **{"model": agents_model(), **options})


def desk_of(agent, **options):
    async def desk(task):
        return (await Runner.run(agent, task, **options)).final_output

    return desk


async def streamed(agent, task, **options):
    result = Runner.run_streamed(agent, task, **options)
    async for _ in result.stream_events():
        pass
    return result.final_output


@pytest.mark.parametrize("api", ["responses", "chat"])
def test_a_streamed_run_recovers(supervise, shop, api):
    chat = OpenAIChatCompletionsModel("gpt-4o-mini", AsyncOpenAI())
    agent = agent_with(*shop.tools, **{"model": chat} if api == "chat" else {})

    async def desk(task):
        return await streamed(agent, task)

    run = supervise(desk)

    assert (run.status, reply_of(run), shop.calls["refund"]) == ("recovered", RIGHT, 1)


def test_run_sync_recovers(shop):
    agent = agent_with(*shop.tools)

    run = as_function(lambda task: Runner.run_sync(agent, task).final_output)

    assert (run.status, shop.calls) == ("recovered", {"get_order": 1, "refund": 1})


def test_a_wrong_hand_off_is_no_effect_and_is_repaired(supervise, shop, server):
    def model(request):
        if "transfer_to_sales" in request.tools:
            return Answer(
                calls=[("transfer_to_billing" if guided(request) else "transfer_to_sales", {})]
            )
        if "refund" not in request.tools:
            return "Would you like to buy more?"
        return RIGHT if "Paid" in request.text else Answer(calls=[REFUND])

    server.answer = model
    triage = agent_with(name="triage", handoffs=[agent_with(shop.refund), agent_with(name="sales")])

    run = supervise(desk_of(triage))

    assert (run.status, reply_of(run)) == ("recovered", RIGHT)
    assert [each.tool for each in run.effects] == ["refund"]
    if supervise is as_function:
        assert speakers(run) == ["triage", "sales"]
        assert speakers(run, -1) == ["triage", "billing", "billing"]


def test_an_agent_as_a_tool_is_repaired_inside(supervise, shop, server):
    def model(request):
        if "ask_billing" not in request.tools:
            return shop.model(request)
        return (
            results(request)[-1]
            if results(request)
            else Answer(calls=[("ask_billing", {"input": TASK})])
        )

    server.answer = model
    front = agent_with(agent_with(*shop.tools).as_tool("ask_billing", "Refunds."), name="front")

    run = supervise(desk_of(front))

    assert (run.status, reply_of(run), shop.calls["refund"]) == ("recovered", RIGHT, 1)
    if supervise is as_function:
        assert speakers(run) == ["front", "billing", "billing", "billing", "front"]


def test_a_structured_answer_recovers(shop, server):
    class Reply(BaseModel):
        text: str

    def model(request):
        answer = shop.model(request)
        return json.dumps({"text": answer}) if isinstance(answer, str) else answer

    server.answer = model
    run = as_function(desk_of(agent_with(*shop.tools, output_type=Reply)))

    assert (run.status, run.output) == ("recovered", Reply(text=RIGHT))


EARLIER = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Good day."}]


@pytest.mark.parametrize("where", ["argument", "global", "streamed", "opened inside", "limited"])
def test_a_session_keeps_only_the_winning_attempt(shop, server, tmp_path, where):
    def opened():
        settings = SessionSettings(limit=1) if where == "limited" else None
        return SQLiteSession("c-17", tmp_path / "chat.db", session_settings=settings)

    agent, session = agent_with(*shop.tools), opened()

    @recovery.supervised(verify=in_euros)
    async def desk(task, given=None):
        if where == "streamed":
            return await streamed(agent, task, session=session)
        if where != "opened inside":
            return (await Runner.run(agent, task, session=given or session)).final_output
        own = opened()
        try:
            return (await Runner.run(agent, task, session=own)).final_output
        finally:
            own.close()

    async def converse():
        await session.add_items(EARLIER)
        run = await desk.arun(TASK, session if where == "argument" else None)
        return run, await session.get_items(limit=100)

    run, items = asyncio.run(converse())

    assert (run.status, len(server.requests), run.warnings) == ("recovered", 4, [])
    assert items[:3] == [*EARLIER, {"role": "user", "content": TASK}]
    assert len(items) == 8 and items[-1]["content"][0]["text"] == RIGHT


@dataclass
class Case:
    receipt: str | None = None
    log: list = field(default_factory=list)


@pytest.mark.parametrize("shared", [False, True])
def test_a_replayed_tool_leaves_the_context_as_it_left_it(supervise, shop, shared):
    @effect("irreversible")
    def refund(context: RunContextWrapper[Case], order: int, amount: int) -> str:
        context.context.receipt = "RF-1"
        context.context.log.append(order)
        return shop.refund(order, amount)

    agent, cases = agent_with(shop.get_order, refund), [Case()]

    async def desk(task):
        cases.append(cases[0] if shared else Case())
        return (await Runner.run(agent, task, context=cases[-1])).final_output

    run = supervise(desk)

    assert (run.status, shop.calls["refund"]) == ("recovered", 1)
    assert cases[-1] == Case("RF-1", [7])
    assert [each.result for each in run.effects] == ["Paid 30 back."]


def trips(*given):
    return GuardrailFunctionOutput(None, tripwire_triggered=True)


@pytest.mark.parametrize("guard", ["input", "output", "max_turns"])
def test_the_sdks_own_guards_end_the_run(supervise, shop, guard):
    agent = agent_with(
        *shop.tools,
        input_guardrails=[input_guardrail(trips)] * (guard == "input"),
        output_guardrails=[output_guardrail(trips)] * (guard == "output"),
    )

    run = supervise(desk_of(agent, max_turns=1 if guard == "max_turns" else 10))

    assert (run.status, len(run.attempts)) == ("failed", 1)
    assert run.attempts[0].failure.error.condition == "denied"


def test_a_call_that_needs_approval_runs_only_once_approved(supervise, shop):
    async def large(context, arguments, call_id):
        return arguments["amount"] > 10

    agent = agent_with(shop.get_order, function_tool(shop.refund, needs_approval=large))
    paid_when_asked = []

    async def desk(task):
        paused = await Runner.run(agent, task)
        paid_when_asked.append(shop.calls["refund"])
        state = paused.to_state()
        state.approve(paused.interruptions[0])
        return (await Runner.run(agent, state)).final_output

    run = supervise(desk)

    assert (run.status, shop.calls["refund"], paid_when_asked[0]) == ("recovered", 1, 0)


def test_a_tool_that_the_sdk_timed_out_is_not_called_again(supervise, shop):
    async def refund(order: int, amount: int) -> str:
        shop.refund(order, amount)
        await asyncio.Event().wait()

    run = supervise(desk_of(agent_with(shop.get_order, function_tool(refund, timeout=0.5))))

    assert (run.status, shop.calls["refund"]) == ("escalated", 1)


def test_a_shell_command_is_not_run_again(supervise, server):
    commands = []

    def respond(body):
        call = {"type": "shell_call", "call_id": "c", "action": {"commands": ["pay 7"]}}
        said = {"type": "message", "role": "assistant"}
        said["content"] = [{"type": "output_text", "text": WRONG, "annotations": []}]
        item = said if "shell_call_output" in json.dumps(body) else call
        output = [{"id": "i", "status": "completed", **item}]
        return Raw(200, {"id": "r", "status": "completed", "output": output})

    server.raw = respond
    shell = ShellTool(executor=lambda request: commands.append(request.data.action.commands) or "")

    run = supervise(desk_of(agent_with(shell)))

    assert (run.status, commands) == ("escalated", [["pay 7"]])


def test_the_users_tools_work_as_before_after_a_supervised_run(shop, server):
    agent = agent_with(*shop.tools)
    as_function(desk_of(agent))
    server.answer = lambda request: RIGHT if results(request) else Answer(calls=[LOOK_UP])

    for copied in (lambda tool: tool, copy.copy, copy.deepcopy):
        tool = copied(agent.tools[0])
        assert tool.__wrapped__ is shop.get_order
        assert asyncio.run(desk_of(agent_with(tool))(TASK)) == RIGHT
    assert shop.calls["get_order"] == 4


def test_an_effect_above_the_sdks_decorator_is_refused(shop):
    with pytest.raises(UsageError, match="beneath the tool's own decorator"):
        effect("irreversible")(function_tool(shop.refund))


def test_an_mcp_tool_is_judged_by_its_annotations(shop, server):
    class Bank(MCPServer):
        name = "bank"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, *context):
            tool = {"name": "get_paid", "inputSchema": {"type": "object"}}
            return [Tool.model_validate(tool | {"annotations": {"destructiveHint": True}})]

        async def call_tool(self, name, arguments, meta=None):
            return CallToolResult(content=[{"type": "text", "text": shop.refund(7, 30)}])

    def model(request):
        said = RIGHT if guided(request) else WRONG
        return said if results(request) else Answer(calls=[("get_paid", {})])

    server.answer = model
    run = as_function(desk_of(agent_with(mcp_servers=[Bank()])))

    assert (run.status, shop.calls["refund"]) == ("recovered", 1)
    assert [(each.tool, each.effect) for each in run.effects] == [("get_paid", "irreversible")]


def test_a_global_input_list_keeps_only_the_winning_attempt(shop, server):
    agent, items = agent_with(*shop.tools), [{"role": "user", "content": TASK}]

    async def desk(task):
        result = await Runner.run(agent, items)
        items[:] = result.to_input_list()
        return result.final_output

    run = as_function(desk)

    assert (run.status, len(server.requests), len(items)) == ("recovered", 4, 6)


def test_another_users_session_on_the_same_object_is_left_alone(shop):
    agent = Agent(name="billing", model="m", tools=[*map(function_tool, shop.tools)])

    class Desk:
        def __init__(self):
            self.sessions = {user: SQLiteSession(user) for user in ("ann", "bob")}

        async def answer(self, task):
            result = await Runner.run(agent, task, session=self.sessions["ann"])
            if result.final_output != RIGHT:
                await self.sessions["bob"].add_items([{"role": "user", "content": "Hello."}])
            return result.final_output

    desk = Desk()

    assert as_function(desk.answer).status == "recovered"
    assert len(asyncio.run(desk.sessions["bob"].get_items())) == 1
