"""Earlier runs move the search's priors, and lend no text. The agents are scripted."""

import json
import os
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from recovery import Supervisor, Verdict
from recovery.cli.app import app
from recovery.store.sql import SqlJournal
from tests.search.models import Replying
from tests.supervisor.kit import chain

AGENTS = ("first", "second", "third", "fourth")


@pytest.fixture
def db(tmp_path):
    """A file of its own, or under `make test-servers` a PostgreSQL URL."""
    return os.environ["RECOVERY_DB"] if "://" in os.environ["RECOVERY_DB"] else tmp_path / "runs.db"


class Team:
    """One agent errs until its prompt has any note."""

    def __init__(self, db, verify=lambda state: "91" not in repr(state["log"])):
        self.faulty = "third"
        self.options = {"verify": verify, "db": db, "name": "team"}
        self.model = Replying(script=self.reply, temperature=0)
        self.graph = chain(*map(self._agent, AGENTS))

    def reply(self, prompt):
        errs = prompt.startswith(self.faulty) and prompt.endswith("Go.")
        return f"It comes to {91 if errs else 5}."

    def _agent(self, name):
        return name, lambda s: {"log": [self.model.invoke(f"{name}\n{s['text']}. Go.").text]}

    def run(self, task, **options):
        self.model.prompts.clear()
        with Supervisor(self.graph, **self.options | options) as supervisor:
            return supervisor.run({"text": task})


def first_suspect(run):
    return run.attempts[0].diagnosis.suspects[0]


def test_a_step_that_is_always_at_fault_comes_to_be_repaired_first_and_for_less(db):
    team = Team(db)
    first, *_, last = (team.run(f"task {name}") for name in "abcd")
    assert (first_suspect(last).agent, last.status, last.repairs) == ("third", "recovered", 1)
    assert "3 earlier runs" in first_suspect(last).reason
    assert last.usage.tokens < first.usage.tokens
    assert not any("task a" in prompt for prompt in team.model.prompts)


@pytest.mark.parametrize(
    "options", [{"name": "another"}, {"policy": {"attribution": {"learn": False}}}]
)
def test_nothing_is_learnt_from_another_workflow_or_against_the_policy(db, options):
    team = Team(db)
    team.run("task a")
    assert "earlier run" not in first_suspect(team.run("task b", **options)).reason


def test_a_fault_that_has_moved_is_still_found(db):
    team = Team(db)
    team.run("task a")
    team.faulty = "first"
    assert team.run("task b").status == "recovered"


def test_evidence_in_this_run_outranks_an_earlier_one(db):
    def verify(state):
        assert "91" not in repr(state["log"]), "got '91'"

    team = Team(db, verify)
    team.run("task a")
    team.faulty = "fourth"
    assert first_suspect(team.run("task b")).agent == "fourth"


def test_a_node_that_guidance_never_mends_comes_to_be_drawn_again_first(db):
    def script(prompt):
        return "5" if prompt.endswith("Go.") and model.prompts.count(prompt) > 1 else "91"

    def verify(state):
        assert state["log"] == ["5"], "the total is off"

    model = Replying(script=script, temperature=1)
    graph = chain(
        ("add", lambda s: {"log": [model.invoke(f"{'Add. ' * 400}{s['text']} Go.").text]})
    )
    with Supervisor(graph, verify=verify, db=db) as supervisor:
        first, *_, last = (supervisor.run({"text": task}) for task in "abc")
    assert (first.status, first.attempts[1].repair.action) == ("recovered", "revise_prompt")
    assert [attempt.repair.action for attempt in last.attempts[1:]] in (["retry"], ["restart"])


def test_a_healthy_run_reads_no_other_run(db, monkeypatch):
    team = Team(db)
    team.run("task a")
    for method in ("outlines", "runs", "load"):
        monkeypatch.setattr(SqlJournal, method, None)
    team.faulty = "nobody"
    assert team.run("task b").status == "succeeded"


def test_stats_say_who_fails_and_what_mends_it(db):
    def verify(state):
        return Verdict("91" not in repr(state["log"]), "got '91'")

    team = Team(db, verify)
    runs = [team.run(f"task {name}") for name in "abc"]
    team.faulty = "nobody"
    team.run("task d")
    team.run("task e", name="[red]other")

    def stats(*options):
        result = CliRunner().invoke(app, ["stats", "--db", str(db), *options])
        assert result.exit_code == 0, result.output
        return result.stdout

    [found] = json.loads(stats("--json", "--name", "team"))
    assert (found["runs"], found["statuses"]) == (4, {"recovered": 3, "succeeded": 1})
    top = found["agents"][0]
    assert (top["agent"], top["confirmed"], top["example"]) == ("third", 3, runs[2].id)
    repair = found["repairs"][0]
    assert [repair[key] for key in ("agent", "tried", "worked")] == ["third", 3, 3]
    assert repair["usage"]["tokens"] == sum(run.attempts[1].usage.tokens for run in runs)
    assert found["repair_usage"]["tokens"] == sum(
        row["usage"]["tokens"] for row in found["repairs"]
    )
    assert all(words in stats() for words in ("[red]other", "3 recovered", "revise_prompt"))
    assert "No runs match" in stats("--name", "nobody")


@pytest.mark.sqlite
def test_stats_refuse_a_store_that_is_not_there(db):
    assert CliRunner().invoke(app, ["stats", "--db", str(db)]).exit_code == 2
    assert not db.exists()


def test_an_earlier_run_that_cannot_be_read_is_passed_over(tmp_path):
    team = Team(tmp_path / "runs.db")
    team.run("task a")
    with closing(sqlite3.connect(tmp_path / "runs.db")) as connection, connection:
        connection.execute("UPDATE attempts SET diagnosis = '{'")
    assert team.run("task b").status == "recovered"
