"""Failures that people report, healed by the default policy with nothing told to the attributor.

Rows 8, 9, 11 and 12 need real clients, and are in tests/intercept.
"""

import asyncio
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from recovery import Supervisor, Verdict, effect
from tests.supervisor.kit import Nodes, State, calls, chain, scripted, thread

RULE = "the total must be 42, not 17"


def slips():
    """Wrong until its prompt holds what the check said."""
    return scripted(lambda prompt: "total 42" if RULE in prompt else "total 17")


def total_is_right(state):
    assert "total 17" not in repr(state), RULE


def blamed(run, attempt=0):
    return run.attempts[attempt].diagnosis.suspects[0]


def user(text="go"):
    return {"messages": [HumanMessage(text)]}


def test_scenario_01_repeated_tool_call_is_stopped_and_guided(supervise, nodes):
    @tool
    def search(query: str) -> str:
        """Search."""
        nodes.count("search")
        return "no results"

    def script(prompt, messages):
        guided = messages[0].type == "system"
        return "I found nothing." if guided else calls("search", messages, query="q")

    run = supervise(create_agent(scripted(script), [search])).run(user())
    step = run.attempts[0].trace.steps[blamed(run).step]
    assert (run.status, run.attempts[0].failure.kind) == ("recovered", "loop")
    assert (step.node, step.visit, nodes.ran["search"]) == ("model", 1, 5)


def test_scenario_01_polling_that_changes_is_left_alone(supervise, nodes):
    @tool
    def status() -> str:
        """Poll."""
        nodes.count("status")
        return f"{nodes.ran['status'] * 10}%"

    model = scripted(lambda p, messages: "done" if "100%" in p else calls("status", messages))
    run = supervise(create_agent(model, [status])).run(user())
    assert (run.status, nodes.ran["status"]) == ("succeeded", 10)


def test_scenario_02_supervisor_that_sends_finished_work_back(supervise, nodes):
    boss = scripted(lambda prompt: "worker" if prompt == "Who is next?" else END)
    hand = scripted(lambda prompt: "the report")
    builder = StateGraph(State).add_node(nodes.asking("worker", hand))
    builder.add_node(nodes("boss", lambda s: Command(goto=boss.invoke("Who is next?").text)))
    graph = builder.add_edge(START, "boss").add_edge("worker", "boss").compile()
    run = supervise(graph).run({"log": []})
    assert (run.status, run.output) == ("recovered", {"log": ["worker:the report"]})
    assert (blamed(run).agent, blamed(run).category) == ("boss", "coordination")
    assert [step.kept for step in run.attempts[1].trace.steps] == [True, True, False]


def test_scenario_03_two_effects_stand_while_the_third_is_retried(supervise, nodes):
    pay = effect("irreversible", name="pay")(lambda invoice: nodes.count(invoice))

    @effect("idempotent")
    def file_receipts():
        nodes.count("file")
        if nodes.ran["file"] == 1:
            raise ConnectionError("reset")

    graph = chain(nodes("work", lambda s: {"log": [pay("a"), pay("b"), file_receipts()]}))
    assert supervise(graph).run({"log": []}).status == "recovered"
    assert nodes.ran == {"work": 2, "a": 1, "b": 1, "file": 2}


def test_scenario_04_worker_reached_by_goto(supervise, nodes):
    model = slips()
    builder = StateGraph(State).add_node(nodes("route", lambda s: Command(goto="worker")))
    graph = builder.add_node(nodes.asking("worker", model)).add_edge(START, "route").compile()
    run = supervise(graph, verify=total_is_right).run({"log": []})
    assert run.output == {"log": ["worker:total 42"]}
    assert nodes.ran == {"route": 1, "worker": 2}


def test_scenario_05_third_step_of_a_subgraph(supervise, nodes):
    fine = scripted(lambda prompt: "fine")
    inner = chain(
        nodes.asking("one", fine), nodes.asking("two", fine), nodes.asking("three", slips())
    )
    run = supervise(chain(("team", inner)), verify=total_is_right).run({"log": []})
    assert run.status == "recovered"
    assert nodes.ran == {"one": 1, "two": 1, "three": 2}


