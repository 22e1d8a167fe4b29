"""Blame in real runs of tool-calling agents and of teams of them. The models are scripted."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from langgraph_supervisor import create_supervisor

from tests.evidence.kit import call, chain, echo, model, tool_user

ASK = {"messages": [("user", "What does order A-100 cost? Tell Ann.")]}


@tool
def price(order: str) -> str:
    """Look up an order's price."""
    if order == "A-999":
        raise LookupError(f"no order {order}")
    return {"A-100": "total 480", "A-200": "total 735", "all": "row " * 50_000}.get(
        order, "Error: not found"
    )


@tool
def send_email(to: str) -> str:
    """Send an email."""
    return "queued"


def pricer(order, answer=echo, **options):
    return create_agent(tool_user(lambda: call("price", order=order), answer), [price], **options)


def test_the_model_that_asked_for_the_first_repeat_is_blamed(diagnose):
    found = diagnose(create_agent(model(lambda seen: call("price", order="A-100")), [price]), ASK)
    assert (found.failure.kind, found.order[0], found.step.visit) == ("loop", "model", 1)
    assert (found.top.tool, found.top.confidence >= 0.8) == ("price", True)


def test_equal_calls_asked_for_at_once_are_healthy(diagnose):
    def request():
        return AIMessage(
            "", tool_calls=[call("price", order="A-100").tool_calls[0] for _ in "1234567"]
        )

    assert diagnose(create_agent(tool_user(request, echo), [price]), ASK).failure is None


@pytest.mark.parametrize("first_order", ["worker", "worker, please start"])
def test_a_hub_that_sends_finished_work_back_is_blamed(diagnose, first_order):
    def lead(state):
        choose = model(lambda seen: first_order if len(seen) == 1 else "worker")
        return Command(goto=choose.invoke(state["messages"]).text.split(",")[0])

    def worker(state):
        return {"messages": [pricer("A-100").invoke(ASK)["messages"][-1]]}

    graph = StateGraph(MessagesState).add_node(lead).add_node(worker)
    found = diagnose(graph.add_edge(START, "lead").add_edge("worker", "lead").compile(), ASK)
    assert (found.order[0], found.step.visit, found.top.category) == ("lead", 1, "coordination")
    assert found.top.tool is None


def test_a_prebuilt_supervisor_that_sends_finished_work_back_is_blamed(diagnose):
    clerk = create_agent(model("It costs 480."), [], name="clerk")
    team = create_supervisor([clerk], model=model(lambda seen: call("transfer_to_clerk")))
    found = diagnose(team.compile(), ASK, config={"recursion_limit": 40})
    assert found.failure.kind == "loop"
    assert (found.top.agent, found.top.category) == ("supervisor", "coordination")
    assert found.step.model_calls and found.step.visit == 1


def test_a_tool_that_raises_blames_the_step_that_asked(diagnose):
    found = diagnose(pricer("A-999"), ASK)
    assert (found.order[0], found.top.kind, found.top.tool) == ("model", "bad_arguments", "price")
    assert found.top.confidence >= 0.8


@pytest.mark.parametrize(("order", "says"), [("A-200", "expected 480, got 735"), ("B-1", "")])
def test_a_wrong_result_blames_the_question_that_was_put_to_the_tool(diagnose, order, says):
    found = diagnose(pricer(order), ASK, says)
    assert (found.order[0], found.step.visit, found.top.tool) == ("model", 0, "price")


@pytest.mark.parametrize("says", ["expected 480, got 840", "the answer should be 480", ""])
def test_a_misread_result_blames_the_reader_and_leaves_the_tool_alone(diagnose, says):
    found = diagnose(pricer("A-100", lambda result: "It costs 840."), ASK, says)
    assert (found.step.visit, found.top.kind, found.top.tool) == (1, "misread_result", None)


def test_an_agent_that_copied_a_bad_value_ranks_below_its_source(diagnose):
    def intake(state):
        return {"messages": [model("The order is A-999.").invoke(state["messages"])]}

    found = diagnose(chain(MessagesState, intake=intake, clerk=pricer("A-999")), ASK)
    assert found.order[:2] == ["intake", "clerk/model"]


def test_malformed_json_is_detected_with_no_verifier(diagnose):
    broken = {"name": "price", "args": '{"order": ', "id": "c", "error": "Expecting value"}
    agent = create_agent(model(lambda seen: AIMessage("", invalid_tool_calls=[broken])), [price])
    found = diagnose(agent, ASK)
    assert (found.order[0], found.top.kind, found.top.tool) == ("model", "malformed_call", "price")
    assert "Expecting value" in found.top.reason


def test_a_claim_of_work_that_no_tool_did(diagnose):
    llm = tool_user(
        lambda: call("price", order="A-100"), lambda result: "I have sent Ann the price."
    )
    found = diagnose(create_agent(llm, [price, send_email]), ASK, "")
    assert (found.step.visit, found.top.category, found.top.tool) == (
        1,
        "verification",
        "send_email",
    )


def test_a_providers_error_that_became_the_answer(diagnose):
    def fail(result):
        raise ConnectionError("reset by peer")

    retry = ModelRetryMiddleware(max_retries=1, initial_delay=0, jitter=False)
    found = diagnose(pricer("A-100", fail, middleware=[retry]), ASK, "")
    assert (found.order[0], found.step.visit, found.top.kind) == ("model", 1, "transient")
    assert found.top.confidence >= 0.8


def test_an_overflow_blames_the_call_that_overflowed_and_quotes_the_cause(diagnose):
    def overflow(result):
        raise ContextOverflowError("too long")

    found = diagnose(pricer("all", overflow), ASK)
    assert (found.step.visit, found.top.kind, found.top.tool) == (1, "context_overflow", None)
    assert "price holds 200,000" in found.top.evidence[-1]


def test_an_unknown_tool_that_the_model_gave_up_on(diagnose):
    llm = tool_user(lambda: call("prices", order="A-100"), lambda result: "Sorry.")
    found = diagnose(create_agent(llm, [price]), ASK, "")
    assert (found.order[0], found.step.visit, found.top.kind) == ("model", 0, "malformed_call")
