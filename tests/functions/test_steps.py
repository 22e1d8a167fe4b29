"""How a function's calls become steps, and what a rewind does with each shape of code."""

import asyncio
import inspect
import itertools
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest

from recovery import Failure, Supervisor, UsageError, Verdict, effect, supervised
from recovery.intercept.agents import Agent, current_agent
from recovery.intercept.context import Setting
from tests.functions.shop import RIGHT, TASK, Shop, careful_model, model, states_amount
from tests.intercept.server import Answer, Refusal
from tests.supervisor.kit import chain


@pytest.fixture
def shop(server):
    server.answer = model
    return Shop(server)


def blames_bad(trace):
    """Names the first step that said `bad`."""
    for step in trace.steps:
        if step.output == "bad":
            return Failure(kind="bad", message="Say FIXED.", step=step.index)
    return None


def echo(request):
    """Gets `b` wrong until it is guided."""
    prompt = next(turn.text for turn in request.turns if turn.role == "user")
    return "bad" if prompt == "b" and "FIXED" not in request.text else f"<{prompt[:12]:.1}>"


GUIDE = {"detectors": [blames_bad], "policy": {"rules": [{"do": ["revise_prompt"]}]}}


def test_a_healthy_call_is_the_bare_call():
    result, threads = object(), []

    @supervised
    def agent(task: str, *, count: int = 1):
        """Does nothing."""
        threads.append(threading.current_thread())
        return result

    assert agent("x") is result
    assert threads == [threading.current_thread()]
    assert (agent.__doc__, [*inspect.signature(agent).parameters]) == (
        "Does nothing.",
        ["task", "count"],
    )
    assert inspect.iscoroutinefunction(supervised(asyncio.sleep))


def test_its_own_error_reaches_the_caller():
    error = KeyError("bug")

    @supervised
    def agent():
        raise error

    with pytest.raises(KeyError) as raised:
        agent()
    assert raised.value is error


def test_generators_and_graphs_are_refused():
    def words():
        yield "a"

    async def async_words():
        yield "a"

    for generator in (words, async_words):
        with pytest.raises(UsageError, match="cannot wrap the generator"):
            supervised(generator)
    with pytest.raises(UsageError, match=r"Supervisor\(graph\)"):
        supervised(chain(("work", lambda state: {})))
    with pytest.raises(UsageError, match="already supervised"):
        Supervisor(supervised(lambda: 1))
    assert "returned a generator" in supervised(lambda: words()).run().warnings[0]


