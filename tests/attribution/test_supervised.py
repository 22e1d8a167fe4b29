"""Each method drives the repair of a real LangGraph run, which mends only through guidance."""

from typing import TypedDict

import pytest
from langchain_core.language_models import SimpleChatModel
from langgraph.graph import START, StateGraph

from recovery import Supervisor
from recovery.attribution.dispatch import METHODS, needs_judge
from tests.attribution.server import MISTAKE, reply


class Scripted(SimpleChatModel):
    @property
    def _llm_type(self):
        return "scripted"

    def _call(self, messages, *args, **kwargs):
        prompt = " ".join(message.text for message in messages)
        if "Plan" in prompt:
            return "Add them up."
        if "Solve" in prompt:
            return "2 + 2 = 4" if "Add the numbers again" in prompt else MISTAKE
        return "Four." if "= 4" in prompt else "Five."


class State(TypedDict, total=False):
    task: str
    plan: str
    working: str
    answer: str


def supervise(method, judge, db):
    ran = []

    def agent(name, prompt, reads, writes):
        def node(state):
            ran.append(name)
            return {writes: Scripted().invoke(f"{prompt}: {state[reads]}").text}

        return name, node

    graph = StateGraph(State).add_sequence(
        [
            agent("lead", "Plan", "task", "plan"),
            agent("solver", "Solve", "plan", "working"),
            agent("writer", "Word", "working", "answer"),
        ]
    )
    supervisor = Supervisor(
        graph.add_edge(START, "lead").compile(),
        verify=lambda state: state["answer"] == "Four.",
        policy={"version": 1, "attribution": {"method": method}},
        model=judge,
        db=db,
    )
    run = supervisor.run({"task": "Two and two?"})
    supervisor.close()
    return run, ran


@pytest.mark.parametrize("method", ["auto", *filter(needs_judge, METHODS)])
def test_the_judges_guidance_repairs_the_blamed_step(server, judge, tmp_path, method):
    run, ran = supervise(method, judge(), tmp_path / "runs.db")
    assert run.status == "recovered"
    assert ran == ["lead", "solver", "writer", "solver", "writer"]
    assert run.usage.tokens >= sum(server.billed) > 0


def test_an_obstacle_escalates_at_once(server, judge, tmp_path):
    server.answer = lambda request: reply(obstacle="unsupported_request")
    run, ran = supervise("all-at-once", judge(), tmp_path / "runs.db")
    assert (run.status, len(ran)) == ("escalated", 3)
