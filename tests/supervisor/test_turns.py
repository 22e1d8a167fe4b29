"""What callers do between and around runs: leaving a stream, retrying a turn, editing a pause."""

import subprocess
import sys

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from recovery import Supervisor, UsageError, effect
from tests.supervisor.kit import HINT, blaming, chain, needs_hint, nothing_bad, scripted, thread

NO_REPAIRS = {"version": 1, "budget": {"repairs": 0}}


def ask(state):
    return {"log": [interrupt("go?")]}


def read_until(key, chunks):
    next(chunk for chunk in chunks if key in chunk)
    chunks.close()


@pytest.mark.parametrize("policy", ["default", "observe"])
def test_leaving_a_stream_at_its_interrupt_leaves_a_pause(policy):
    graph = chain(ask, checkpointer=InMemorySaver())
    supervisor = Supervisor(graph, policy=policy)
    read_until("__interrupt__", supervisor.stream({"log": []}, thread()))
    assert graph.get_state(thread()).next == ("ask",)
    assert supervisor.invoke(Command(resume="yes"), thread()) == {"log": ["yes"]}


def test_answering_from_inside_the_stream_loop():
    supervisor = Supervisor(chain(ask, checkpointer=InMemorySaver()))
    chunks = supervisor.stream({"log": []}, thread())
    outputs = [supervisor.invoke(Command(resume="yes"), thread()) for _ in chunks]
    assert outputs == [{"log": ["yes"]}]


def test_leaving_a_stream_at_its_last_chunk_keeps_the_turn(nodes):
    graph = chain(nodes("a"), nodes("z"), checkpointer=InMemorySaver())
    read_until("z", Supervisor(graph).stream({"log": []}, thread()))
    assert graph.get_state(thread()).values == {"log": ["a", "z"]}


@pytest.mark.parametrize("cut_off", ["first", "second"])
def test_answer_sent_again_after_ctrl_c_goes_only_to_its_own_question(nodes, cut_off):
    def asking(name):
        def body(state):
            if name == cut_off and nodes.ran[name] == {"first": 2, "second": 1}[name]:
                raise KeyboardInterrupt
            return ask(state)

        return nodes(name, body)

    supervisor = Supervisor(chain(asking("first"), asking("second"), checkpointer=InMemorySaver()))
    supervisor.invoke({"log": []}, thread())
    with pytest.raises(KeyboardInterrupt):
        supervisor.invoke(Command(resume="yes"), thread())
    run = supervisor.run(Command(resume="yes"), thread())
    assert (run.status, run.output["log"]) == ("paused", ["yes"])


@pytest.mark.parametrize("how", ["update_state", "command"])
def test_rewind_behind_an_edit_asks_again(supervise, nodes, how):
    graph = chain(nodes.asking("a", needs_hint()), ask, checkpointer=InMemorySaver())
    driver = supervise(graph, verify=nothing_bad, **blaming("a"))
    driver.run({"text": "old address"}, thread())
    edit = {"text": "new address"}
    if how == "update_state":
        graph.update_state(thread(), edit)
    run = driver.run(Command(resume="yes", update=edit if how == "command" else None), thread())
    assert (run.status, run.repairs) == ("paused", 1)
    assert "a person's edit" in run.attempts[1].repair.notes[0]


def test_none_after_a_failed_turn_tries_that_turn_again(nodes):
    def work(state):
        return {"log": [f"{state['text']} {1 // (nodes.ran['work'] != 2)}"]}

    graph = chain(nodes("work", work), checkpointer=InMemorySaver())
    supervisor = Supervisor(graph, policy=NO_REPAIRS)
    supervisor.invoke({"text": "one"}, thread())
    assert supervisor.run({"text": "two"}, thread()).status == "failed"
    assert supervisor.invoke(None, thread())["log"] == ["one 1", "two 1"]


@pytest.mark.parametrize("again", [None, Command(resume="yes")])
def test_approved_payment_of_a_failed_run_is_not_made_again(nodes, again):
    pay = effect("irreversible", name="pay")(lambda: nodes.count("pay"))
    graph = chain(ask, ("pay", lambda state: pay()), checkpointer=InMemorySaver())
    supervisor = Supervisor(graph, verify=lambda state: False, policy=NO_REPAIRS)
    supervisor.run({"log": []}, thread())
    assert supervisor.run(Command(resume="yes"), thread()).status == "failed"
    assert supervisor.run(again, thread()).status == "failed"
    assert nodes.ran["pay"] == 1


