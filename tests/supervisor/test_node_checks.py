"""Checks on single nodes, with the default policy and nothing told to the attributor."""

import pytest
from langgraph.func import entrypoint, task

from recovery import Supervisor, UsageError
from tests.supervisor.kit import chain
from tests.supervisor.test_scenarios import slips, total_is_right


@pytest.mark.parametrize("name", ["add", "team/add", "a?d"])
def test_fault_is_caught_before_later_nodes_run(supervise, nodes, name):
    graph = chain(nodes("first"), ("team", chain(nodes.asking("add", slips()))), nodes("send"))
    run = supervise(graph, node_checks={name: total_is_right}).run({"log": []})
    assert (run.status, run.repairs, run.warnings) == ("recovered", 1, [])
    assert nodes.ran == {"first": 1, "add": 2, "send": 1}
    verdicts = [attempt.trace.steps[2].checks[0].passed for attempt in run.attempts]
    assert verdicts == [False, True]


def test_check_sees_the_state_with_the_update(supervise, nodes):
    seen = []

    async def look(state):
        seen.append(state)

    supervise(chain(nodes("a"), nodes("b")), node_checks={"b": look}).run({"text": "in"})
    assert seen == [{"log": ["a", "b"], "text": "in"}]


def test_check_of_a_task_sees_its_result(supervise):
    model = slips()
    add = task(name="add")(lambda: model.invoke("Add.").text)
    workflow = entrypoint()(lambda _: add().result())
    assert supervise(workflow, node_checks={"add": total_is_right}).run(1).output == "total 42"


def test_misspelt_node_is_warned_of(nodes):
    run = Supervisor(chain(nodes("plan")), node_checks={"plna": total_is_right}).run({"log": []})
    assert run.warnings == ["node_checks names 'plna', which is no node of this workflow."]
    with pytest.raises(UsageError, match="maps node names"):
        Supervisor(chain(nodes("plan")), node_checks=[total_is_right])


def test_policy_check_on_a_node_sees_its_input(nodes):
    graph = chain(nodes.asking("add", slips()), nodes("send"))
    policy = {"version": 1, "nodes": {"send": {"check": "total_is_right"}}}
    run = Supervisor(graph, policy=policy, tool_checks=[total_is_right]).run({"log": []})
    assert (run.status, nodes.ran["send"]) == ("recovered", 1)
