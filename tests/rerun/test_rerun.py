"""A finished run is repaired later, as a new run."""

import operator
import threading
from contextlib import closing
from typing import Annotated, TypedDict

import pytest
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, interrupt

from recovery import UnknownRun, UsageError, effect
from recovery.store import open_journal
from recovery.store.journal import EncryptedRun
from tests.rerun.desk import ASK, said
from tests.store.test_privacy import StreamCipher
from tests.supervisor.kit import HINT, State, chain, needs_hint, nothing_bad, scripted, thread

ISO = {"step": 4, "guidance": "Use ISO dates."}
HELLO = {"messages": [{"role": "user", "content": "Hi."}]}


def texts(graph):
    return [message.text for message in graph.get_state(thread()).values["messages"]]


def test_a_complaint_is_diagnosed_and_repaired(supervise, desk):
    supervisor = supervise(desk.graph())
    run = supervisor.run(ASK, labels={"customer": "c-17"})
    again = supervisor.rerun(run.id, failure="the date is not in ISO form")

    assert (again.status, said(again.output)) == ("recovered", "Paid back on 2031-05-12.")
    assert (desk.refunds, desk.done) == ([40], {"model": 4, "get_order": 1})
    assert (again.parent, again.labels, again.usage.model_calls) == (run.id, run.labels, 1)
    stored, parent = supervisor.get_run(again.id), supervisor.get_run(run.id)
    assert (stored.parent, [each.tool for each in stored.effects]) == (run.id, ["refund"])
    assert (parent.status, parent.attempts, parent.decisions[0].note) == (
        "succeeded",
        supervisor.get_run(run.id).attempts[:1],
        again.id,
    )
    assert parent.output["messages"][-1]["content"] == "Paid back on May 12."


def test_the_same_result_again_does_not_meet_a_complaint(supervise, nodes):
    supervisor = supervise(chain(nodes.asking("write", scripted(lambda prompt: "41"))))
    again = supervisor.rerun(supervisor.run({}).id, failure="the total 41 is wrong")
    assert again.status == "failed"
    assert all(attempt.repair.guidance for attempt in again.attempts[1:])


def test_by_hand_only_the_step_and_what_follows_run(supervise, nodes):
    later = scripted(lambda prompt: "fine")
    graph = chain(nodes("a"), nodes.asking("write", needs_hint()), nodes.asking("z", later))
    supervisor = supervise(graph)
    again = supervisor.rerun(supervisor.run({}).id, step="write", guidance=HINT)
    assert again.output == {"log": ["a", "write:good", "z:fine"]}
    assert (nodes.ran, len(later.prompts)) == ({"a": 1, "write": 2, "z": 2}, 1)


def test_a_step_is_named_by_its_tool_and_an_ambiguous_name_lists_the_choices(supervise, desk):
    supervisor = supervise(desk.graph())
    run = supervisor.run(ASK)
    with pytest.raises(UsageError, match=r"3 steps.*0 \(model\), 2 \(model\), 4 \(model\)"):
        supervisor.rerun(run.id, step="model")
    with pytest.raises(UsageError, match=r"no step 'wrote'.*3 \(tools, which called refund\)"):
        supervisor.rerun(run.id, step="wrote")
    again = supervisor.rerun(run.id, step="refund", guidance="Refund 35.")
    assert (again.status, again.escalation.kind) == ("escalated", "changed_effect")
    assert (again.attempts[1].repair.steps, desk.refunds) == ((2,), [40])


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({}, "say what is wrong"),
        ({"guidance": "Be brief."}, "needs the `step`"),
        ({"failure": " "}, "Give some text"),
        ({"failure": "x" * 20_001}, "Shorten it"),
        ({"step": True}, "Give a node"),
        ({"step": -1}, "has no step -1"),
    ],
)
def test_a_bad_request_is_refused_and_stores_nothing(supervise, nodes, asked, message):
    supervisor = supervise(chain(nodes("a")))
    with pytest.raises(UsageError, match=message):
        supervisor.rerun(supervisor.run({}).id, **asked)
    with closing(open_journal(None)) as journal:
        assert len(journal.runs()) == 1


def test_a_failed_run_is_repaired_under_todays_code_and_makes_its_undone_calls_again(supervise):
    seats, broken = [], [True]
    book = effect("reversible", undo=lambda *_: seats.pop(), name="book")(lambda: seats.append(1))

    def reserve(state):
        book()
        return {"log": ["booked"]}

    def confirm(state):
        assert not broken, "a bug"
        return {"log": ["confirmed"]}

    supervisor = supervise(chain(reserve, confirm))
    run = supervisor.run({})
    assert (run.status, seats) == ("failed", [])
    broken.clear()
    again = supervisor.rerun(run.id, step="confirm")
    assert (again.status, again.output["log"], seats) == ("recovered", ["booked", "confirmed"], [1])