def test_scenario_06_one_parallel_branch_fails(supervise, nodes):
    model = scripted(lambda prompt: "3" if "three" in prompt else "three")
    builder = StateGraph(State).add_node(nodes("left")).add_node(nodes("join"))
    builder.add_node(nodes("right", lambda s: {"log": [int(model.invoke("How many?").text)]}))
    builder.add_edge(START, "left").add_edge(START, "right").add_edge(["left", "right"], "join")
    run = supervise(builder.compile()).run({"log": []})
    assert run.output == {"log": ["left", 3, "join"]}
    assert nodes.ran == {"left": 1, "right": 2, "join": 1}


def test_scenario_07_router_raises_on_a_made_up_label(supervise, nodes):
    model = scripted(lambda prompt: "billing" if "payments" in prompt else "payments")
    builder = StateGraph(State).add_node(nodes("billing")).add_edge(START, "label")
    builder.add_node(nodes("label", lambda s: {"text": model.invoke("Which desk?").text}))
    builder.add_conditional_edges("label", lambda s: s["text"], {"billing": "billing"})
    run = supervise(builder.compile()).run({"log": []})
    assert (blamed(run).agent, run.output["log"]) == ("label", ["billing"])
    assert nodes.ran == {"label": 2, "billing": 1}


def test_scenario_10_claim_of_work_that_no_tool_did(supervise):
    tickets = []

    @tool
    def open_ticket(title: str) -> str:
        """Open a ticket."""
        tickets.append(title)
        return "opened"

    def script(prompt, messages):
        if "no ticket exists" in prompt and messages[-1].type != "tool":
            return calls("open_ticket", messages, title="leak")
        return "I have opened the ticket."

    def ticket_exists(state):
        assert tickets, "no ticket exists"

    run = supervise(create_agent(scripted(script), [open_ticket]), verify=ticket_exists).run(user())
    assert (run.status, tickets, run.repairs) == ("recovered", ["leak"], 1)


def test_scenario_10_provider_error_turned_into_the_answer(supervise):
    def script(prompt):
        if len(model.prompts) == 1:
            raise ConnectionError("upstream reset")
        return "Paris"

    model = scripted(script)
    agent = create_agent(model, middleware=[ModelRetryMiddleware(max_retries=0)])
    run = supervise(agent, verify=lambda s: s["messages"][-1].text == "Paris").run(user())
    assert (run.status, len(model.prompts), len(run.output["messages"])) == ("recovered", 2, 2)


@pytest.mark.parametrize("changes", [False, True])
def test_scenario_13_two_approvals_with_a_restart_between(supervise, nodes, changes):
    price, paid = [100], []

    def approve(state):
        amount = price[0]
        if interrupt(f"pay {amount}?") and interrupt("today?"):
            paid.append(amount)

    def restarted():
        policy = {"version": 1, "budget": {"repairs": 0}}
        return supervise(chain(approve, checkpointer=InMemorySaver()), policy=policy)

    run = restarted().run({"log": []}, thread())
    assert restarted().run(Command(resume=True), thread()).status == "paused"
    assert restarted().resume(run).status == "paused"
    price[0] = 900 if changes else 100
    run = restarted().run(Command(resume=True), thread())
    if changes:
        assert (run.status, paid) == ("paused", [])
        assert "pay 900?" in repr(run.output)
        run = restarted().run(Command(resume=True), thread())
    assert (run.status, run.repairs, paid) == ("succeeded", 0, price)


@pytest.mark.parametrize("where", ["node", "input"])
def test_scenario_14_state_holds_a_lock(supervise, nodes, where):
    graph = chain(nodes("connect", lambda s: {"text": threading.Lock()}), nodes("after"))
    run = supervise(graph).run({"text": threading.Lock()} if where == "input" else {"log": []})
    assert (run.status, nodes.ran["after"]) == ("succeeded", 1)
    assert "'text'" in run.warnings[0]
    assert "A repair" in run.warnings[0]
    assert ("'connect'" if where == "node" else "The input") in run.warnings[0]


