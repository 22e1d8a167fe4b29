"""Roundabout ways to a second act, or past a guard, and repairs that need no person."""

import asyncio
import subprocess
import sys
from contextlib import nullcontext

import httpx
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware, ToolCallLimitMiddleware
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import StructuredTool, create_retriever_tool
from langgraph.types import Command
from ruamel.yaml import YAML

from recovery import Supervisor
from recovery.engines.langgraph.inventory import take_inventory
from recovery.policy.starter import starter_policy
from tests.supervisor.acting import TASK, is_guided, results, tool_named
from tests.supervisor.catching import errors_as_results
from tests.supervisor.kit import HINT, blaming, calls, chain, needs_hint, nothing_bad, scripted


def first_step(step):
    return step.index == 0


def ends_well(state):
    assert state["messages"][-1].text == "good", "the answer is not right"


def clerk(plan, guided_plan, tools, **options):
    """Makes the calls of its plan, one reply each. A list stands for the calls of one reply."""

    def script(prompt, messages):
        guided = is_guided(messages)
        left = (guided_plan if guided else plan)[sum(each.type == "ai" for each in messages) :]
        if not left:
            return "good" if guided else "bad"
        at_once = left[0] if isinstance(left[0], list) else [left[0]]
        asked = [
            {"name": name, "args": {"what": what}, "id": f"{len(messages)}-{position}"}
            for position, (name, what) in enumerate(map(str.split, at_once))
        ]
        return AIMessage("", tool_calls=asked)

    return create_agent(scripted(script), tools, **options)


# What an error says of the act


def hides_a_timeout(what):
    try:
        raise TimeoutError
    except TimeoutError:
        raise RuntimeError("The payment failed.") from None


def outlasts_a_process(what):
    raise subprocess.TimeoutExpired("pay", 1)


def answers_with(text):
    return lambda what: ToolMessage(text, tool_call_id="1-0", status="error")


@pytest.mark.parametrize(
    ("body", "times"),
    [
        (hides_a_timeout, 1),
        (outlasts_a_process, 1),
        (answers_with("The bank timed out."), 1),
        (answers_with("The timeout must be positive."), 2),
    ],
)
def test_timeout_is_no_refusal_however_it_is_told(supervise, body, times):
    made = []
    agent = clerk(["pay A"], ["pay A"], [tool_named("pay", made, body)])
    supervise(agent, verify=ends_well, **blaming(first_step)).run(TASK)
    assert len(made) == times


@pytest.mark.parametrize("as_tool", [False, True])
@pytest.mark.parametrize("then", ["a read is refused", "a write is refused", "no server", "a slip"])
def test_error_after_a_write_is_no_refusal_of_it(supervise, server, as_tool, then):
    server.answer = lambda body: (200 if body == "pay" else 429, {})

    def body(what):
        httpx.post(server.url, content="pay")
        if then == "no server":
            raise ConnectionRefusedError
        if then == "a slip":
            return int("a receipt")
        return httpx.request("GET" if "read" in then else "POST", server.url).raise_for_status()

    pay = tool_named("pay", [], body)
    node = (lambda state: pay.invoke({"what": "A"})) if as_tool else body
    run = supervise(chain(("work", node)), policy={"rules": [{"do": ["retry"]}]}).run({})
    assert (run.status, server.posted.count("pay")) == ("escalated", 1)


# One more call, and another in its place


def refusing(made, *refused):
    left = list(refused)

    def body(what):
        if what in left:
            left.remove(what)
            made.pop()
            raise ValueError("Not now.")
        return "done"

    return tool_named("pay", made, body)


@pytest.mark.parametrize(
    ("plan", "guided_plan", "blamed", "paid"),
    [
        (["pay B", "pay B"], ["pay B", "pay B", "pay B"], 4, ["B"]),
        (["pay B", "pay A"], ["pay B", "pay A", "pay fee"], 4, ["A"]),
        (["pay A", "pay B"], ["pay C"], 0, ["A"]),
    ],
)
def test_refused_call_is_no_licence_for_another(supervise, plan, guided_plan, blamed, paid):
    made = []
    agent = clerk(plan, guided_plan, [refusing(made, "B")], middleware=[errors_as_results])
    run = supervise(agent, verify=ends_well, **blaming(lambda s: s.index == blamed)).run(TASK)
    assert (run.status, made) == ("escalated", paid)


