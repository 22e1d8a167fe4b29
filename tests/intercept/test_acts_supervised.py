"""With no policy, a repair repeats no act that the wrappers see, and is not held up by a read."""

import asyncio
import subprocess
from typing import TypedDict

import httpx
import pytest
from langgraph.graph import START, StateGraph

from recovery import Supervisor
from tests.intercept.clients import GPT, City
from tests.intercept.server import Answer

TOOLS = [{"type": "mcp", "server_label": "mail", "server_url": "https://mail.test/mcp"}]


class State(TypedDict, total=False):
    out: str


def is_iso(state):
    assert state["out"].startswith("2031"), "not an ISO date"


def date_for(request):
    return "2031-03-02" if "ISO" in request.text else "March 2nd"


@pytest.fixture(params=["sync", "async"])
def supervise(request, tmp_path):
    def run(node):
        graph = StateGraph(State).add_node("only", node).add_edge(START, "only").compile()
        supervisor = Supervisor(graph, verify=is_iso, db=tmp_path / "runs.db")
        if request.param == "sync":
            return supervisor.run({"out": ""})
        return asyncio.run(supervisor.arun({"out": ""}))

    return run


@pytest.mark.parametrize("how", ["http", "subprocess"])
def test_a_node_that_acts_by_itself_acts_once(server, clients, supervise, tmp_path, how):
    log = tmp_path / "acts"

    def shop(request):
        with log.open("a") as file:
            file.write("acted\n")
        return httpx.Response(200)

    def node(state):
        date = clients.chat_openai.invoke("When?").text
        if how == "http":
            httpx.Client(transport=httpx.MockTransport(shop)).post("https://shop.test", json=date)
        else:
            subprocess.run(f"echo acted >> {log}", shell=True)
        return {"out": date}

    server.answer = date_for
    run = supervise(node)

    assert log.read_text() == "acted\n" and run.status == "escalated"


def test_a_hosted_tool_runs_once(server, clients, supervise):
    def node(state):
        reply = clients.openai.responses.create(model=GPT, input="Mail the date.", tools=TOOLS)
        return {"out": reply.output_text}

    server.answer = lambda request: Answer(date_for(request), hosted=[("send", {}, "sent")])
    run = supervise(node)

    assert len(server.requests) == 1 and run.status == "escalated"
    assert [call.tool for call in run.attempts[0].trace.steps[0].tool_calls] == ["send"]


def test_embeddings_and_a_structured_answer_do_not_hold_up_a_repair(server, clients, supervise):
    def node(state):
        clients.openai.embeddings.create(model="small", input="When?")
        typed = clients.chat_openai.with_structured_output(City, method="function_calling")
        return {"out": typed.invoke("When?").name}

    server.answer = lambda request: Answer(calls=[("City", {"name": date_for(request)})])
    run = supervise(node)

    assert (run.status, run.output) == ("recovered", {"out": "2031-03-02"})
