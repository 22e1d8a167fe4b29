"""What the user's thread holds after a turn that failed, was cancelled or was passed over."""

import asyncio
import threading
from collections import Counter
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition

from recovery import Supervisor, UsageError, effect
from recovery.store import open_journal
from tests.supervisor.kit import HINT, State, blaming, calls, chain, needs_hint, scripted, thread

NO_REPAIRS = {"budget": {"repairs": 0}}
TOOLS = {"refund": "irreversible", "book": {"effect": "reversible", "undo": "cancel"}}
ASK = {"messages": [("user", "Refund my order.")]}


class Shop:
    """A scripted agent that calls each of `wanted` until its history shows a success."""

    def __init__(self, *wanted, shape="agent", saver=None):
        self.wanted = wanted
        self.done = Counter()
        self.outage = None
        self.in_tool = lambda name: None
        self.graph = self._build(shape, saver or InMemorySaver())

    def supervisor_options(self, **policy):
        undo = {"cancel": lambda arguments, result: self.done.update(["cancel"])}
        return {"policy": {"tools": TOOLS, **policy}, "undo": undo}

    def _tool(self, name):
        def call(order: int):
            self.in_tool(name)
            self.done[name] += 1
            return f"{name} done"

        return tool(name, description=name)(call)

    def _reply(self, text, messages):
        asked = [call["id"] for m in messages for call in getattr(m, "tool_calls", ())]
        results = [m for m in messages if m.type == "tool"]
        assert sorted(asked) == sorted(m.tool_call_id for m in results), "a provider answers 400"
        if results and self.outage:
            raise self.outage
        calls = [
            {"name": name, "args": {"order": 1}, "id": f"{name}-{len(messages)}"}
            for name in self.wanted
            if all(m.text != f"{name} done" for m in results)
        ]
        return AIMessage("" if calls else "All done.", tool_calls=calls)

    def _build(self, shape, saver):
        model = scripted(lambda text, messages: self._reply(text, messages))
        tools = [self._tool(name) for name in self.wanted]
        if shape == "agent":
            return create_agent(model, tools, checkpointer=saver)
        if shape == "subgraph":
            inner = create_agent(model, tools)
            return chain(("support", inner), state=MessagesState, checkpointer=saver)
        builder = StateGraph(MessagesState).add_node("tools", ToolNode(tools))
        builder.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        builder.add_edge(START, "model").add_conditional_edges("model", tools_condition)
        return builder.add_edge("tools", "model").compile(saver)

    def on_thread(self):
        messages = self.graph.get_state(thread()).values.get("messages", [])
        return [message.text or message.type for message in messages]


SHAPES = pytest.mark.parametrize("shape", ["agent", "tool_node", "subgraph"])


@SHAPES
def test_customer_who_asks_again_after_an_outage_is_refunded_once(supervise, shape):
    shop = Shop("refund", shape=shape)
    driver = supervise(shop.graph, **shop.supervisor_options())
    shop.outage = ConnectionError("down")
    assert driver.run(ASK, thread()).status == "failed"
    assert shop.on_thread() == ["Refund my order.", "ai", "refund done"]
    shop.outage = None
    assert driver.run(ASK, thread()).status == "succeeded"
    assert shop.done == {"refund": 1}


@SHAPES
@pytest.mark.parametrize("way", ["resume", "none"])
def test_run_goes_on_after_an_outage_with_fresh_retries(supervise, shape, way):
    shop = Shop("refund", shape=shape)
    driver = supervise(shop.graph, **shop.supervisor_options())
    shop.outage = ConnectionError("down")
    first = driver.run(ASK, thread())

    def go_on():
        return driver.resume(first) if way == "resume" else driver.run(None, thread())

    still_down = go_on()
    assert (still_down.status, len(still_down.attempts)) == ("failed", 2 * len(first.attempts))
    shop.outage = None
    run = go_on()
    assert (run.id, run.status, shop.done) == (first.id, "recovered", {"refund": 1})
    assert shop.on_thread() == ["Refund my order.", "ai", "refund done", "All done."]


def test_going_on_makes_again_what_the_failure_undid(supervise):
    shop = Shop("book")
    driver = supervise(shop.graph, **shop.supervisor_options())
    shop.outage = ConnectionError("down")
    run = driver.run(ASK, thread())
    assert (shop.done, shop.on_thread()) == ({"book": 1, "cancel": 1}, [])
    shop.outage = None
    assert driver.resume(run).status == "recovered"
    assert shop.done == {"book": 2, "cancel": 1}


def test_run_that_was_given_up_stays_failed():
    shop = Shop("refund")
    supervisor = Supervisor(shop.graph, **shop.supervisor_options(**NO_REPAIRS))
    shop.outage = ConnectionError("down")
    run = supervisor.run(ASK, thread())
    supervisor.resume(run.id, decision="give_up")
    shop.outage = None
    assert supervisor.resume(run.id).status == "failed"