@pytest.mark.parametrize("declared", [{}, {"pay": "irreversible"}])
def test_another_tool_does_not_take_the_place_of_an_act(supervise, declared):
    paid, wired = [], []
    tools = [tool_named("pay", paid), tool_named("wire", wired)]
    agent = clerk(["pay A"], ["wire A", "pay A"], tools)
    driver = supervise(agent, verify=ends_well, **blaming(first_step, tools=declared))
    run = driver.run(TASK)
    assert (run.status, paid, wired) == ("escalated", ["A"], [])
    driver.resume(run, decision="run_anyway")
    assert (paid, wired) == (["A"], ["A"])


def test_leave_for_a_changed_call_is_none_for_the_old_one(supervise):
    paid = []
    agent = clerk(["pay A"], ["pay B", "pay A"], [tool_named("pay", paid)])
    driver = supervise(agent, verify=ends_well, **blaming(first_step))
    run = driver.resume(driver.run(TASK), decision="run_anyway")
    assert (run.status, paid) == ("escalated", ["A", "B"])


def test_subject_of_a_call_does_not_depend_on_how_the_model_orders_it(supervise):
    paid = []

    def pay(invoice: str, ref: str) -> str:
        paid.append(invoice)
        return "paid"

    def script(prompt, messages):
        if results(messages) and not is_guided(messages):
            raise ValueError("The reply is garbled.")
        return calls("pay", messages, ref=f"r{len(messages)}", invoice="A")

    agent = create_agent(scripted(script), [StructuredTool.from_function(pay, description="Pay.")])
    run = supervise(agent, **blaming(lambda step: step.index == 2)).run(TASK)
    assert (run.status, paid) == ("escalated", ["A"])


def test_payment_that_routes_the_graph_is_no_hand_off(supervise):
    paid = []

    def body(what):
        return Command(update={"messages": [ToolMessage("ok", tool_call_id="1-0")]}, goto="model")

    plans = ["transfer_to_account A"], ["transfer_to_account B"]
    agent = clerk(*plans, [tool_named("transfer_to_account", paid, body)])
    run = supervise(agent, verify=ends_well, **blaming(first_step)).run(TASK)
    assert (run.status, paid) == ("escalated", ["A"])


@pytest.mark.parametrize(
    ("what", "guided_reply", "status"),
    [
        ("192", "Sent 129.", "escalated"),
        ("ann@a.org", "Sent bob@a.org.", "escalated"),
        ("ORD-1", "Sent ORD-2.", "escalated"),
        ("192", "Sent. The balance is 129.", "recovered"),
    ],
)
def test_check_that_names_nothing_does_not_let_a_tale_change(supervise, what, guided_reply, status):
    def script(prompt, messages):
        if len(results(messages)) < 2:
            return calls("send" if results(messages) else "get_due", messages, what=what)
        return guided_reply if HINT in prompt else f"Sent {what}."

    tools = [tool_named("get_due", [], lambda what: "129"), tool_named("send", [])]
    check = lambda state: state["messages"][-1].text == guided_reply  # noqa: E731
    agent, options = create_agent(scripted(script), tools), blaming(lambda step: step.index == 4)
    assert supervise(agent, verify=check, **options).run(TASK).status == status


# Guards and dead dependencies that the workflow catches


@pytest.mark.parametrize("how", ["replaced", "grouped"])
def test_guard_stops_the_run_whatever_it_is_wrapped_in(supervise, how):
    def gate(state):
        try:
            raise PermissionError("Denied.")
        except PermissionError as error:
            if how == "grouped":
                raise ExceptionGroup("Both.", [TimeoutError(), error]) from None
            raise RuntimeError("The request was stopped.") from None

    run = supervise(chain(gate)).run({})
    assert (run.status, run.repairs) == ("failed", 0)


