"""Waiting out a transient fault or a rate limit is no repair."""

import threading
from collections import Counter

import pytest
from langchain.agents import create_agent
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy, Send, interrupt

from recovery import Supervisor, effect
from recovery.policy import load_policy
from recovery.policy.explain import explain
from tests.supervisor.kit import HINT, State, blaming, calls, chain, nothing_bad, scripted, thread


class RateLimitError(Exception):
    status_code = 429


class Clock:
    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


def fails(nodes, name, *on, then=None):
    """A node that is turned away on these of its executions."""

    def body(state):
        if nodes.ran[name] in on:
            raise RateLimitError("slow down")
        return then(state) if then else {"log": [name]}

    return nodes(name, body)


def fan_out(work, width):
    builder = StateGraph(State).add_node("work", work)
    builder.add_conditional_edges(START, lambda _: [Send("work", n) for n in range(width)])
    return builder.compile()


def actions(run):
    return [attempt.repair.action for attempt in run.attempts[1:]]


@pytest.mark.parametrize("config", [{}, {"max_concurrency": 4}], ids=["pool", "four"])
def test_fan_out_with_a_rate_limit_on_each_branch(supervise, nodes, config):
    paid = []

    @effect("irreversible")
    def pay(number):
        paid.append(number)

    def work(number):
        nodes.count(number)
        pay(number)
        if nodes.ran[number] == 1:
            raise RateLimitError("slow down")
        return {"log": [number]}

    run = supervise(fan_out(work, 50), policy={"budget": {"repairs": 1}}).run({}, config)
    assert (run.status, sorted(run.output["log"])) == ("recovered", [*range(50)])
    assert len(run.attempts) <= 3
    assert set(nodes.ran.values()) == {2}
    assert sorted(paid) == [*range(50)]


def test_fan_out_of_tasks(nodes):
    @task
    def work(number):
        nodes.count(number)
        if nodes.ran[number] == 1:
            raise RateLimitError("slow down")
        return number

    @entrypoint()
    def gather(width):
        return [future.result() for future in [work(number) for number in range(width)]]

    run = Supervisor(gather, sleep=Clock().sleep).run(50, {"max_concurrency": 4})
    assert (run.status, run.output) == ("recovered", [*range(50)])
    assert len(run.attempts) <= 3
    assert set(nodes.ran.values()) == {2}


def test_dead_provider_fails_a_fan_out_within_one_ladder(supervise, nodes):
    def work(number):
        nodes.count(number)
        raise (RateLimitError if nodes.ran[number] % 2 else ConnectionError)("no")

    run = supervise(fan_out(work, 30)).run({})
    assert (run.status, actions(run)) == ("failed", ["retry"] * 4)
    assert max(nodes.ran.values()) == 5


def test_limit_that_lets_a_few_branches_through_at_a_time(supervise):
    allowed, lock = [4], threading.Lock()

    def work(number):
        with lock:
            if not allowed[0]:
                raise RateLimitError("slow down")
            allowed[0] -= 1
        return {"log": [number]}

    def refill(seconds):
        allowed[0] = 4

    run = supervise(fan_out(work, 32), sleep=refill).run({})
    assert (run.status, sorted(run.output["log"])) == ("recovered", [*range(32)])


def test_agent_whose_every_other_reply_drops_once(supervise):
    asked, looked_up = Counter(), []

    @tool
    def look_up(page: int) -> str:
        """Read a page."""
        looked_up.append(page)
        return f"page {page}"

    def script(text, messages):
        page = len(messages) // 2
        asked[page] += 1
        if page % 2 and asked[page] == 1:
            raise ConnectionError("the stream dropped")
        return calls("look_up", messages, page=page) if page < 12 else "done"

    run = supervise(create_agent(scripted(script), [look_up])).run({"messages": ["read"]})
    assert (run.status, actions(run)) == ("recovered", ["retry"] * 6)
    assert looked_up == [*range(12)]


def test_node_that_makes_many_calls_goes_on_from_the_one_that_failed(supervise, nodes):
    asked = Counter()

    def script(text):
        asked[text] += 1
        if int(text) % 2 and asked[text] == 1:
            raise RateLimitError("slow down")
        return text

    model = scripted(script)
    loop = nodes("loop", lambda state: {"log": [model.invoke(str(n)).text for n in range(12)]})
    run = supervise(chain(loop)).run({})
    assert (run.status, run.output["log"]) == ("recovered", [str(n) for n in range(12)])
    assert asked.total() == 18


