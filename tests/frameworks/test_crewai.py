"""What is particular to CrewAI."""

import json
import threading

import pytest
from crewai import LLM, Crew, Memory, Process, Task
from crewai.hooks.dispatch import HookAborted, InterceptionPoint, scoped_hooks
from crewai.tools import BaseTool, tool

import recovery
from recovery import effect
from tests.frameworks.shop import (
    LOOK_UP,
    REFUND,
    RIGHT,
    TASK,
    WRONG,
    as_function,
    crew_member,
    guided,
    in_euros,
    reply_of,
    results,
    speakers,
    tool_calls,
)
from tests.intercept.server import Answer, Refusal


def crew_of(agent, *others, task=None, **options):
    first = Task(description="{task}", expected_output="A sentence.", agent=agent, **(task or {}))
    return Crew(agents=[agent, *others], tasks=[first], **options)


def desk_of(crew):
    return lambda task: crew.kickoff({"task": task}).raw


@pytest.mark.parametrize("way", ["kickoff_async", "akickoff", "agent", "stream", "argument"])
def test_every_way_to_run_a_crew_recovers(shop, server, way):
    billing = crew_member("billing", shop.tools)
    crew = crew_of(billing, stream=way == "stream")

    async def awaited(task):
        return (await getattr(crew, way)({"task": task})).raw

    def streamed(task):
        list(stream := crew.kickoff({"task": task}))
        return stream.result.raw

    if way == "argument":
        run = recovery.supervised(verify=in_euros)(lambda crew: desk_of(crew)(TASK)).run(crew)
    else:
        desks = {"agent": lambda task: billing.kickoff(task).raw, "stream": streamed}
        run = as_function(desks.get(way, awaited))

    assert (run.status, run.output, len(server.requests)) == ("recovered", RIGHT, 4)
    assert shop.calls == {"get_order": 1, "refund": 1}
    assert speakers(run) == ["billing"] * 3


def test_tools_called_in_text_pass_the_ledger(supervise, shop, server, monkeypatch):
    def model(request):
        for sign, (name, arguments) in (("cost 30", LOOK_UP), ("Paid 30", REFUND)):
            if sign not in request.text:
                return f"Thought: Next.\nAction: {name}\nAction Input: {json.dumps(arguments)}"
        return f"Thought: Done.\nFinal Answer: {RIGHT if guided(request) else WRONG}"

    server.answer, llm = model, LLM("openai/gpt-4o-mini")
    monkeypatch.setattr(type(llm), "supports_function_calling", lambda llm: False)

    run = supervise(desk_of(crew_of(crew_member("billing", shop.tools, llm=llm))))

    assert (run.status, reply_of(run), shop.calls["refund"]) == ("recovered", RIGHT, 1)
    assert [call.tool for call in tool_calls(run)] == ["get_order", "refund"]


@pytest.mark.parametrize("process", ["sequential", "hierarchical"])
def test_delegated_work_is_repaired_inside(supervise, shop, server, process):
    def model(request):
        if "You are billing" in request.text:
            return shop.model(request)
        order = {"task": TASK, "context": "None.", "coworker": "billing"}
        return (
            results(request)[-1]
            if results(request)
            else Answer(calls=[("delegate_work_to_coworker", order)])
        )

    server.answer = model
    billing, front = crew_member("billing", shop.tools), crew_member("front", allow_delegation=True)
    if process == "sequential":
        crew = crew_of(front, billing)
    else:
        crew = crew_of(billing, process=Process.hierarchical, manager_agent=front)

    run = supervise(desk_of(crew))

    assert (run.status, reply_of(run), shop.calls["refund"]) == ("recovered", RIGHT, 1)
    if supervise is as_function:
        assert speakers(run) == ["front", "billing", "billing", "billing", "front"]


def test_a_tool_class_is_declared_on_its_method(supervise, shop):
    class Refund(BaseTool):
        name: str = "Refund"
        description: str = "Pay an order back."

        @effect("irreversible", key="order")
        def _run(self, order: int, amount: int) -> str:
            return shop.refund(order, amount)

        def run(self, **arguments):
            return super().run(**arguments)

    run = supervise(desk_of(crew_of(crew_member("billing", [shop.get_order, Refund()]))))

    assert (run.status, shop.calls["refund"]) == ("recovered", 1)
    assert [(each.tool, each.effect) for each in run.effects] == [("refund", "irreversible")]