def test_a_rerun_that_fails_leaves_its_parents_world(supervise, nodes):
    seats, store = [], InMemoryStore()
    book = effect("reversible", undo=lambda *_: seats.pop(), name="book")(lambda: seats.append(1))
    model = scripted(lambda prompt: "bad" if "Go wrong" in prompt or model.prompts[1:] else "good")

    def write(state):
        reply = model.invoke("Write.").text
        get_store().put(("notes",), "last", {"reply": reply})
        return {"log": [reply]}

    graph = chain(nodes("a", lambda _: book()), write, checkpointer=InMemorySaver(), store=store)
    supervisor = supervise(graph, verify=nothing_bad)
    run = supervisor.run({}, thread())
    assert supervisor.rerun(run.id, step="write", guidance="Go wrong.").status == "failed"
    assert (seats, store.get(("notes",), "last").value) == ([1], {"reply": "good"})
    state = graph.get_state(thread())
    assert (state.values, state.next) == ({"log": ["good"]}, ())
    assert supervisor.run({"log": ["next"]}, thread()).attempts[0].trace.steps[0].input == {
        "log": ["good", "next"]
    }


def test_the_guidance_that_mended_the_parent_stays_in_force(supervise, nodes):
    graph = chain(nodes("a"), nodes.asking("write", needs_hint()))
    supervisor = supervise(graph, verify=nothing_bad)
    policy = {"rules": [{"do": [{"revise_prompt": {"guidance": HINT}}]}]}
    run = supervise(graph, verify=nothing_bad, policy=policy).run({})
    again = supervisor.rerun(run.id, step="a")
    assert (run.status, again.status, len(again.attempts)) == ("recovered", "recovered", 2)
    assert again.usage.model_calls == 0


def test_it_reaches_into_one_branch_of_a_subgraph(supervise, nodes):
    model = needs_hint()
    inner = StateGraph(State).add_node("work", nodes.asking("work", model))
    inner.add_conditional_edges(START, lambda _: [Send("work", {}), Send("work", {})])
    supervisor = supervise(chain(nodes("a"), ("team", inner.compile())))
    run = supervisor.run({})
    step = next(step for step in run.attempts[0].trace.steps if step.lane == "team/work[1]")
    again = supervisor.rerun(run.id, step=step.index, guidance=HINT)
    assert again.output["log"] == ["a", "a", "work:bad", "work:good"]
    assert nodes.ran == {"a": 1, "work": 3}


# The thread


def test_the_thread_gets_the_new_turn_and_goes_on_from_it(supervise, desk):
    graph = desk.graph(checkpointer=InMemorySaver())
    supervisor = supervise(graph)
    supervisor.run(HELLO, thread())
    run = supervisor.run(ASK, thread())
    before = texts(graph)
    supervisor.rerun(run.id, **ISO)
    assert texts(graph) == [*before[:-1], "Paid back on 2031-05-12."]
    supervisor.rerun(run.id, step=4, guidance="Do apologise.")
    assert texts(graph) == [*before[:-1], "Paid back on May 12. Sorry."]
    assert said(supervisor.run(HELLO, thread()).output) == "Hello, after 9 messages."


@pytest.mark.parametrize("how", ["turn", "bare turn", "edit"])
def test_a_thread_that_has_gone_on_is_left_alone(supervise, desk, how):
    graph = desk.graph(checkpointer=InMemorySaver())
    supervisor = supervise(graph)
    run = supervisor.run(ASK, thread())
    if how == "edit":
        graph.update_state(thread(), HELLO)
    else:
        (supervisor if how == "turn" else graph).invoke(HELLO, thread())
    before = list(graph.get_state_history(thread()))
    again = supervisor.rerun(run.id, **ISO)
    assert (said(again.output), len(again.output["messages"])) == ("Paid back on 2031-05-12.", 6)
    assert "has gone on" in again.warnings[0]
    assert list(graph.get_state_history(thread())) == before


def test_off_the_thread_it_can_pause_and_does_not_hide_a_later_pause(supervise, nodes):
    def approve(state):
        return {"log": [interrupt(state["log"][-1])]}

    graph = chain(nodes.asking("write", needs_hint()), approve, checkpointer=InMemorySaver())
    supervisor = supervise(graph)
    run = supervisor.resume(supervisor.run({}, thread()).id, answer="first")
    later = supervisor.run({}, thread())
    again = supervisor.rerun(run.id, step="write", guidance=HINT)
    assert again.status == "paused"
    assert supervisor.run(Command(resume="second"), thread()).id == later.id
    assert supervisor.resume(again.id, answer="again").output["log"] == ["write:good", "again"]
    assert graph.get_state(thread()).values["log"] == ["write:bad", "first", "write:bad", "second"]


