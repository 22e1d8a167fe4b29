"""`suggest` on workflows of other shapes."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from recovery import Supervisor, Verdict, effect, supervised
from tests.suggest.test_suggest import EASY, HARD, RULE, State, clerk, intake, is_iso
from tests.supervisor.kit import chain, scripted, thread


def counts(found):
    return [(s.node, s.fixed, len(s.failed_runs), s.broke, len(s.passed_runs)) for s in found]


def test_a_node_of_a_subgraph_that_a_factory_makes():
    def factory(config):
        assert config["configurable"]["thread_id"] and config["configurable"]["tenant"]
        return chain(("team", intake()), state=State)

    def on(name):
        return {"configurable": {"thread_id": name, "tenant": "a"}}

    with Supervisor(factory, verify=is_iso) as supervisor:
        for task in (*HARD, *EASY):
            supervisor.run({"task": task}, on(task))
        assert counts(supervisor.suggest(on("any"))) == [("team/write", 4, 4, 0, 3)]


def test_parallel_branches_of_one_node():
    class Batch(TypedDict):
        tasks: list
        dates: Annotated[list, operator.add]

    model = scripted(clerk)
    builder = StateGraph(Batch).add_node("write", lambda task: {"dates": [model.invoke(task).text]})
    builder.add_conditional_edges(START, lambda s: [Send("write", task) for task in s["tasks"]])

    def all_iso(state):
        wrong = [date for date in state["dates"] if " " in date]
        return Verdict(not wrong, f"dates must be {RULE}: {wrong}")

    with Supervisor(builder.compile(), verify=all_iso) as supervisor:
        for at in range(3):
            assert supervisor.run({"tasks": [HARD[at], EASY[at], HARD[3]]}).status == "recovered"
        assert counts(supervisor.suggest()) == [("write", 3, 3, 0, 0)]


def test_runs_that_paused_for_a_person_on_one_thread():
    ask = ("ask", lambda state: {"sent": interrupt("Go on?")})
    graph = intake(clerk, ask, checkpointer=InMemorySaver())
    with Supervisor(graph, node_checks={"write": is_iso}) as supervisor:
        for task in (*HARD, *EASY):
            supervisor.run({"task": task}, thread())
            supervisor.run(Command(resume="yes"), thread())
        assert counts(supervisor.suggest()) == [("write", 4, 4, 0, 3)]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_plain_function(is_async):
    model, sent = scripted(clerk), []
    send = effect("irreversible", name="send")(lambda task: sent.append(task))

    def agent(task):
        send(task)
        return {"task": task, "date": model.invoke(task).text}

    async def async_agent(task):
        send(task)
        return {"task": task, "date": (await model.ainvoke(task)).text}

    function = async_agent if is_async else agent
    guarded = supervised(verify=is_iso)(function)

    def run(guarded, task):
        return asyncio.run(guarded.arun(task)) if is_async else guarded.run(task)

    with guarded.supervisor as supervisor:
        for task in (*HARD, *EASY):
            run(guarded, task)
        found = asyncio.run(supervisor.asuggest()) if is_async else supervisor.suggest()
    assert counts(found) == [(function.__name__, 4, 4, 0, 3)], (found.rejected, found.notes)
    assert sent == [*HARD, *EASY]
    policy = {"nodes": {found[0].node: {"guidance": found[0].guidance}}}
    fixed = supervised(verify=is_iso, policy=policy)(function)
    with fixed.supervisor:
        assert run(fixed, "Hal 7 July").status == "succeeded"


def greeting_supervisor():
    model = scripted(lambda prompt: "Dear" if "must greet" in prompt else "Hey")

    def write(state, config):
        return {"text": f"{model.invoke(state['text']).text} {config['configurable']['user']}"}

    def greets(state, config):
        to = f"{config['configurable']['user']} of account c-17"
        assert state["text"].startswith("Dear"), f"a letter must greet politely, also for {to}"

    supervisor = Supervisor(chain(write), verify=greets)
    config = {"configurable": {"user": "Jane Miller"}}
    for topic in ("pears", "figs", "plums"):
        supervisor.run({"text": topic}, config, labels={"customer": "c-17"})
    return supervisor, config


def test_values_of_the_config_and_the_labels_are_left_out():
    supervisor, config = greeting_supervisor()
    [best] = supervisor.suggest(config)
    assert "must greet politely" in best.guidance
    assert not [value for value in ("Jane", "Miller", "c-17") if value in best.guidance]


def test_a_trial_that_fails_for_want_of_the_config_says_so():
    [draft] = greeting_supervisor()[0].suggest().rejected
    assert draft.failed_runs == []
    assert all('had config["configurable"]["user"]' in why for why in draft.untested.values())