def test_a_replayed_call_counts_towards_the_tools_limit(shop):
    refund = tool(max_usage_count=1)(shop.refund)

    run = as_function(desk_of(crew_of(crew_member("billing", [shop.get_order, refund]))))

    assert (run.status, shop.calls["refund"], refund.current_usage_count) == ("recovered", 1, 1)


def test_the_crews_cache_does_not_hide_a_call(supervise, shop):
    run = supervise(desk_of(crew_of(crew_member("billing", shop.tools), cache=True)))

    assert (run.status, shop.calls["refund"]) == ("recovered", 1)


def test_an_agent_has_its_own_retries_again_in_a_repair(shop, server):
    server.answer = lambda r: Refusal(404, "Gone.") if len(server.requests) == 1 else shop.model(r)

    run = as_function(desk_of(crew_of(crew_member("billing", shop.tools, max_retry_limit=1))))

    assert (run.status, len(run.attempts), shop.calls["refund"]) == ("recovered", 2, 1)


def test_a_crews_memory_keeps_only_the_winning_attempt(shop, server, tmp_path):
    def model(request):
        if request.tools:
            return shop.model(request)
        said = RIGHT if RIGHT in request.text else WRONG
        return json.dumps({"memories": [said], "suggested_scope": "/", "insert_new": True})

    def embed(texts):
        return [[float("Refund" in text), float("Hello" in text), 1.0] for text in texts]

    server.answer = model
    memory = Memory(llm="openai/gpt-4o-mini", embedder=embed, storage=str(tmp_path / "memory"))
    memory.remember("Hello.")

    run = as_function(desk_of(crew_of(crew_member("billing", shop.tools), memory=memory)))

    assert (run.status, run.output, shop.calls["refund"]) == ("recovered", RIGHT, 1)
    assert sorted(record.content for record in memory.list_records()) == ["Hello.", RIGHT]


def test_a_stop_in_a_task_on_its_own_thread_reaches_the_crew(supervise, shop):
    refund = effect("irreversible", check=lambda arguments: False)(shop.refund)
    crew = crew_of(crew_member("billing", [shop.get_order, refund]), task={"async_execution": True})
    runs = []

    def call():
        runs.append(supervise(desk_of(crew), policy={"budget": {"repairs": 1}}))

    (caller := threading.Thread(target=call, daemon=True)).start()
    caller.join(120)

    assert [run.attempts[0].failure.kind for run in runs] == ["rejected_call"]
    assert shop.calls["refund"] == 0


@pytest.mark.parametrize("owner", ["task", "agent"])
def test_a_guardrail_ends_the_run(supervise, server, owner):
    guard = {"guardrail": lambda output: (False, "Not allowed."), "guardrail_max_retries": 0}
    if owner == "task":
        desk = desk_of(crew_of(crew_member("billing"), task=guard))
    else:
        desk = crew_member("billing", **guard).kickoff

    run = supervise(lambda task: desk(task))

    assert (run.status, len(run.attempts), len(server.requests)) == ("failed", 1, 1)
    assert run.attempts[0].failure.error.condition == "denied"


def test_an_agents_time_limit_ends_the_run(server):
    ended = threading.Event()
    server.answer = lambda request: ended.wait(30) and RIGHT

    run = as_function(desk_of(crew_of(crew_member("billing", max_execution_time=1))))
    ended.set()

    assert (run.status, len(run.attempts)) == ("failed", 1)
    assert run.attempts[0].failure.error.condition == "denied"


def test_a_hook_that_aborts_ends_the_run(server):
    def forbid(context):
        raise HookAborted("Not today.")

    def desk(task):
        with scoped_hooks({InterceptionPoint.POST_STEP: [forbid]}):
            return desk_of(crew_of(crew_member("billing")))(task)

    run = as_function(desk)

    assert (run.status, len(run.attempts)) == ("failed", 1)
    assert run.attempts[0].failure.error.condition == "denied"
