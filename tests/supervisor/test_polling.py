"""A scripted agent that polls ends as it does bare, and one that only loops is stopped early."""

import pytest
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool

from recovery import Supervisor
from tests.supervisor.kit import calls, scripted

TASK = {"messages": [("user", "Wait for the job.")]}


def poll(name, waiting, *, ready_at, obeys, **options):
    """The run, and how often the tool really ran. An agent that obeys gives up when guided."""
    polls = []

    def tool() -> str:
        """Ask."""
        polls.append(name)
        return "done" if len(polls) >= ready_at else waiting

    def script(prompt, messages):
        if messages[-1].text == "done":
            return "Deployed."
        is_guided = messages[0].type == "system"
        gives_up = "not available now" in prompt or (obeys and is_guided)
        return "I gave up." if gives_up else calls(name, messages)

    agent = create_agent(scripted(script), [StructuredTool.from_function(tool, name=name)])
    with Supervisor(agent, **options) as supervisor:
        return supervisor.run(TASK), len(polls)


def answer(run):
    return run.output["messages"][-1].text


@pytest.mark.parametrize(
    ("name", "waiting"),
    [("job_status", "0"), ("get_job", "IN_PROGRESS"), ("job", '{"id": 7, "done": false}')],
)
def test_polling_until_a_job_is_done_is_healthy(name, waiting):
    run, polls = poll(name, waiting, ready_at=12, obeys=True)
    assert (run.status, answer(run), polls) == ("succeeded", "Deployed.", 12)
    assert run.warnings == []


@pytest.mark.parametrize("name", ["get_job", "job"])
@pytest.mark.parametrize("repairs", [1, 5])
def test_an_agent_that_insists_goes_on_with_fresh_results(name, repairs):
    policy = {"version": 1, "budget": {"repairs": repairs}}
    run, polls = poll(name, "0", ready_at=20, obeys=False, policy=policy)
    assert (run.status, answer(run), polls) == ("recovered", "Deployed.", 20)


@pytest.mark.parametrize("name", ["get_job", "job"])
def test_a_plain_loop_is_guided_early(name):
    run, polls = poll(name, "no results", ready_at=10_000, obeys=True)
    assert (run.status, answer(run), polls) == ("recovered", "I gave up.", 5)


FEW_REPEATS = {"version": 1, "detect": {"repeats": 2}}


def test_a_plain_loop_that_ignores_guidance_loses_its_tool_in_the_end():
    run, polls = poll("get_job", "no results", ready_at=10_000, obeys=False, policy=FEW_REPEATS)
    assert (run.status, run.attempts[-1].repair.action) == ("recovered", "block_tool")
    assert polls < 25


@pytest.mark.parametrize(("obeys", "last_words"), [(True, "I gave up."), (False, "Deployed.")])
def test_very_long_polling_is_guided_once(obeys, last_words):
    run, _ = poll("job_status", "pending", ready_at=45, obeys=obeys, policy=FEW_REPEATS)
    assert (run.repairs, answer(run)) == (1, last_words)
    assert "40 times" in run.attempts[0].failure.message


def test_a_tools_own_limit_is_kept():
    policy = {"version": 1, "tools": {"job_status": {"repeats": 3}}}
    run, polls = poll("job_status", "pending", ready_at=12, obeys=True, policy=policy)
    assert (answer(run), polls) == ("I gave up.", 3)
