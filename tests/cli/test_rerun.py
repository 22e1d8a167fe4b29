"""`recovery rerun` and `recovery replay`."""

import sys

import pytest

from recovery import Supervisor, testing
from tests.supervisor.kit import Nodes, chain

WORKFLOW = """
from recovery import Supervisor
from tests.rerun.desk import Desk

desk = Desk()
graph = desk.graph({prompt!r})
supervisor = Supervisor(graph, name="desk")
"""
ASK = '{"messages": [{"role": "user", "content": "Refund order 7."}]}'


@pytest.fixture
def write(folder):
    def with_prompt(prompt):
        sys.modules.pop("refunds", None)
        (folder / "refunds.py").write_text(WORKFLOW.format(prompt=prompt))

    with_prompt("You refund orders.")
    yield with_prompt
    sys.modules.pop("refunds", None)


def start(cli, run_id):
    cli("run", "refunds.py:supervisor", "-i", ASK, "--run-id", run_id, "--label", "team=a")


def test_rerun(cli, write, folder):
    start(cli, "first")
    plan = cli("rerun", "fir", "--step", "refund", "--guidance", "Refund 35.", "--dry-run")
    assert "would keep 2 steps: model, tools" in " ".join(plan.split())
    assert 'refund {"order": 7, "amount": 40}' in plan
    assert cli("rerun", "first", "--step", "4", "--dry-run", "--json")["crosses"] == []
    assert "Give one of these indexes" in cli("rerun", "first", "--step", "model", status=2)

    again = cli("rerun", "first", "--failure", "the date is not in ISO form", "--json")
    assert (again["status"], again["parent"]) == ("recovered", "first")
    assert "rerun of" in cli("show", again["id"])
    assert again["id"] in cli("show", "first")
    assert [run["parent"] for run in cli("runs", "--json")] == ["first", None]
    cli("report", again["id"], "-o", "page.html")
    assert "rerun of <code>first</code>" in (folder / "page.html").read_text()

    asked = cli("rerun", again["id"], "--step", "2", "--guidance", "Refund 35.", "--json", status=1)
    assert cli("resume", asked["id"], "--decision", "happened", "--json")["status"] == "recovered"
    assert sys.modules["refunds"].desk.refunds == [40]


def test_replay(cli, write, folder):
    start(cli, "first")
    start(cli, "second")
    assert "Paid back on May 12." in cli("replay", "first", "--export", "first.json")
    assert testing.replay(sys.modules["refunds"].graph, "first.json").finished
    assert "2 the same, 0 diverged" in cli("replay", "--label", "team=a", "--export", "all")
    assert sorted(path.name for path in (folder / "all").iterdir()) == ["first.json", "second.json"]

    write("Be brief, please.")
    shown = cli("replay", "first", "second", "refunds.py:graph", status=1)
    assert '+prompt[].system: "Be brief, please."' in shown
    assert "0 the same, 2 diverged" in shown
    [result] = cli("replay", "-n", "1", "--json", status=1)
    assert (result["run_id"], result["divergences"][0]["node"]) == ("second", "model")
    assert sys.modules["refunds"].desk.done == {}

    assert "Say which runs" in cli("replay", status=2)
    assert "No run meets" in cli("replay", "--name", "other", status=2)
    assert "no attempt 2" in cli("replay", "first", "--attempt", "2", status=2)


def test_replay_leaves_out_the_runs_of_other_workflows(cli, write):
    start(cli, "first")
    Supervisor(chain(Nodes()("a"))).run({}, run_id="other")
    shown = cli("replay", "refunds.py:supervisor", "--since", "1d")
    assert "1 the same, 0 diverged, 0 refused. Left out: 1" in shown
    assert "None of those runs" in cli("replay", "refunds.py:supervisor", "-n", "1", status=2)
    assert "belongs to the workflow" in cli("replay", "other", "refunds.py:supervisor", status=2)