@SHAPES
def test_thread_says_that_a_call_was_undone(supervise, shape):
    shop = Shop("book", "refund", shape=shape)
    driver = supervise(shop.graph, **shop.supervisor_options(**NO_REPAIRS))
    shop.outage = ValueError("bug")
    driver.run(ASK, thread())
    assert "was undone" in shop.on_thread()[2]
    shop.outage = None
    driver.run(ASK, thread())
    assert shop.done == {"book": 2, "cancel": 1, "refund": 1}


@SHAPES
def test_finished_call_keeps_its_result_when_its_sibling_raises(supervise, shape):
    shop = Shop("refund", "get_status", shape=shape)

    def fail_after_the_refund(name):
        if name == "get_status":
            refunded.wait(30)
            raise ValueError("bug")
        refunded.set()

    refunded, shop.in_tool = threading.Event(), fail_after_the_refund
    options = shop.supervisor_options(**NO_REPAIRS)
    options["policy"]["tools"] = {**TOOLS, "get_status": "none"}
    driver = supervise(shop.graph, **options)
    assert driver.run(ASK, thread()).status == "failed"
    results = sorted(shop.on_thread()[2:])
    assert results[0] == "ValueError: bug"
    assert results[1] == "refund done" or "may have taken effect" in results[1]
    shop.in_tool = lambda name: None
    shop.graph.invoke(ASK, thread())
    assert shop.done == {"refund": 1, "get_status": 1}


@pytest.mark.parametrize("on_failure", ["drop_turn", "keep_turn"])
def test_failed_turn_without_effects(supervise, nodes, on_failure):
    graph = chain(nodes("a"), nodes("b", lambda state: 1 / 0), checkpointer=InMemorySaver())
    supervise(graph, policy={"on_failure": on_failure}).run({"log": ["in"]}, thread())
    with pytest.raises(ZeroDivisionError):
        graph.invoke({"log": ["in"]}, thread("bare"))
    ours, bare = graph.get_state(thread()), graph.get_state(thread("bare"))
    expected = (bare.values, bare.next) if on_failure == "keep_turn" else ({}, ())
    assert (ours.values, ours.next) == expected


def paying(nodes, **options):
    pay = effect("irreversible", name="pay")(lambda amount: nodes.count("paid"))

    def settle(state):
        pay(state["log"][-1])
        return {"log": ["paid"]}

    return chain(nodes.asking("read", needs_hint()), settle, **options)


def test_thread_gets_the_attempt_that_paid_and_not_the_last(supervise, nodes):
    graph = paying(nodes, checkpointer=InMemorySaver())
    driver = supervise(graph, verify=lambda state: False, **blaming("read"))
    run = driver.run({"log": []}, thread())
    assert (run.status, len(run.attempts)) == ("escalated", 2)
    assert driver.resume(run, decision="give_up").status == "failed"
    assert graph.get_state(thread()).values == {"log": ["read:bad", "paid"]}


def test_thread_shows_the_calls_of_two_attempts_that_both_acted():
    shop = Shop("refund", "mail")

    def reply(text, messages):
        name = "mail" if HINT in text else "refund"
        return "Done." if f"{name} done" in text else calls(name, messages, order=1)

    shop._reply = reply
    options = blaming("model", tools={"refund": "irreversible", "mail": "irreversible"})
    options["policy"]["budget"] = {"repairs": 1}
    supervisor = Supervisor(shop.graph, verify=lambda state: False, **options)
    run = supervisor.resume(supervisor.run(ASK, thread()).id, decision="run_anyway")
    assert (run.status, shop.done) == ("failed", {"refund": 1, "mail": 1})
    assert {"refund done", "mail done"} <= set(shop.on_thread())


def test_new_input_on_an_escalated_thread_knows_of_the_refund(supervise):
    shop = Shop("refund")
    driver = supervise(shop.graph, **shop.supervisor_options(rules=[{"do": ["escalate"]}]))
    shop.outage = ValueError("bug")
    first = driver.run(ASK, thread())
    assert (first.status, shop.on_thread()) == (
        "escalated",
        ["Refund my order.", "ai", "refund done"],
    )
    shop.outage = None
    assert first.id in driver.run(ASK, thread()).warnings[0]
    assert shop.done == {"refund": 1}
    driver.resume(first, decision="give_up")
    assert shop.on_thread()[-2:] == ["Refund my order.", "All done."]


class Crash(BaseException):
    """Ends a run with nothing written to its thread, as the death of its process does."""


