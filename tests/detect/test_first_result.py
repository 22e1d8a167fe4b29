"""A detector that nobody asked for cannot make a run worse than the bare graph's."""

import threading
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt

from recovery import Supervisor, effect
from recovery.learning.stats import summarize
from recovery.values import Failure
from tests.detect.kit import answer, ask, ended, mail_tool, model, results
from tests.detect.test_certain import AS_TEXT
from tests.supervisor.kit import calls, chain, thread

FIRST = "The first draft is"


def always_cut():
    return model(
        lambda prompt: ended("A later draft is" if "cut off" in prompt else FIRST, "length")
    )


def writer(llm):
    def write(state):
        return {"text": llm.invoke("Write.").text}

    return write


def test_the_first_result_is_returned_and_committed(supervise):
    llm = always_cut()
    graph = create_agent(llm, [], checkpointer=InMemorySaver())
    driver = supervise(graph)
    run = driver.run(ask(), thread())
    assert (run.status, run.repairs, len(llm.prompts)) == ("succeeded", 3, 4)
    assert [each.text for each in graph.get_state(thread()).values["messages"]] == ["Do it.", FIRST]
    assert "cut off" in run.warnings[0] and "attempt 1" in run.warnings[1]
    stored = driver.supervisor.get_run(run.id)
    assert stored.output["messages"][-1]["content"] == FIRST
    assert stored.attempts[-1].trace.steps[0].model_calls[0].reply == FIRST
    assert stored.attempts[-1].failure is None


def test_invoke_and_a_stream_of_states_end_with_it():
    with Supervisor(chain(writer(always_cut()))) as supervisor:
        assert supervisor.invoke({}) == list(supervisor.stream({}, stream_mode="values"))[-1]
        assert supervisor.invoke({}) == {"log": [], "text": FIRST}


def test_with_no_repair_allowed_it_is_the_only_attempt(supervise):
    policy = {"budget": {"repairs": 0}}
    run = supervise(chain(writer(always_cut())), policy=policy).run({})
    assert (run.status, len(run.attempts), run.output["text"]) == ("succeeded", 1, FIRST)
    assert run.warnings


@pytest.mark.parametrize("worse", ["raises", "fails the check", "gives up"])
def test_a_repair_that_does_worse(supervise, worse):
    def script(prompt):
        if "cut off" not in prompt:
            return ended(FIRST, "length")
        if worse == "raises":
            raise RuntimeError("boom")
        return "I cannot be brief about this draft." if worse == "gives up" else "Nothing."

    run = supervise(chain(writer(model(script))), verify=lambda s: "draft" in s["text"]).run({})
    assert (run.status, run.output["text"]) == ("succeeded", FIRST)


def test_a_repair_that_only_skips_the_call_is_no_recovery(supervise):
    llm = model(lambda prompt: "Very well." if "as text" in prompt else AS_TEXT)
    run = supervise(create_agent(llm, [mail_tool()[0]])).run(ask())
    assert run.status == "succeeded" and "as text" in run.warnings[0]
    assert "left the call of send_mail out" in run.attempts[1].failure.message


def test_nobody_is_asked_about_an_act_that_the_repair_would_change(supervise):
    sent = []

    @effect("irreversible")
    def send(text):
        sent.append(text)

    llm = model(lambda prompt: "Short." if "cut off" in prompt else ended(FIRST, "length"))
    run = supervise(chain(writer(llm), ("mail", lambda state: send(state["text"])))).run({})
    assert (run.status, run.output["text"], sent) == ("succeeded", FIRST, [FIRST])
    assert [each.state for each in run.effects] == ["done"]


@pytest.mark.parametrize("then", ["is cut off", "raises"])
def test_a_result_that_knows_nothing_of_a_later_act_is_not_returned(supervise, then):
    send_mail, sent = mail_tool()

    def script(prompt, messages):
        if results(messages) and then == "raises":
            raise RuntimeError("boom")
        if results(messages):
            return ended("I sent the mail, and", "length")
        return calls("send_mail", messages, to="ann", body="Hi") if "as text" in prompt else AS_TEXT

    run = supervise(create_agent(model(script), [send_mail])).run(ask())
    assert sent == ["Hi"]
    if then == "raises":
        assert run.status == "failed"
    else:
        assert run.status == "recovered" and "I sent the mail" in str(run.output)


def test_a_repairs_reversible_acts_and_memories_are_undone(supervise):
    held, store = [], InMemoryStore()

    @effect("reversible", undo=lambda arguments, result: held.remove(arguments["text"]))
    def hold(text):
        held.append(text)

    def keep(state):
        get_store().put(("drafts",), "last", {"text": state["text"]})
        if state["text"] != FIRST:
            hold(state["text"])

    run = supervise(chain(writer(always_cut()), keep, store=store)).run({})
    assert (run.status, held) == ("succeeded", [])
    assert store.get(("drafts",), "last").value == {"text": FIRST}


def test_a_state_that_cannot_be_restored(supervise):
    class Guarded(TypedDict, total=False):
        lock: object
        text: str

    first = ("open", lambda state: {"lock": threading.Lock()})
    run = supervise(chain(first, writer(always_cut()), state=Guarded)).run({})
    assert (run.status, run.output["text"]) == ("succeeded", FIRST)


def test_another_owner_returns_it_too():
    graph = create_agent(always_cut(), [], checkpointer=InMemorySaver())
    policy = {"mode": "approve", "budget": {"repairs": 1}}
    with Supervisor(graph, policy=policy) as first:
        waiting = first.run(ask(), thread())
    with Supervisor(graph, policy=policy) as second:
        run = second.resume(waiting.id, decision="approve")
    assert (waiting.status, run.status, answer(run)) == ("escalated", "succeeded", FIRST)
    assert graph.get_state(thread()).values["messages"][-1].text == FIRST


def test_what_a_person_approved_is_not_done_again(supervise):
    llm = always_cut()
    approve = ("approve", lambda state: {"log": [interrupt(state["text"])]})
    driver = supervise(chain(writer(llm), approve, checkpointer=InMemorySaver()))
    assert driver.run({}, thread()).status == "paused"
    run = driver.run(Command(resume="yes"), thread())
    assert (run.status, len(llm.prompts)) == ("succeeded", 1)
    assert "cut off" in run.warnings[0]


@pytest.mark.parametrize(
    "options",
    [
        {"verify": lambda state: False},
        {"detectors": lambda trace: Failure(kind="cut_off", message="Mine.", step=0)},
        {"policy": {"rules": [{"when": {"kind": "cut_off"}, "do": ["revise_prompt", "abort"]}]}},
    ],
)
def test_what_the_user_asked_for_still_fails_the_run(supervise, options):
    assert supervise(chain(writer(always_cut())), **options).run({}).status == "failed"


def test_returning_it_is_not_counted_as_a_repair():
    with Supervisor(chain(writer(always_cut()))) as supervisor:
        [stats] = summarize([supervisor.run({})])
    assert sum(row.tried for row in stats.repairs) == 3
