"""One agent, as a graph and as a function, sync and async, held to the same promises."""

import asyncio
import json
from typing import TypedDict

import pytest
from langgraph.graph import END, START, StateGraph
from openai.types.chat import ChatCompletionMessage

from recovery import Decision, Supervisor, UsageError, effect, supervised
from tests.functions.shop import (
    RIGHT,
    TASK,
    TOOLS,
    WRONG,
    Shop,
    careful_model,
    model,
    states_amount,
)
from tests.intercept.server import Answer, Refusal

REFUND = [("A17", 40)]


class State(TypedDict):
    messages: list


def graph_of(shop):
    def agent(state):
        messages = state["messages"]
        reply = shop.client.chat.completions.create(model="m", messages=messages, tools=TOOLS)
        return {"messages": [*messages, reply.choices[0].message.model_dump(exclude_none=True)]}

    def tools(state):
        *messages, last = state["messages"]
        shop.answer_calls(ChatCompletionMessage(**last), messages)
        return {"messages": messages}

    builder = StateGraph(State).add_node(agent).add_node(tools)
    builder.add_edge(START, "agent").add_edge("tools", "agent")
    builder.add_conditional_edges(
        "agent", lambda state: "tools" if state["messages"][-1].get("tool_calls") else END
    )
    return builder.compile()


class Subject:
    """The shop's agent under a supervisor."""

    def __init__(self, engine, way, shop):
        self.shop, self.slept = shop, []
        self._is_graph, self._is_async = engine == "graph", way == "async"

    def supervise(self, check=None, **options):
        def verify(output):
            return check(self._text(output))

        options = {"verify": check and verify, "sleep": self.slept.append, **options}
        if self._is_graph:
            self.supervisor = Supervisor(graph_of(self.shop), name="shop", **options)
        else:
            function = self.shop.async_agent if self._is_async else self.shop.agent
            self.supervisor = supervised(function, name="shop", **options).supervisor
        return self

    def call(self, method, *args, **options):
        if self._is_async:
            return asyncio.run(getattr(self.supervisor, f"a{method}")(*args, **options))
        return getattr(self.supervisor, method)(*args, **options)

    def run(self, **options):
        given = {"messages": [{"role": "user", "content": TASK}]} if self._is_graph else TASK
        return self.call("run", given, **options)

    def answer(self, run):
        return self._text(run.output)

    def _text(self, output):
        return output["messages"][-1]["content"] if self._is_graph else output


@pytest.fixture(params=["graph-sync", "graph-async", "function-sync", "function-async"])
def subject(request, server):
    server.answer = model
    made = Subject(*request.param.split("-"), Shop(server))
    yield made
    made.supervisor.close()


def policy(**sections):
    return {"extends": "default", **sections}


def test_a_healthy_run_makes_the_bare_requests(subject, server):
    server.answer = careful_model
    Shop(server).agent(TASK)
    bare, server.requests = [request.text for request in server.requests], []
    run = subject.supervise(states_amount).run(labels={"customer": "c-17"})
    assert (run.status, subject.answer(run), run.warnings) == ("succeeded", RIGHT, [])
    assert [request.text for request in server.requests] == bare
    assert [(each.tool, each.state) for each in run.effects] == [("refund", "done")]
    assert subject.supervisor.get_run(run.id).labels == {"customer": "c-17"}


def test_a_wrong_last_reply_costs_one_request_and_no_tool_call(subject, server):
    run = subject.supervise(states_amount).run()
    assert (run.status, subject.answer(run), len(server.requests)) == ("recovered", RIGHT, 4)
    assert (subject.shop.lookups, subject.shop.refunds) == (["A17"], REFUND)
    stored = subject.supervisor.get_run(run.id)
    assert stored.model_dump()["attempts"][-1]["trace"]["output"] == run.attempts[-1].trace.output
    assert "must state" not in json.dumps(run.attempts[-1].trace.steps[-1].model_calls[0].prompt)


def test_a_restart_answers_the_refund_from_the_ledger(subject):
    run = subject.supervise(states_amount, policy=policy(rules=[{"do": ["restart"]}])).run()
    assert len(run.attempts) > 1
    assert subject.shop.refunds == REFUND


def test_another_refund_in_its_place_waits_for_a_person(subject, server):
    def changes_its_mind(request):
        answer = model(request)
        if len(server.requests) > 3 and "refund" in str(getattr(answer, "calls", "")):
            return Answer(calls=[("refund", {"order": "A17", "amount": 45})])
        return RIGHT if len(server.requests) > 3 and answer == WRONG else answer

    server.answer = changes_its_mind
    run = subject.supervise(states_amount, policy=policy(rules=[{"do": ["restart"]}])).run()
    assert (run.status, run.escalation.kind) == ("escalated", "changed_effect")
    asked = len(server.requests)
    run = subject.call("resume", run.id, decision=Decision("happened", by="ops"))
    assert (run.status, subject.shop.refunds) == ("recovered", REFUND)
    assert len(server.requests) == asked + 1


def test_a_rate_limit_is_waited_out_where_it_happened(subject, server):
    def limited(request):
        return Refusal(429, "slow down") if len(server.requests) == 3 else careful_model(request)

    server.answer = limited
    run = subject.supervise(states_amount, policy=policy(budget={"repairs": 1})).run()
    assert (run.status, len(server.requests), len(subject.slept)) == ("recovered", 4, 1)
    assert (subject.shop.lookups, subject.shop.refunds) == (["A17"], REFUND)