def test_it_needs_neither_langgraph_nor_langchain():
    program = """
import sys
from recovery import supervised
assert supervised(lambda task: task, verify=lambda answer: True)("x") == "x"
assert not [name for name in sys.modules if name.startswith(("langgraph", "langchain", "litellm"))]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_guidance_stays_with_the_blamed_piece_of_work(shop, server):
    server.answer = echo

    def planner():
        return shop.ask("b")

    @supervised(**GUIDE)
    def team():
        first = shop.ask("a")
        plan = planner()
        return first, plan, shop.ask(f"c {plan}"), shop.ask("d")

    run = team.run()
    assert run.output == ("<a>", "<b>", "<c>", "<d>")
    steps = run.attempts[-1].trace.steps
    assert [step.lane for step in steps] == ["team", "planner", "team[1]", "team[2]"]
    again = [(request.text[0], "FIXED" in request.text) for request in server.requests[4:]]
    assert again == [("b", True), ("c", False)]


def test_only_the_blamed_one_of_parallel_tasks_is_asked_again(server):
    server.answer = echo

    @supervised(**GUIDE)
    async def team():
        async with openai.AsyncOpenAI() as client:

            async def ask(prompt):
                messages = [{"role": "user", "content": prompt}]
                reply = await client.chat.completions.create(model="m", messages=messages)
                return reply.choices[0].message.content

            return await asyncio.gather(*map(ask, "abc"))

    run = asyncio.run(team.arun())
    assert (run.output, len(server.requests), run.warnings) == (["<a>", "<b>", "<c>"], 4, [])


def test_only_the_blamed_one_of_parallel_threads_is_asked_again(shop, server):
    server.answer = echo

    @supervised(**GUIDE)
    def team():
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(shop.ask, "abcd"))

    run = team.run()
    assert (run.output, len(server.requests)) == (["<a>", "<b>", "<c>", "<d>"], 5)


def test_a_prompt_that_changes_goes_live_and_repeats_no_effect(shop):
    ticks = itertools.count()
    agent = supervised(lambda: shop.agent(f"{TASK} It is {next(ticks)}."), verify=states_amount)
    run = agent.run()
    assert (run.status, run.output, shop.refunds) == ("recovered", RIGHT, [("A17", 40)])
    assert "asked its model something else" in run.warnings[0]
    for each in (run, agent.supervisor.get_run(run.id)):
        steps = each.attempts[-1].trace.steps
        assert [(step.status, step.kept) for step in steps] == [("ok", False)] * 3


def test_a_result_that_leaves_out_a_kept_act_waits_for_a_person(shop):
    calls = itertools.count()
    agent = supervised(lambda: RIGHT if next(calls) else shop.agent(TASK), verify=states_amount)
    run = agent.run()
    assert (run.status, run.escalation.kind) == ("escalated", "unreported_effect")
    assert agent.supervisor.get_run(run.id).attempts[-1].trace.steps == []


def test_a_call_that_the_code_makes_is_a_step_of_its_own(shop, server):
    server.answer = echo

    @supervised(**GUIDE)
    def agent():
        return shop.tools["get_order"]("A17"), shop.tools["refund"]("A17", 40), shop.ask("b")

    run = agent.run()
    assert (run.output[0]["read_at"], shop.lookups, len(shop.refunds)) == (0, ["A17"], 1)
    assert [step.node for step in run.attempts[-1].trace.steps] == ["get_order", "refund", "agent"]


def test_a_kept_act_with_other_arguments_waits_for_a_person(shop, server):
    server.answer, amounts = echo, itertools.count(40)
    agent = supervised(lambda: (shop.tools["refund"]("A17", next(amounts)), shop.ask("b")), **GUIDE)
    assert (agent.run().escalation.kind, len(shop.refunds)) == ("changed_effect", 1)


def test_errors_that_the_function_caught_come_again(shop, server):
    server.answer = lambda r: Refusal(400, "too spicy") if r.text == "a" else echo(r)
    tries = []

    @effect("none")
    def find(name):
        tries.append(name)
        raise LookupError(name)

    @supervised(**GUIDE)
    def agent():
        caught = []
        for call in (lambda: shop.ask("a"), lambda: find("x")):
            try:
                call()
            except (openai.BadRequestError, LookupError) as error:
                caught.append(type(error).__name__)
        return caught, shop.ask("b")

    assert agent() == (["BadRequestError", "LookupError"], "<b>")
    assert (tries, len(server.requests)) == (["x"], 3)


def test_a_reply_that_cannot_be_parsed_is_blamed(shop, server):
    server.answer = lambda r: "{}" if r.text != "b" or len(server.requests) > 2 else "{oops"
    run = supervised(lambda: (shop.ask("a"), json.loads(shop.ask("b")))).run()
    assert (run.status, run.attempts[0].failure.step, len(server.requests)) == ("recovered", 1, 3)


def test_a_second_request_of_a_reply_is_no_effect_until_it_runs(shop, server):
    both = Answer(
        calls=[("get_order", {"order": "A17"}), ("refund", {"order": "A17", "amount": 40})]
    )
    server.answer = lambda request: RIGHT if request.last.role == "tool" else both
    faults = [ConnectionError("reset")]

    @effect("none")
    def get_order(order):
        if faults:
            raise faults.pop()

    shop.tools["get_order"] = get_order
    run = supervised(shop.agent, sleep=lambda seconds: None).run(TASK)
    assert (run.status, len(shop.refunds), len(server.requests)) == ("recovered", 1, 2)


def test_the_functions_own_act_is_not_repeated(shop, server, tmp_path):
    server.answer, file = echo, tmp_path / "acts"

    @supervised(**GUIDE)
    def agent():
        subprocess.run(f"echo acted >> {file}", shell=True, check=True)
        return shop.ask("b")

    run = agent.run()
    assert (run.status, file.read_text()) == ("escalated", "acted\n")
    assert run.escalation.policy_line == "nodes: {agent: {effect: none}}"


@pytest.mark.parametrize("is_agent", [True, False])
def test_a_step_inside_a_tool(shop, server, is_agent):
    def boss(request):
        if not request.tools:
            return echo(request)
        if request.last.role == "user":
            return Answer(calls=[("refund", {"order": "A17", "amount": 40})])
        return request.last.text

    def refund(order, amount):
        with Setting(current_agent, Agent("clerk") if is_agent else None):
            return shop.ask("a") + shop.ask("b")

    from langchain_core.tools import StructuredTool

    tool = StructuredTool.from_function(refund, description="Refund.")
    server.answer, shop.tools["refund"] = boss, lambda **arguments: tool.invoke(arguments)
    run = supervised(shop.agent, **GUIDE).run(TASK)
    assert [step.parent for step in run.attempts[0].trace.steps] == [None, 0, 0, None]
    if is_agent:
        assert (run.output, len(server.requests)) == ('"<a><b>"', 6)
    else:
        assert (run.status, run.escalation.tool) == ("escalated", "refund")


def test_a_node_check_sees_the_reply_before_the_function_does(shop, server):
    server.answer, seen = echo, []

    def planner():
        seen.append(shop.ask("b"))

    checks = {"planner": lambda reply: Verdict(reply != "bad", "Say FIXED.")}
    assert supervised(lambda: planner(), node_checks=checks).run().status == "recovered"
    assert seen == ["<b>"]


def test_votes_retries_and_look_ups_are_no_loop(shop, server):
    server.answer = lambda request: Refusal(503, "down") if request.text == "a" else "yes"
    rate = effect("none", name="get_rate")(lambda: 1)

    @supervised
    def agent():
        for _ in range(7):
            with suppress(openai.InternalServerError):
                shop.ask("a")
        return [shop.ask("vote") for _ in range(12)], [rate() for _ in range(12)]

    assert agent.run().status == "succeeded"


def test_a_hung_call_times_out(shop, server):
    over, calls = threading.Event(), itertools.count()
    wait = effect("none", name="get_slowly")(lambda: next(calls) or over.wait())
    policy = {"extends": "default", "detect": {"step_timeout": 0.5}}
    run = supervised(lambda: wait(), policy=policy, sleep=lambda seconds: None).run()
    over.set()
    assert (run.status, run.attempts[0].failure.kind) == ("recovered", "timeout")


def test_work_that_outlasts_the_function_goes_on(shop, server):
    server.answer = lambda request: "Streamed."

    @supervised
    def agent():
        messages = [{"role": "user", "content": "a"}]
        return shop.client.chat.completions.create(model="m", messages=messages, stream=True)

    assert "".join(chunk.choices[0].delta.content or "" for chunk in agent()) == "Streamed."


def test_a_task_of_a_failed_attempt_is_not_given_its_reply(server):
    """Its bare tool would act out of anyone's sight."""
    shop, release = Shop(server, declared=False), threading.Event()
    refund = Answer(calls=[("refund", {"order": "A17", "amount": 40})])
    server.answer = lambda request: release.wait() and refund
    pool, tasks = ThreadPoolExecutor(1), []

    @supervised(policy={"budget": {"repairs": 0}})
    def agent():
        tasks.append(pool.submit(shop.agent, TASK))
        while not server.requests:
            release.wait(0.01)
        raise ValueError("gave up")

    assert agent.run().status == "failed"
    release.set()
    assert tasks[0].exception() is not None
    assert shop.refunds == []