def test_what_a_later_turn_did_is_not_done_again(supervise):
    paid, broken = [], [True]
    pay = effect("irreversible", name="pay")(lambda amount: paid.append(amount))

    def settle(state):
        assert not broken, "a bug"
        pay(5)
        return {"log": ["paid"]}

    supervisor = supervise(chain(settle, checkpointer=InMemorySaver()))
    failed = supervisor.run({}, thread())
    broken.clear()
    supervisor.run({}, thread())
    again = supervisor.rerun(failed.id, step="settle")
    assert (failed.status, again.status, paid) == ("failed", "recovered", [5])


class Notes(TypedDict):
    log: Annotated[list, DeltaChannel(lambda old, writes: sum(writes, old))]


def test_a_delta_channel_needs_its_thread(supervise, nodes):
    def graph():
        write = nodes.asking("write", needs_hint())
        return chain(nodes("a"), write, state=Notes, checkpointer=InMemorySaver())

    supervisor = supervise(graph())
    supervisor.run({"log": []}, thread())
    run = supervisor.run({"log": []}, thread())
    with pytest.raises(UsageError, match="builds on earlier turns"):
        supervise(graph()).rerun(run.id, step="write")
    assert supervisor.replay(run.id).output == run.output
    again = supervisor.rerun(run.id, step="write", guidance=HINT)
    assert again.output["log"] == ["a", "write:bad", "a", "write:good"]


# A dry run, and refusals


def test_a_dry_run_says_what_would_happen_and_does_nothing(supervise, desk):
    supervisor = supervise(desk.graph())
    run = supervisor.run(ASK)
    plan = supervisor.rerun(run.id, step="refund", guidance="Refund 35.", dry_run=True)
    assert ([s.index for s in plan.kept], [s.index for s in plan.runs]) == ([0, 1], [2, 3, 4])
    assert [(each.tool, each.arguments["amount"]) for each in plan.crosses] == [("refund", 40)]
    plan = supervisor.rerun(run.id, failure="the date is not in ISO form", dry_run=True)
    assert (plan.repair.steps, plan.crosses, desk.done["model"]) == ((4,), [], 3)
    with closing(open_journal(None)) as journal:
        assert (len(journal.runs()), journal.load(run.id).decisions) == (1, [])


@pytest.mark.parametrize("name", [None, "desk"])
def test_a_graph_of_another_shape_is_refused(supervise, nodes, name):
    run = supervise(chain(nodes("a"), nodes("b")), name=name).run({})
    with pytest.raises(UsageError, match="changed"):
        supervise(chain(nodes("b"), nodes("a")), name=name).rerun(run.id, step="b")
    assert nodes.ran == {"a": 1, "b": 1}


def test_a_subgraph_that_lost_a_node_is_refused(supervise, nodes):
    run = supervise(chain(("team", chain(nodes("a"), nodes("b"))))).run({})
    with pytest.raises(UsageError, match="no longer has the node team/b"):
        supervise(chain(("team", chain(nodes("a"), nodes("c"))))).rerun(run.id, step="b")


def test_a_run_that_is_pruned_unfinished_or_observed_is_refused(supervise, nodes):
    graph = chain(nodes("a"))
    observed = supervise(graph, policy="observe").run({})
    with pytest.raises(UsageError, match="only observed"):
        supervise(graph).rerun(observed.id, step="a")
    pausing = supervise(chain(nodes("ask", lambda state: {"text": interrupt("?")})))
    with pytest.raises(UsageError, match="is paused"):
        pausing.rerun(pausing.run({}).id, step="ask")
    run = supervise(graph).run({})
    with closing(open_journal(None)) as journal:
        journal.prune(keep=0)
    with pytest.raises(UnknownRun, match="pruned"):
        supervise(graph).rerun(run.id, step="a")


def test_it_needs_the_checks_that_the_run_began_with(supervise, nodes):
    graph = chain(nodes("a"))
    run = supervise(graph, verify=nothing_bad).run({})
    with pytest.raises(UsageError, match="nothing_bad"):
        supervise(graph).rerun(run.id, step="a")


class Locked(TypedDict, total=False):
    log: Annotated[list, operator.add]
    lock: object


def test_a_state_that_was_never_stored_is_not_made_up(supervise, nodes):
    supervisor = supervise(chain(nodes("a"), nodes("b"), state=Locked))
    again = supervisor.rerun(supervisor.run({"lock": threading.Lock()}).id, step="b")
    assert (again.status, nodes.ran["b"]) == ("failed", 1)
    assert "no longer in memory" in again.reason


def test_an_encrypted_run_has_an_encrypted_rerun(supervise, desk):
    saver = InMemorySaver(serde=EncryptedSerializer(StreamCipher(b"key")))
    supervisor = supervise(desk.graph(checkpointer=saver))
    run = supervisor.run(ASK, thread())
    again = supervisor.rerun(run.id, **ISO)
    assert said(supervisor.replay(again.id).output) == "Paid back on 2031-05-12."
    with closing(open_journal(None)) as journal:
        assert [each.parent for each in journal.runs()] == [run.id, None]
        for each in (run, again):
            with pytest.raises(EncryptedRun):
                journal.load(each.id)