def test_a_tool_that_is_briefly_down_is_retried_without_its_model(subject, server):
    faults, look_up = [ConnectionError("reset")], subject.shop.tools["get_order"].__wrapped__

    @effect("none")
    def get_order(order):
        if faults:
            raise faults.pop()
        return look_up(order)

    server.answer, subject.shop.tools["get_order"] = careful_model, get_order
    run = subject.supervise(states_amount).run()
    assert (run.status, len(server.requests), subject.shop.refunds) == ("recovered", 3, REFUND)


def test_a_refund_that_timed_out_is_not_sent_again(subject, server):
    @effect("irreversible")
    def refund(order, amount):
        subject.shop.refunds.append((order, amount))
        raise TimeoutError("no answer")

    server.answer, subject.shop.tools["refund"] = careful_model, refund
    run = subject.supervise().run()
    assert (run.status, run.escalation.kind) == ("escalated", "unknown_outcome")
    run = subject.call("resume", run.id, decision=Decision("happened", result={"refunded": 40}))
    assert (run.status, subject.answer(run)) == ("recovered", RIGHT)
    assert subject.shop.refunds == REFUND


def test_a_run_goes_on_once_its_credentials_are_mended(subject, server):
    server.answer = lambda r: Refusal(401, "bad key") if len(server.requests) == 3 else model(r)
    run = subject.supervise().run()
    assert (run.status, len(run.attempts)) == ("failed", 1)
    run = subject.call("resume", run.id)
    assert (run.status, len(server.requests), subject.shop.refunds) == ("recovered", 4, REFUND)


def test_a_failed_run_is_bounded_and_undoes_what_it_can(subject, server):
    refunds = subject.shop.refunds
    refund = subject.shop.tools["refund"].__wrapped__
    subject.shop.tools["refund"] = effect("reversible", undo=lambda *_: refunds.pop())(refund)
    run = subject.supervise(lambda text: False, policy=policy(budget={"repairs": 2})).run()
    assert (run.status, run.repairs, refunds) == ("failed", 2, [])


def test_a_guard_ends_the_run(subject):
    @effect("irreversible", did_not_happen=[PermissionError])
    def refund(order, amount):
        raise PermissionError("refunds are closed")

    subject.shop.tools["refund"] = refund
    run = subject.supervise().run()
    assert (run.status, len(run.attempts)) == ("failed", 1)


def test_a_rejected_call_never_runs(subject, server):
    def greedy(request):
        answer = careful_model(request)
        if "refund" in str(getattr(answer, "calls", "")) and "at most 40" not in request.text:
            return Answer(calls=[("refund", {"order": "A17", "amount": 400})])
        return answer

    def within_limit(arguments):
        assert arguments["amount"] <= 40, "Refund at most 40."

    refund = subject.shop.tools["refund"].__wrapped__
    subject.shop.tools["refund"] = effect("irreversible", check=within_limit)(refund)
    server.answer = greedy
    run = subject.supervise().run()
    assert (run.status, subject.shop.refunds, len(server.requests)) == ("recovered", REFUND, 4)


def test_arguments_that_were_cut_off_reach_no_tool(subject, server):
    def cut(request):
        if len(server.requests) == 2:
            return Answer(calls=[("refund", {"order": "A17", "amount": 4})], reason="length")
        return careful_model(request)

    server.answer = cut
    run = subject.supervise().run()
    assert (run.status, subject.shop.refunds) == ("recovered", REFUND)


def test_a_loop_is_guided_out(subject, server):
    def stuck(request):
        guided = request.last.role == "user" and len(request.turns) > 1
        return RIGHT if guided else Answer(calls=[("get_order", {"order": "A17"})])

    server.answer = stuck
    subject.shop.tools["get_order"] = effect("none", name="get_order")(
        lambda order: "no such order"
    )
    run = subject.supervise().run()
    assert (run.status, run.attempts[0].failure.kind) == ("recovered", "loop")


def test_each_repair_can_wait_for_approval(subject, server):
    run = subject.supervise(states_amount, policy=policy(mode="approve")).run()
    assert (run.status, run.escalation.kind) == ("escalated", "approval")
    with pytest.raises(UsageError, match="checks and effect declarations"):
        subject.supervise(policy=policy(mode="approve")).call("resume", run.id, decision="approve")
    subject.supervise(states_amount, policy=policy(mode="approve"))
    run = subject.call("resume", run.id, decision="approve")
    assert (run.status, len(server.requests)) == ("recovered", 4)
    assert (subject.shop.lookups, subject.shop.refunds) == (["A17"], REFUND)


def test_observing_changes_nothing(subject, server):
    run = subject.supervise(states_amount, policy=policy(mode="observe")).run()
    assert (run.status, subject.answer(run), len(server.requests)) == ("failed", WRONG, 3)
    assert run.attempts[0].diagnosis.suspects


@pytest.mark.sqlite
def test_a_database_that_cannot_be_opened_costs_only_the_repair(subject, server, tmp_path):
    server.answer = lambda request: RIGHT
    (tmp_path / "broken.db").write_text("This is no database.")
    run = subject.supervise(db=tmp_path / "broken.db").run()
    assert (run.status, subject.answer(run)) == ("succeeded", RIGHT)
    assert "cannot be repaired" in run.warnings[0]