def test_healthy_work_after_a_wait_is_free(supervise, nodes):
    clock, model = Clock(), scripted(lambda prompt: "good")

    def slow(state):
        clock.sleep(3600)
        return {"log": [model.invoke("work").text]}

    graph = chain(fails(nodes, "a", 1), nodes("b", slow), nodes("c", slow), fails(nodes, "d", 1))
    policy = {"budget": {"repairs": 1, "tokens": 10, "seconds": 1.5}}
    run = supervise(graph, policy=policy, clock=clock, sleep=clock.sleep).run({})
    assert (run.status, actions(run)) == ("recovered", ["retry", "retry"])


def test_waiting_in_vain_is_bounded_by_the_budgets_seconds(supervise, nodes):
    clock = Clock()
    rules = [{"do": [{"retry": {"times": 1000, "wait": 10, "max_wait": 10}}]}]
    policy = {"budget": {"seconds": 35}, "rules": rules}
    graph = chain(fails(nodes, "a", *range(1000)))
    run = supervise(graph, policy=policy, clock=clock, sleep=clock.sleep).run({})
    assert (run.status, nodes.ran["a"], clock.now) == ("failed", 4, 30)
    assert "budget.seconds is 35" in run.reason


def test_waits_leave_the_repair_and_follow_it(supervise, nodes):
    model = scripted(lambda prompt: "good" if HINT in prompt else "bad")
    write = fails(nodes, "a", 1, 2, 3, 5, 6, 7, then=lambda _: {"log": [model.invoke("a").text]})
    options = blaming("a", budget={"repairs": 1})
    options["policy"]["rules"][0]["when"] = {"kind": "verifier"}
    run = supervise(chain(write), verify=nothing_bad, **options).run({})
    assert run.status == "recovered"
    assert actions(run) == [*["retry"] * 3, "revise_prompt", *["retry"] * 3]
    del options["policy"]["attribution"]
    assert [each.withheld for each in explain(load_policy(options["policy"]), run)] == [None] * 7


def test_wait_does_not_free_the_rest_of_a_repair(supervise, nodes):
    model = scripted(lambda prompt: "good" if HINT in prompt else "bad")

    def varies(state):
        return {"log": [model.invoke(str(state["log"])).text.replace("bad", "b")]}

    def long_when_guided(state):
        for n in range(5 if "good" in str(state["log"]) else 0):
            model.invoke(f"part {n}")

    graph = chain(nodes.asking("a", model), fails(nodes, "b", 2, then=varies), long_when_guided)
    options = blaming("a", budget={"tokens": 50})
    options["policy"]["rules"][0]["when"] = {"kind": "verifier"}
    run = supervise(graph, verify=nothing_bad, **options).run({})
    assert (run.status, actions(run)) == ("failed", ["revise_prompt", "retry"])
    assert "budget.tokens is 50" in run.reason


def test_budget_of_no_repairs_runs_nothing_again(supervise, nodes):
    run = supervise(chain(fails(nodes, "a", 1)), policy={"budget": {"repairs": 0}}).run({})
    assert (run.status, nodes.ran["a"]) == ("failed", 1)


def test_balance_outlasts_a_pause(supervise, nodes):
    def ask(state):
        return {"log": [interrupt("go?")]}

    def write(state):
        return {"log": [scripted(lambda prompt: "bad").invoke("write").text]}

    graph = chain(fails(nodes, "a", 1, 2), ask, write, checkpointer=InMemorySaver())
    options = blaming("write", do=[{"revise_prompt": 9}], budget={"repairs": 2})
    options["policy"]["rules"][0]["when"] = {"kind": "verifier"}
    paused = Supervisor(graph, verify=nothing_bad, sleep=Clock().sleep, **options).run({}, thread())
    run = supervise(graph, verify=nothing_bad, **options).resume(paused, thread(), answer="yes")
    assert actions(run) == ["retry", "retry", "revise_prompt", "revise_prompt"]
    assert "budget.repairs is 2" in run.reason


def test_retry_policy_sees_the_error_first(supervise, nodes):
    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=RateLimitError)
    builder = StateGraph(State).add_node(fails(nodes, "a", 1, 2), retry_policy=policy)
    run = supervise(builder.add_edge(START, "a").compile()).run({})
    assert (run.status, nodes.ran["a"]) == ("succeeded", 3)


def test_going_on_after_an_outage_is_free_and_renews_the_ladder(supervise, nodes):
    model = scripted(lambda prompt: "good")
    graph = chain(fails(nodes, "a", *range(1, 9)), *(nodes.asking(name, model) for name in "bc"))
    driver = supervise(graph, policy={"budget": {"repairs": 1, "tokens": 10}})
    failed = driver.run({})
    assert (failed.status, nodes.ran["a"]) == ("failed", 5)
    assert (driver.resume(failed).status, nodes.ran["a"]) == ("recovered", 9)