def test_scenario_15_processes_share_the_database_while_it_is_read(tmp_path):
    db = str(tmp_path / "shared.db")
    program = """
import sys
from concurrent.futures import ThreadPoolExecutor
from recovery import Supervisor
from tests.supervisor.test_scenarios import *
supervisor = Supervisor(chain(Nodes().asking("a", slips())), verify=total_is_right, db=sys.argv[1])
list(ThreadPoolExecutor(5).map(supervisor.invoke, [{"log": []}] * 10))
"""
    writers = [subprocess.Popen([sys.executable, "-c", program, db]) for _ in range(3)]
    Supervisor(chain(Nodes()("a")), db=db).invoke({"log": []})
    listing = [sys.executable, "-m", "recovery", "runs", "--db", db]
    while any(writer.poll() is None for writer in writers):
        subprocess.run(listing, check=True, capture_output=True)
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    counts = sqlite3.connect(db).execute("select status, count(*) from runs group by 1")
    assert dict(counts) == {"recovered": 30, "succeeded": 1}


@pytest.mark.parametrize("table", ["steps", "checkpoint_states"])
def test_scenario_15_storage_fault_is_blamed_on_no_agent(supervise, nodes, tmp_path, table):
    db = tmp_path / "faulty.db"

    def sql(statement):
        with sqlite3.connect(db) as connection:
            connection.execute(statement)

    def break_storage(state):
        if nodes.ran["b"] == 1:
            sql(
                f"create trigger fault before insert on {table} begin select raise(abort, 'x'); end"
            )
        return {"log": ["b"]}

    driver = supervise(chain(nodes("a"), nodes("b", break_storage), nodes("c")), db=db)
    run = driver.run({"log": []})
    assert (run.status, run.output, nodes.ran["a"]) == ("succeeded", {"log": ["a", "b", "c"]}, 1)
    assert "cannot be repaired" in run.warnings[0]


def test_scenario_16_reviewer_approves_a_wrong_draft(supervise, nodes):
    writer, reviewer = slips(), scripted(lambda prompt: "APPROVED")
    graph = chain(
        nodes("author", lambda s: {"text": writer.invoke("Add it up.").text}),
        nodes("reviewer", lambda s: {"log": [reviewer.invoke(f"Review: {s['text']}").text]}),
    )
    run = supervise(graph, verify=total_is_right).run({"log": []})
    first, second = run.attempts[0].diagnosis.suspects[:2]
    assert (run.status, run.repairs, first.agent) == ("recovered", 1, "author")
    assert (second.agent, second.category) == ("reviewer", "verification")


def test_scenario_17_two_independent_faults(supervise, nodes):
    dates = scripted(lambda prompt: "2031-02-03" if "ISO form" in prompt else "3/2/31")

    def check(state):
        total_is_right(state)
        return Verdict("3/2/31" not in repr(state), "3/2/31 is not in ISO form")

    totals = slips()
    graph = chain(nodes.asking("dates", dates), nodes.asking("totals", totals))
    run = supervise(graph, verify=check).run({"log": []})
    assert (run.status, run.repairs) == ("recovered", 2)
    assert run.output == {"log": ["dates:2031-02-03", "totals:total 42"]}
    assert (len(dates.prompts), len(totals.prompts)) == (2, 2)


def test_scenario_18_fourth_turn_sees_no_trace_of_the_failure(supervise, nodes):
    def script(prompt, messages):
        if not messages[-1].text.startswith("three"):
            return "ok"
        return "total 42" if RULE in prompt else "total 17"

    model = scripted(script)
    reply = nodes("reply", lambda s: {"messages": [model.invoke(s["messages"])]})
    driver = supervise(
        chain(reply, state=MessagesState, checkpointer=InMemorySaver()), verify=total_is_right
    )
    runs = [driver.run(user(text), thread()) for text in ("one", "two", "three", "four")]
    assert [run.repairs for run in runs] == [0, 0, 1, 0]
    assert model.prompts[-1] == "one\nok\ntwo\nok\nthree\ntotal 42\nfour"