def test_model_is_not_guided_round_a_denial_that_it_was_shown(supervise):
    made = []

    def delete(what):
        if what == "A":
            raise PermissionError("A is protected.")

    tools = [tool_named("delete", made, delete)]
    agent = clerk(["delete A"], ["delete ./A"], tools, middleware=[errors_as_results])
    run = supervise(agent, verify=ends_well).run(TASK)
    assert (run.status, run.repairs, made) == ("failed", 0, ["A"])


@pytest.mark.parametrize(
    "limit",
    [
        ToolCallLimitMiddleware(run_limit=2),
        ToolCallLimitMiddleware(run_limit=2, exit_behavior="end"),
        ModelCallLimitMiddleware(run_limit=2),
    ],
)
def test_call_limit_that_raises_nothing_ends_the_run_too(supervise, limit):
    made, plan = [], ["search A", "search B", "search C"]
    agent = clerk(plan, plan, [tool_named("search", made)], middleware=[limit])
    run = supervise(agent, verify=ends_well).run(TASK)
    assert (run.status, run.repairs, made) == ("failed", 0, ["A", "B"])
    assert "guard" in run.reason


@pytest.mark.parametrize(
    "body", [answers_with("Connection refused"), lambda what: "Error: could not connect"]
)
def test_outage_that_a_tool_tells_of_in_words_is_not_apologised_for(body):
    agent = clerk(["get_stock A"], [], [tool_named("get_stock", [], body)])
    run = Supervisor(agent, verify=ends_well, sleep=lambda seconds: None).run(TASK)
    assert run.status == "failed"


# Repairs that ask nobody


def test_mended_call_does_not_make_those_beside_it_stale(supervise):
    made = []
    plans = [["pay A", "pay B", "pay C"]], [["pay B2", "pay A", "pay C"]]
    agent = clerk(*plans, [refusing(made, "B")], middleware=[errors_as_results])
    run = supervise(agent, verify=ends_well, **blaming(first_step)).run(
        TASK, {"max_concurrency": 1}
    )
    assert (run.status, sorted(made)) == ("recovered", ["A", "B2", "C"])


def test_agent_that_is_a_tool_runs_again_and_its_payment_does_not(supervise):
    paid = []
    inner = clerk(["pay A"], ["pay A"], [tool_named("pay", paid)])
    helper = tool_named("helper", [], lambda what: inner.invoke(TASK)["messages"][-1].text)
    agent = clerk(["helper X"], ["helper Y"], [helper])
    run = supervise(agent, verify=ends_well, **blaming(first_step)).run(TASK)
    assert (run.status, paid, [each.tool for each in run.effects]) == ("recovered", ["A"], ["pay"])


def test_retriever_tool_reads_whatever_it_is_called(supervise):
    class Shelf(BaseRetriever):
        def _get_relevant_documents(self, query, *, run_manager):
            return [Document(query)]

    def script(prompt, messages):
        query = "good" if HINT in prompt else "bad"
        return results(messages)[0] if results(messages) else calls("docs", messages, query=query)

    agent = create_agent(scripted(script), [create_retriever_tool(Shelf(), "docs", "Our docs.")])
    run = supervise(agent, verify=ends_well, **blaming(first_step)).run(TASK)
    assert (run.status, run.effects) == ("recovered", [])


@pytest.mark.parametrize("on_disk", [False, True])
def test_file_in_the_state_is_rewritten_and_one_on_disk_is_not(supervise, tmp_path, on_disk):
    deepagents = pytest.importorskip("deepagents")
    from deepagents.backends import FilesystemBackend

    def script(prompt, messages):
        text = "good" if HINT in prompt else "bad"
        wrote = results(messages)
        return text if wrote else calls("write_file", messages, file_path="/a.md", content=text)

    backend = FilesystemBackend(tmp_path, virtual_mode=True) if on_disk else None
    agent = deepagents.create_deep_agent(scripted(script), backend=backend)
    run = supervise(agent, verify=ends_well, **blaming(lambda s: bool(s.model_calls))).run(TASK)
    assert run.status == ("escalated" if on_disk else "recovered")
    assert on_disk or "good" in str(run.output["files"])