def test_a_cancelled_run_resumes(shop, server):
    server.answer = careful_model

    async def cancel_after_refund():
        task = asyncio.create_task(agent.supervisor.arun(TASK, run_id="r"))
        loop = asyncio.get_running_loop()

        def answer(request):
            if len(server.requests) == 3:
                loop.call_soon_threadsafe(task.cancel)
            return careful_model(request)

        server.answer = answer
        with pytest.raises(asyncio.CancelledError):
            await task
        return await agent.supervisor.aresume("r")

    agent = supervised(shop.async_agent)
    run = asyncio.run(cancel_after_refund())
    assert (run.output, shop.lookups, len(shop.refunds)) == (RIGHT, ["A17"], 1)


@pytest.mark.parametrize("outer", ["graph", "function"])
@pytest.mark.parametrize("declared", [True, False])
def test_an_outer_run_does_not_repeat_an_inner_ones_act(server, outer, declared):
    server.answer, shop = careful_model, Shop(server, declared=declared)
    inner, verdicts = supervised(shop.agent), iter([False, True])
    options = {"verify": lambda output: next(verdicts), "policy": {"rules": [{"do": ["restart"]}]}}
    if outer == "graph":
        graph = chain(("work", lambda state: {"log": [inner(TASK)]}))
        run = Supervisor(graph, **options).run({"log": []})
    else:
        run = supervised(lambda: inner(TASK), **options).run()
    asks = outer == "function" and not declared
    assert (run.status, len(shop.refunds)) == ("escalated" if asks else "recovered", 1)