@pytest.mark.parametrize("way", ["threads", "tasks"])
def test_scenario_19_many_runs_share_one_supervisor(nodes, way):
    model = scripted(lambda prompt: "right" if "must be" in prompt else "wrong")
    send = effect("irreversible", name="send")(lambda: nodes.count("send"))

    def work(state):
        send()
        return {"log": [model.invoke(f"user {state['text']}").text]}

    def check(state):
        assert state["log"] == ["right"], f"user {state['text']} must be right"

    graph = chain(work)
    supervisor, inputs = Supervisor(graph, verify=check), [{"text": name} for name in "ABCDEFGH"]

    async def together():
        return await asyncio.gather(*(r.ainvoke(i) for i in inputs for r in (supervisor, graph)))

    if way == "tasks":
        outputs = asyncio.run(together())
    else:
        with ThreadPoolExecutor(8) as pool:
            futures = [pool.submit(r.invoke, i) for i in inputs for r in (supervisor, graph)]
        outputs = [future.result() for future in futures]
    assert [output["log"] for output in outputs] == [["right"], ["wrong"]] * 8
    assert (nodes.ran["send"], len(model.prompts)) == (16, 24)
    assert all(sum(f"user {name}" in p for name in "ABCDEFGH") == 1 for p in model.prompts)


def test_scenario_20_ctrl_c_propagates_and_the_run_resumes(nodes):
    def interrupted(state):
        if nodes.ran["b"] == 1:
            raise KeyboardInterrupt
        return {"log": ["b"]}

    supervisor = Supervisor(chain(nodes("a"), nodes("b", interrupted)))
    with pytest.raises(KeyboardInterrupt):
        supervisor.run({"log": []}, thread(), run_id="r")
    assert supervisor.get_run("r").status == "running"
    assert supervisor.invoke(None, thread()) == {"log": ["a", "b"]}
    assert (supervisor.get_run("r").status, nodes.ran["a"]) == ("succeeded", 1)


@pytest.mark.parametrize("during", ["step", "verifier"])
def test_scenario_20_cancellation_propagates_and_the_run_resumes(nodes, during):
    async def scenario():
        hanging = asyncio.Event()

        async def hang_once(where):
            if where == during and not hanging.is_set():
                hanging.set()
                await asyncio.Event().wait()

        async def b(state):
            await hang_once("step")
            return {"log": ["b"]}

        async def verify(state):
            await hang_once("verifier")

        supervisor = Supervisor(chain(nodes("a"), b), verify=verify)
        task = asyncio.create_task(supervisor.arun({"log": []}, run_id="r"))
        await hanging.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return await supervisor.aresume("r")

    run = asyncio.run(scenario())
    assert (run.status, run.output, nodes.ran["a"]) == ("succeeded", {"log": ["a", "b"]}, 1)


def gathering(research):
    researcher = chain(("research", research))

    async def report(state):
        topics = [researcher.ainvoke({"text": topic}) for topic in ("cats", "dogs", "owls")]
        found = await asyncio.gather(*topics, return_exceptions=True)
        return {"log": [each["log"][0] for each in found if isinstance(each, dict)]}

    return chain(report)


def test_scenario_21_caught_error_is_evidence_and_one_researcher_pays():
    model = scripted(lambda prompt: "many" if prompt == "dogs" else "3")
    graph = gathering(lambda state: {"log": [int(model.invoke(state["text"]).text)]})
    run = asyncio.run(Supervisor(graph, verify=lambda s: len(s["log"]) == 3).arun({"log": []}))
    assert (run.status, run.repairs, run.output) == ("recovered", 1, {"log": [3, 3, 3]})
    assert [prompt[:4] for prompt in model.prompts[3:]] == ["dogs"]
    assert "runs several subgraphs at once" in run.attempts[1].repair.notes[0]