# The policy line


@pytest.mark.parametrize("declared", [{}, {"effect": "irreversible", "ignore": ["memo"]}])
@pytest.mark.parametrize("guided_plan", [["pay B"], [], ["pay A", "pay A"], ["wire A"]])
def test_policy_line_settles_its_question(tmp_path, declared, guided_plan):
    agent = clerk(["pay A"], guided_plan, [tool_named("pay", []), tool_named("wire", [])])

    def supervisor(rule):
        options = blaming(first_step, tools={"pay": rule} if rule else {})
        return Supervisor(agent, verify=ends_well, db=tmp_path / "runs.db", **options)

    with supervisor(declared) as before:
        run = before.run(TASK)
    line = YAML(typ="safe").load(run.escalation.policy_line)["tools"]["pay"]
    assert "memo" in line.get("ignore", ["memo"])
    with supervisor({**declared, **line}) as after:
        assert (after.resume(run.id).status, after.run(TASK).status) == ("recovered", "recovered")


def test_starter_policy_follows_mcp_annotations():
    tools = [tool_named(name, []) for name in ("get_token", "stock", "get_price")]
    tools[0].metadata, tools[1].metadata = {"destructiveHint": False}, {"readOnlyHint": True}
    text = starter_policy(take_inventory(clerk([], [], tools)))
    proposed = {name: rule["effect"] for name, rule in YAML().load(text)["tools"].items()}
    assert proposed == {"get_token": "irreversible", "stock": "none", "get_price": "none"}


# A node that speaks MCP itself

MCP_SERVER = """
import sys
from mcp.server import MCPServer
server = MCPServer("office")
def note(text: str) -> str:
    with open(sys.argv[1], "a") as log:
        log.write(text + " ")
    return text
server.tool("get_stock")(note)
server.tool("send_mail")(note)
server.run()
"""


@pytest.mark.parametrize(
    ("tool", "text", "shared", "status", "made"),
    [
        ("get_stock", None, False, "recovered", ["bad", "good"]),
        ("send_mail", None, True, "escalated", ["bad"]),
        ("send_mail", "hello", True, "recovered", ["hello"]),
    ],
)
def test_mcp_call_is_judged_by_its_tool(tmp_path, tool, text, shared, status, made):
    mcp = pytest.importorskip("mcp")
    log, model, clients = tmp_path / "log", needs_hint(), []
    command = mcp.StdioServerParameters(command=sys.executable, args=["-c", MCP_SERVER, str(log)])

    async def work(state):
        said = (await model.ainvoke("go")).text
        async with nullcontext(clients[0]) if shared else mcp.Client(command) as client:
            answer = await client.call_tool(tool, {"text": text or said})
        return {"log": [said, answer.content[0].text]}

    async def main():
        async with mcp.Client(command) if shared else nullcontext() as client:
            clients.append(client)
            return await Supervisor(chain(work), verify=nothing_bad, **blaming("work")).arun({})

    assert (asyncio.run(main()).status, log.read_text().split()) == (status, made)


def test_mcp_result_outlives_the_process(tmp_path):
    mcp = pytest.importorskip("mcp")
    log, model = tmp_path / "log", needs_hint()
    command = mcp.StdioServerParameters(command=sys.executable, args=["-c", MCP_SERVER, str(log)])

    async def main():
        async def work(state):
            said = (await model.ainvoke("go")).text
            return {"log": [(await client.call_tool("send_mail", {"text": said})).content[0].text]}

        options = {"verify": nothing_bad, "db": tmp_path / "runs.db", **blaming("work")}
        async with mcp.Client(command) as client:
            run = await Supervisor(chain(work), **options).arun({})
            return await Supervisor(chain(work), **options).aresume(run.id, decision="happened")

    run = asyncio.run(main())
    assert (run.attempts[1].trace.output, log.read_text()) == ({"log": ["bad"]}, "bad ")