def test_new_turn_warns_of_an_unfinished_run_which_can_be_given_up(nodes):
    book = effect("reversible", name="book", undo=lambda *_: nodes.count("undo"))(lambda: None)

    def work(state):
        if state["text"] == "one":
            book()
            raise KeyboardInterrupt

    supervisor = Supervisor(chain(work, checkpointer=InMemorySaver()))
    with pytest.raises(KeyboardInterrupt):
        supervisor.run({"text": "one"}, thread(), run_id="cut-off")
    assert "cut-off" in supervisor.run({"text": "two"}, thread()).warnings[0]
    assert supervisor.resume("cut-off", decision="give_up").status == "failed"
    assert nodes.ran["undo"] == 1


def test_new_turn_after_an_edited_pause_keeps_the_edit_and_the_memories():
    def remember(state, *, store):
        store.put(("m",), state["text"], {})

    store = InMemoryStore()
    graph = chain(remember, ask, checkpointer=InMemorySaver(), store=store)
    supervisor = Supervisor(graph)
    first = supervisor.run({"text": "one"}, thread())
    graph.update_state(thread(), {"log": ["edit"]})
    assert supervisor.run({"text": "two"}, thread()).output["log"] == ["edit"]
    assert supervisor.get_run(first.id).status == "failed"
    assert [item.key for item in store.search(("m",))] == ["one", "two"]


def test_deleted_thread_is_not_brought_back(tmp_path):
    with SqliteSaver.from_conn_string(str(tmp_path / "own.db")) as saver:
        supervisor = Supervisor(chain(ask, checkpointer=saver))
        run = supervisor.run({"text": "erase me"}, thread())
        saver.delete_thread("t")
        with pytest.raises(UsageError, match="has no run"):
            supervisor.resume(run.id, answer="yes")
        assert saver.get(thread()) is None


def test_work_after_a_repaired_pause_is_not_charged_to_the_repair(nodes):
    model = scripted(lambda prompt: "fine")
    later = (nodes.asking(name, model) for name in "xyz")
    graph = chain(nodes.asking("a", needs_hint()), ask, *later, checkpointer=InMemorySaver())
    options = blaming("a", budget={"tokens": 25})
    supervisor = Supervisor(graph, node_checks={"a": nothing_bad}, **options)
    assert supervisor.run({"log": []}, thread()).repairs == 1
    assert supervisor.run(Command(resume="yes"), thread()).status == "recovered"


class Account:
    def __init__(self, number):
        self.number = number
        self.paid = []

    @effect("irreversible")
    def pay(self):
        self.paid.append(1)


@pytest.mark.parametrize("call", [Account.pay, effect("irreversible", name="pay")(lambda to: None)])
def test_call_on_another_object_is_a_changed_call(call):
    model = scripted(lambda prompt: "good" if HINT in prompt else "bad")

    def work(state):
        account = Account(model.invoke("Which?").text)
        call(account)
        return {"text": account.number}

    run = Supervisor(chain(work), verify=nothing_bad, **blaming("work")).run({"log": []})
    assert run.escalation.kind == "changed_effect"


def test_observing_goes_on_without_a_usable_store(nodes, tmp_path):
    run = Supervisor(chain(nodes("a")), policy="observe", db=tmp_path).run({"log": []})
    assert (run.status, run.output) == ("succeeded", {"log": ["a"]})
    assert "not stored" in run.warnings[0]


def test_strict_serializer_restores_the_states_own_types(monkeypatch):
    program = """
from typing import TypedDict
from pydantic import BaseModel
from recovery import Supervisor
from tests.supervisor.kit import *
class Plan(BaseModel):
    title: str
class Planned(TypedDict):
    plan: Plan
    text: str
model = needs_hint()
graph = chain(
    ("plan", lambda state: {"plan": Plan(title="t")}),
    ("write", lambda state: {"text": model.invoke(state["plan"].title).text}),
    state=Planned,
)
run = Supervisor(graph, verify=nothing_bad, **blaming("write")).run({"text": ""})
assert run.output == {"plan": Plan(title="t"), "text": "good"}, run.reason
"""
    monkeypatch.setenv("LANGGRAPH_STRICT_MSGPACK", "true")
    subprocess.run([sys.executable, "-c", program], check=True)