def test_an_equal_call_belongs_to_the_conversation_that_makes_it(server):
    def clerk(request):
        has_result = any(turn.role == "tool" for turn in request.turns)
        return "done" if has_result else Answer(calls=[("get_order", {"order": "any"})])

    server.answer, shop = clerk, Shop(server)
    first_has_reply, second_is_done = threading.Event(), threading.Event()
    answer_calls = shop.answer_calls

    def dawdling(message, messages):
        if messages[0]["content"] == "first":
            first_has_reply.set()
            assert second_is_done.wait(30)
        return answer_calls(message, messages)

    shop.answer_calls = dawdling

    @supervised
    def team():
        with ThreadPoolExecutor(1) as pool:
            first = pool.submit(shop.agent, "first")
            assert first_has_reply.wait(30)
            shop.agent("second")
            second_is_done.set()
            return first.result()

    steps = team.run().attempts[0].trace.steps
    assert [[call.result["read_at"] for call in step.tool_calls] for step in steps] == [
        [1], [0], [], []
    ]  # fmt: skip


@pytest.mark.parametrize("declared", [True, False])
def test_parallel_conversations_act_once_each(server, declared):
    def clerk(request):
        order, results = request.turns[0].text[:2], sum(t.role == "tool" for t in request.turns)
        if results < 2:
            calls = [("get_order", {"order": "any"}), ("refund", {"order": order, "amount": 40})]
            return Answer(calls=[calls[results]])
        return "bad" if order == "B2" and "FIXED" not in request.text else order

    server.answer, shop = clerk, Shop(server, declared=declared)
    shop.tools["get_order"] = effect("none", name="get_order")(lambda order: 40)
    orders = ["A1", "B2", "C3"]

    @supervised(**GUIDE)
    def team():
        with ThreadPoolExecutor(3) as pool:
            return list(pool.map(shop.agent, orders))

    run = team.run()
    assert sorted(shop.refunds) == [(order, 40) for order in orders]
    if declared:
        assert (run.output, len(server.requests), run.warnings) == (orders, 10, [])
    else:
        assert run.status == "escalated"