@pytest.mark.parametrize("point", ["after_result", "before_commit", "during_commit"])
def test_new_input_after_a_crash_knows_of_the_refund(monkeypatch, point):
    def crash(reached):
        if reached == point:
            raise Crash

    shop = Shop("refund")
    supervisor = Supervisor(shop.graph, **shop.supervisor_options(**NO_REPAIRS))
    shop.outage = ValueError("bug")
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr("recovery.runtime.crash_points.listeners", [crash])
        supervisor.run(ASK, thread())
    shop.outage = None
    assert (supervisor.run(ASK, thread()).status, shop.done) == ("succeeded", {"refund": 1})


def test_new_in_memory_saver_starts_empty_whatever_an_earlier_one_held():
    for outage in (ValueError("bug"), None):
        shop = Shop("refund")
        shop.outage = outage
        options = shop.supervisor_options(rules=[{"do": ["escalate"]}])
        Supervisor(shop.graph, **options).run(ASK, thread())
    assert shop.on_thread() == ["Refund my order.", "ai", "refund done", "All done."]


def test_next_turn_keeps_the_finished_sibling_of_a_failed_node(nodes):
    pay = effect("irreversible", name="pay")(lambda: "paid")
    builder = StateGraph(State).add_node("pay", lambda s: {"log": [pay()] if s["text"] else []})
    builder.add_node("other", lambda state: {"log": [1 // (not state["text"])]})
    graph = builder.add_edge(START, "pay").add_edge(START, "other").compile(InMemorySaver())
    supervisor = Supervisor(graph, policy=NO_REPAIRS)
    assert supervisor.run({"text": "pay"}, thread()).status == "failed"
    assert supervisor.invoke({"text": ""}, thread())["log"] == ["paid", 1]


def test_none_after_a_mended_bug_does_not_repeat_the_nodes_payment(nodes):
    pay = effect("irreversible", name="pay")(lambda: nodes.count("paid"))
    work = nodes("work", lambda state: {"log": [pay(), 1 // (nodes.ran["work"] > 1)]})
    supervisor = Supervisor(chain(work, checkpointer=InMemorySaver()), policy=NO_REPAIRS)
    supervisor.run({"log": []}, thread())
    assert (supervisor.invoke(None, thread()), nodes.ran["paid"]) == ({"log": [None, 1]}, 1)


def test_none_is_refused_where_a_new_run_would_repeat_a_payment(nodes):
    pay = effect("irreversible", name="pay")(lambda: nodes.count("paid"))
    graph = chain(("work", lambda state: pay()), checkpointer=InMemorySaver())
    supervisor = Supervisor(graph, node_checks={"work": lambda state: False}, policy=NO_REPAIRS)
    supervisor.run({"log": []}, thread())
    with pytest.raises(UsageError, match="failed after it had called pay"):
        supervisor.run(None, thread())


@pytest.mark.parametrize("shape", ["agent", "tool_node"])
@pytest.mark.parametrize("chunks_read", [1, 2])
@pytest.mark.parametrize("then", ["bare", "supervised", "resume"])
def test_closed_stream_keeps_the_turn_well_paired(shape, chunks_read, then):
    shop = Shop("refund", shape=shape)
    supervisor = Supervisor(shop.graph, **shop.supervisor_options())
    chunks = supervisor.stream(ASK, thread(), stream_mode="updates")
    for _ in range(chunks_read):
        next(chunks)
    chunks.close()
    assert shop.on_thread()[:2] == ["Refund my order.", "ai"]
    (shop.graph if then == "bare" else supervisor).invoke(
        None if then == "resume" else ASK, thread()
    )
    assert (shop.done, shop.on_thread()[-1]) == ({"refund": 1}, "All done.")
    assert then != "resume" or len(shop.on_thread()) == 4


def test_ctrl_c_keeps_the_turn_and_its_run_can_be_pruned():
    shop = Shop("refund")
    shop.outage = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        Supervisor(shop.graph, **shop.supervisor_options()).run(ASK, thread(), run_id="r")
    assert shop.on_thread() == ["Refund my order.", "ai", "refund done"]
    shop.outage = None
    Supervisor(shop.graph, **shop.supervisor_options()).run(ASK, thread())
    journal = open_journal()
    assert "r" in journal.prune()
    journal.close()


def test_cancelled_task_keeps_the_turn_in_an_async_saver(nodes, tmp_path):
    async def scenario():
        waiting = asyncio.Event()

        async def hang(state):
            waiting.set()
            await asyncio.Event().wait()

        async with AsyncSqliteSaver.from_conn_string(str(tmp_path / "own.db")) as saver:
            graph = chain(nodes("a"), hang, checkpointer=saver)
            task = asyncio.create_task(Supervisor(graph).ainvoke({"log": ["in"]}, thread()))
            await waiting.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            return await graph.aget_state(thread())

    state = asyncio.run(scenario())
    assert (state.values, state.next) == ({"log": ["in", "a"]}, ("hang",))


@SHAPES
def test_edit_of_an_escalated_thread_does_not_hide_the_refund(shape):
    shop = Shop("refund", shape=shape)
    supervisor = Supervisor(shop.graph, **shop.supervisor_options(rules=[{"do": ["escalate"]}]))
    shop.outage = ValueError("bug")
    assert supervisor.run(ASK, thread()).status == "escalated"
    shop.outage = None
    shop.graph.update_state(thread(), {"messages": [("user", "A note.")]}, as_node=START)
    assert supervisor.run(ASK, thread()).status == "succeeded"
    assert (shop.done, shop.on_thread().count("refund done")) == ({"refund": 1}, 1)


@SHAPES
@pytest.mark.parametrize("edited", [False, True])
def test_escalated_run_that_goes_on_replaces_its_kept_turn(shape, edited):
    shop = Shop("refund", shape=shape)
    supervisor = Supervisor(shop.graph, **shop.supervisor_options(mode="approve"))
    shop.outage = ConnectionError("down")
    run = supervisor.run(ASK, thread())
    shop.outage = None
    if edited:
        shop.graph.update_state(thread(), {"messages": [("user", "A note.")]}, as_node=START)
    run = supervisor.resume(run.id, decision="approve")
    assert (run.status, shop.done) == ("recovered", {"refund": 1})
    assert shop.on_thread() == ["Refund my order.", "ai", "refund done", "All done."]
    assert any("a person's edit" in warning for warning in run.warnings) == edited


@pytest.mark.parametrize("moved_by", ["edit", "bare turn"])
def test_thread_that_went_on_after_a_crash_is_told_of_the_refund(moved_by):
    class Died(BaseException):
        """Is no cancellation, so nothing is tidied."""

    shop = Shop("refund")
    supervisor = Supervisor(shop.graph, **shop.supervisor_options())
    shop.outage = Died()
    with pytest.raises(Died):
        supervisor.run(ASK, thread())
    shop.outage = None
    assert shop.on_thread() == []
    if moved_by == "edit":
        shop.graph.update_state(thread(), {"messages": [("user", "A note.")]}, as_node=START)
    else:
        shop.wanted = ()
        shop.graph.invoke({"messages": [("user", "Hello?")]}, thread())
        shop.wanted = ("refund",)
    assert supervisor.run(ASK, thread()).status == "succeeded"
    assert (shop.done, shop.on_thread().count("refund done")) == ({"refund": 1}, 1)


def test_edit_of_a_cancelled_turn_counts_as_on_the_bare_graph():
    def converse(wrap):
        faults = [KeyboardInterrupt]

        def send(state):
            if faults:
                raise faults.pop()
            return {"log": [f"sent to {state['text']}"]}

        graph = chain(("a", lambda state: {"log": ["a"]}), send, checkpointer=InMemorySaver())
        runner = wrap(graph)
        with pytest.raises(KeyboardInterrupt):
            runner.invoke({"text": "old address"}, thread())
        waiting = graph.get_state(thread()).next
        graph.update_state(thread(), {"text": "new address"})
        return waiting, runner.invoke(None, thread()), graph.get_state(thread())[:2]

    assert converse(Supervisor) == converse(lambda graph: graph)


def test_state_that_is_one_list_of_messages_is_paired_too():
    def refund(messages):
        effect("irreversible", name="refund")(lambda order: "refund done")(1)
        raise ValueError("bug")

    model = ("model", lambda messages: [calls("refund", messages, order=1)])
    graph = chain(model, refund, state=Annotated[list, add_messages], checkpointer=InMemorySaver())
    Supervisor(graph, policy=NO_REPAIRS).run(ASK["messages"], thread())
    assert graph.get_state(thread()).values[-1].text == "refund done"


def test_same_call_in_an_earlier_turn_does_not_stand_for_a_crashed_turns():
    class Died(BaseException):
        """Is no cancellation, so nothing is tidied."""

    def reply(text, messages):
        if messages[-1].text == "Refund my order.":
            return calls("refund", messages, order=1)
        if shop.outage:
            raise shop.outage
        return "Done."

    shop = Shop("refund")
    shop._reply = reply
    supervisor = Supervisor(shop.graph, **shop.supervisor_options())
    supervisor.run(ASK, thread())
    shop.outage = Died()
    with pytest.raises(Died):
        supervisor.run(ASK, thread())
    shop.outage = None
    shop.graph.invoke({"messages": ["Hello?"]}, thread())
    supervisor.run({"messages": ["Well?"]}, thread())
    assert shop.on_thread().count("refund done") == shop.done["refund"] == 2