def test_scenario_21_escalation_inside_still_stops_the_run(nodes):
    @effect("irreversible")
    def buy(topic):
        nodes.count(topic)
        if topic == "dogs":
            raise TimeoutError

    graph = gathering(lambda state: {"log": [buy(state["text"])]})
    supervisor = Supervisor(graph, verify=lambda s: len(s["log"]) == 3, sleep=lambda s: None)
    run = asyncio.run(supervisor.arun({"log": []}))
    assert (run.status, nodes.ran) == ("escalated", {"cats": 1, "dogs": 1, "owls": 1})


def test_scenario_22_tests_run_again_after_the_file_is_rewritten(supervise, nodes, tmp_path):
    @tool
    def write_file(text: str) -> str:
        """Write."""
        (tmp_path / "sum.txt").write_text(text)
        return "written"

    @tool
    def run_tests() -> str:
        """Test."""
        nodes.count("tests")
        return "passed" if (tmp_path / "sum.txt").read_text() == "total 42" else RULE

    def passed(state):
        assert state["text"] == "passed", state["text"]

    model = slips()
    graph = chain(
        nodes("coder", lambda s: {"log": [write_file.invoke(model.invoke("Write it.").text)]}),
        nodes("tester", lambda s: {"text": run_tests.invoke({})}),
    )
    policy = {"tools": {"write_file": "idempotent", "run_tests": "idempotent"}}
    run = supervise(graph, verify=passed, policy=policy).run({"log": []})
    assert (run.status, run.repairs, nodes.ran["tests"]) == ("recovered", 1, 2)

    for tools, asked_about in ({}, "write_file"), ({"write_file": "idempotent"}, "run_tests"):
        nodes.ran.clear()
        run = supervise(graph, verify=passed, policy={"tools": tools}).run({"log": []})
        assert (run.escalation.tool, nodes.ran["tests"]) == (asked_about, 1)


def test_scenario_23_only_the_winners_memories_are_kept(supervise):
    model, store = slips(), InMemoryStore()
    store.put(("facts",), "stale", {"v": 0})

    @tool
    def remember(key: str) -> str:
        """Remember."""
        from langgraph.config import get_store

        get_store().put(("facts",), key, {"v": 1})
        return "saved"

    def learn(state, *, store):
        remember.invoke("always")
        fact = model.invoke("Add it up.").text
        store.put(("facts",), fact, {"v": 1})
        store.put(("audit",), fact, {"v": 1})
        store.delete(("facts",), "stale")
        return {"text": fact}

    def recall(state, *, store):
        assert store.get(("facts",), "stale") is None
        return {"log": sorted(item.key for item in store.search(("facts",), filter={"v": 1}))}

    policy = {"version": 1, "store": {"exempt": ["audit"]}}
    graph = chain(learn, recall, store=store)
    run = supervise(graph, verify=total_is_right, policy=policy).run({"log": []})
    assert (
        run.output["log"]
        == sorted(i.key for i in store.search(("facts",)))
        == ["always", "total 42"]
    )
    assert len(store.search(("audit",))) == 2


def test_scenario_16_author_comes_first_though_the_review_was_cut_off(nodes):
    cut_off = {"finish_reason": "length"}
    reviewer = scripted(lambda prompt: AIMessage("Yes, correct, as", response_metadata=cut_off))
    writer = scripted(lambda prompt: "a draft")
    graph = chain(
        nodes("author", lambda s: {"text": writer.invoke("Write.").text}),
        nodes("reviewer", lambda s: {"log": [reviewer.invoke(f"Review: {s['text']}").text]}),
    )
    policy = {"version": 1, "budget": {"repairs": 0}}
    run = Supervisor(graph, verify=lambda state: False, policy=policy).run({"log": []})
    assert run.attempts[0].trace.steps[1].model_calls[0].finish_reason == "length"
    assert blamed(run).agent == "author"
