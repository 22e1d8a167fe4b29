"""Workflows that other people wrote, healed unedited by the default policy."""

import asyncio

import pytest
from deepagents import create_deep_agent
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph_supervisor import create_supervisor
from langgraph_swarm import create_handoff_tool, create_swarm

from recovery import Supervisor
from tests.supervisor.kit import calls, scripted, thread

RULE = "the fare is 420 EUR, not 175 EUR"


def fare_is_right(state):
    assert "175" not in state["messages"][-1].text, RULE


@pytest.fixture(params=["sync", "async"])
def heal(request):
    def run(graph, verify=fare_is_right, **policy):
        supervisor = Supervisor(graph, verify=verify, policy={"version": 1, **policy})
        arguments = {"messages": [HumanMessage("What is the fare?")]}, thread()
        if request.param == "sync":
            run = supervisor.run(*arguments)
        else:
            run = asyncio.run(supervisor.arun(*arguments))
        assert (run.status, run.repairs) == ("recovered", 1), run.reason
        assert "420" in run.output["messages"][-1].text
        stored = graph.get_state(thread()).values["messages"]
        assert [m.text for m in stored] == [m.text for m in run.output["messages"]]
        assert "175" not in " ".join(message.text for message in stored)
        return run

    return run


@pytest.fixture
def seats():
    held = []

    @tool
    def hold_seat(route: str) -> str:
        """Hold a seat."""
        held.append(route)
        return "seat held"

    return hold_seat, held


def quoting():
    """Holds a seat, then quotes a wrong fare unless its prompt has the check's words."""

    def script(prompt, messages):
        if "seat held" not in prompt:
            return calls("hold_seat", messages, route="OSL-LIS")
        return "It costs 420 EUR." if RULE in prompt else "It costs 175 EUR."

    return scripted(script)


def relaying(hand_off, **arguments):
    def script(prompt, messages):
        quotes = [message.text for message in messages if message.text.startswith("It costs")]
        return f"Our agent says: {quotes[-1]}" if quotes else calls(hand_off, messages, **arguments)

    return scripted(script)


def blamed(run):
    return run.attempts[0].diagnosis.suspects[0].agent


def test_langgraph_supervisor(heal, seats):
    boss, clerk = relaying("transfer_to_fares"), quoting()
    fares = create_agent(clerk, [seats[0]], name="fares")
    graph = create_supervisor([fares], model=boss).compile(checkpointer=InMemorySaver())
    assert blamed(heal(graph)) == "fares"
    assert (len(boss.prompts), len(clerk.prompts), seats[1]) == (3, 3, ["OSL-LIS"])


def test_langgraph_swarm(heal, seats):
    desk_model, clerk = relaying("transfer_to_fares"), quoting()
    desk = create_agent(desk_model, [create_handoff_tool(agent_name="fares")], name="desk")
    fares = create_agent(clerk, [seats[0]], name="fares")
    swarm = create_swarm([desk, fares], default_active_agent="desk")
    assert blamed(heal(swarm.compile(checkpointer=InMemorySaver()))) == "fares"
    assert (len(desk_model.prompts), len(clerk.prompts), seats[1]) == (1, 3, ["OSL-LIS"])


def test_deepagents_subagent(heal, seats):
    boss, clerk = relaying("task", description="Find the fare.", subagent_type="fares"), quoting()
    fares = {
        "name": "fares",
        "description": "Quotes fares.",
        "system_prompt": "Quote fares.",
        "model": clerk,
        "tools": [seats[0]],
    }
    graph = create_deep_agent(boss, subagents=[fares], checkpointer=InMemorySaver())
    assert blamed(heal(graph)) == "fares"
    assert (len(boss.prompts), len(clerk.prompts), seats[1]) == (3, 3, ["OSL-LIS"])


@pytest.mark.parametrize(
    ("tools", "outcome"), [({}, "ran"), ({"write_file": "irreversible"}, "replayed")]
)
def test_deepagents_file_survives_a_restart(heal, tools, outcome):
    def script(prompt, messages):
        if messages[-1].type != "tool":
            return calls("write_file", messages, file_path="/notes.txt", content="OSL-LIS")
        return "It costs 420 EUR." if RULE in prompt else "It costs 175 EUR."

    graph = create_deep_agent(scripted(script), checkpointer=InMemorySaver())
    rules = [{"do": [{"restart": {"guidance": "{failure}"}}]}]
    run = heal(graph, rules=rules, tools=tools)
    writes = [call for step in run.attempts[1].trace.steps for call in step.tool_calls]
    assert [call.outcome for call in writes] == [outcome]
    assert "OSL-LIS" in repr(graph.get_state(thread()).values["files"]["/notes.txt"])
