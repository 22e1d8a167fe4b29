"""Earlier runs of a workflow reorder suspects and rungs, and lend no text."""

import json
import os
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from recovery import Supervisor, effect
from recovery.cli.app import app
from recovery.store.sql import SqlJournal
from tests.supervisor.kit import Nodes, chain, scripted

AGENTS = ("first", "second", "third", "fourth")


class Team:
    """Scripted agents, of which one errs on some tasks until its prompt has any note."""

    def __init__(self, db, verify=lambda state: "91" not in repr(state["log"]), **options):
        self.faulty, self.prompts = "third", []
        self.options = {"verify": verify, "db": db, "name": "team", **options}
        self.graph = chain(*map(self._agent, AGENTS))

    def _agent(self, name):
        def script(prompt):
            self.prompts.append(prompt)
            errs = name == self.faulty and "hard" in prompt and prompt.endswith("Go.")
            return "It comes to 91." if errs else f"It comes to {len(name)}."

        model = scripted(script)
        return name, lambda state: {"log": [model.invoke(f"{name}: {state['text']}. Go.").text]}

    def run(self, task, **options):
        self.prompts.clear()
        with Supervisor(self.graph, **self.options | options) as supervisor:
            return supervisor.run({"text": task})


@pytest.fixture
def db(tmp_path):
    """A file of its own, or under `make test-servers` a PostgreSQL URL."""
    return os.environ["RECOVERY_DB"] if "://" in os.environ["RECOVERY_DB"] else tmp_path / "runs.db"


def guided(run):
    steps = run.attempts[0].trace.steps
    return [steps[change.step].node for change in run.attempts[1].repair.changes]


def test_a_wide_repair_teaches_which_step_to_repair_alone(db):
    team = Team(db)
    assert len(guided(team.run("hard task 1"))) > 1
    run = team.run("hard task 2")
    assert (run.status, run.repairs, guided(run)) == ("recovered", 1, ["third"])
    assert "1 earlier run" in run.attempts[0].diagnosis.suspects[0].reason


@pytest.mark.parametrize(
    "options", [{"name": "another"}, {"policy": {"attribution": {"learn": False}}}]
)
def test_nothing_is_learnt_from_another_workflow_or_against_the_policy(db, options):
    team = Team(db)
    team.run("hard task 1")
    assert len(guided(team.run("hard task 2", **options))) > 1


def test_a_step_that_erred_only_when_guided_is_not_learnt_as_the_cause(db):
    def agent(name):
        def script(prompt):
            if name == "first":
                errs = prompt.endswith("Go.")
            else:
                errs = name == "third" and "Redo" in prompt
            return f"It comes to {91 if errs else len(name)}."

        model = scripted(script)
        return name, lambda state: {"log": [model.invoke(f"{state['text']}. Go.").text]}

    team = Team(db)
    team.graph = chain(*map(agent, AGENTS))
    earlier = team.run("task 1")
    assert (earlier.status, earlier.repairs, "third" in guided(earlier)) == ("recovered", 2, True)
    run = team.run("task 2")
    assert (run.repairs, guided(run)) == (1, ["first"])


def test_a_stale_label_costs_a_repair_and_is_then_outweighed(db):
    team = Team(db)
    team.run("hard task 1")
    team.faulty = "first"
    assert team.run("hard task 2").status == "recovered"
    assert team.run("hard task 3").repairs == 1


def test_strong_new_evidence_outranks_a_label(db):
    def verify(state):
        assert not (wrong := [n for n in ("4711", "9155") if n in repr(state)]), f"got {wrong[0]}"

    nodes, wrong = Nodes(), {}

    def agent(name):
        model = scripted(lambda p: wrong.get(name, "fine") if p.endswith(f"{name}.") else "fine")
        return nodes.asking(name, model)

    with Supervisor(chain(*map(agent, AGENTS)), verify=verify, db=db) as supervisor:
        for name, value in [("second", "4711"), ("fourth", "9155")]:
            wrong.clear()
            wrong[name] = value
            assert guided(supervisor.run({})) == [name]


@pytest.mark.parametrize(
    ("ladder", "first"),
    [(["retry", "revise_prompt"], "revise_prompt"), (["retry", "abort", "revise_prompt"], "retry")],
)
def test_the_rung_that_worked_goes_first_where_the_policy_permits(db, ladder, first):
    def verify(state):
        assert "91" not in repr(state["log"]), "got '91'"

    team = Team(db, verify)
    earlier = team.run(
        "hard task 1",
        policy={"rules": [{"do": ["retry", "revise_prompt"]}], "budget": {"repairs": 9}},
    )
    assert (earlier.status, earlier.attempts[1].repair.action) == ("recovered", "retry")
    run = team.run("hard task 2", policy={"rules": [{"do": ladder}]})
    assert run.attempts[1].repair.action == first


def test_a_successful_run_on_the_same_input_points_to_the_step_that_differs(db):
    team = Team(db)
    team.faulty = None
    assert team.run("hard task 1").status == "succeeded"
    team.faulty = "second"
    assert team.run("hard task 1").attempts[0].diagnosis.suspects[0].agent == "second"


def test_a_tool_that_successful_runs_call_is_missed(db):
    @effect("none")
    def look_up(query):
        return "found"

    model = scripted(lambda prompt: "skip" if prompt == "lazy" else "search")
    nodes = Nodes()

    def research(state):
        return {"log": [look_up("x") if model.invoke(state["text"]).text == "search" else "none"]}

    graph = chain(nodes.asking("a", model), research, nodes.asking("c", model))
    with Supervisor(graph, verify=lambda state: "found" in state["log"], db=db) as supervisor:
        for task in ("one", "two", "three"):
            supervisor.run({"text": task})
        run = supervisor.run({"text": "lazy"})
    assert guided(run) == ["research"]
    assert "Call look_up" in run.attempts[1].repair.guidance


def test_an_effect_that_successful_runs_have_is_not_ordered(db):
    @effect("irreversible")
    def refund():
        return "paid"

    model = scripted(lambda prompt: "decline" if prompt.startswith("late") else "refund")

    def clerk(state):
        return {"log": [refund() if model.invoke(state["text"]).text == "refund" else "no"]}

    with Supervisor(chain(clerk), verify=lambda state: "paid" in state["log"], db=db) as supervisor:
        for task in ("one", "two", "late"):
            run = supervisor.run({"text": task})
    assert "did not call refund" in run.attempts[0].diagnosis.suspects[0].reason
    assert not any("Call refund" in prompt for prompt in model.prompts)


def test_no_text_of_one_run_reaches_another(db):
    def verify(state):
        assert "91" not in repr(state["log"]), f"wrong for '{state['text']}'"

    team = Team(db, verify)
    team.run("easy task of Zebulon")
    assert "Zebulon" in team.run("hard task of Zebulon").attempts[1].repair.guidance
    run = team.run("hard task of Ann")
    assert run.status == "recovered"
    assert "zebulon" not in f"{run.model_dump_json()} {team.prompts}".lower()


def test_a_step_is_told_which_of_its_fields_was_mended_before(db):
    def script(prompt):
        rate = 70 if prompt.endswith("Go.") else 90
        return f"guest: {prompt.split()[0]}; room rate: {rate}; nights: 12"

    model = scripted(script)
    graph = chain(("clerk", lambda state: {"log": [model.invoke(f"{state['text']} Go.").text]}))
    with Supervisor(graph, verify=lambda state: ": 90" in state["log"][0], db=db) as supervisor:
        first, second = (supervisor.run({"text": name}) for name in ("Zebulon", "Ann"))
    assert "room rate" not in first.attempts[1].repair.guidance
    told = second.attempts[1].repair.guidance
    assert [word in told for word in ("room rate", "nights", "90", "Zebulon")] == [1, 0, 0, 0]


def test_a_healthy_run_reads_no_other_run(db, monkeypatch):
    team = Team(db)
    team.run("hard task 1")
    for method in ("outlines", "runs", "load"):
        monkeypatch.setattr(SqlJournal, method, None)
    assert team.run("easy task").status == "succeeded"


@pytest.mark.sqlite
def test_a_damaged_earlier_run_does_not_stop_a_repair(db):
    team = Team(db)
    team.run("hard task 1")
    with closing(sqlite3.connect(db)) as connection, connection:
        connection.execute("UPDATE attempts SET failure = '{'")
    assert team.run("hard task 2").status == "recovered"


def test_stats_say_who_fails_and_what_mends_it(db):
    team = Team(db)
    runs = [team.run(task) for task in ("hard task 1", "hard task 2", "hard task 3", "easy")]
    team.run("easy", name="[red]other")

    def stats(*options):
        result = CliRunner().invoke(app, ["stats", "--db", str(db), *options])
        assert result.exit_code == 0, result.output
        return result.stdout

    [found] = json.loads(stats("--json", "--name", "team"))
    assert (found["runs"], found["statuses"]) == (4, {"recovered": 3, "succeeded": 1})
    top = found["agents"][0]
    assert (top["agent"], top["confirmed"], top["example"]) == ("third", 2, runs[2].id)
    repair = found["repairs"][0]
    assert [repair[key] for key in ("agent", "tried", "worked")] == ["third", 2, 2]
    assert repair["usage"]["tokens"] == sum(run.attempts[1].usage.tokens for run in runs[1:3])
    assert found["repair_usage"]["tokens"] == sum(
        row["usage"]["tokens"] for row in found["repairs"]
    )
    assert all(words in stats() for words in ("[red]other", "3 recovered", "revise_prompt"))
    assert "No runs match" in stats("--name", "nobody")


@pytest.mark.sqlite
def test_stats_refuse_a_store_that_is_not_there(db):
    assert CliRunner().invoke(app, ["stats", "--db", str(db)]).exit_code == 2
    assert not db.exists()
