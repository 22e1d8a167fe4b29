"""`recovery suggest`, and the demo of it."""

import json
import sys

import pytest
from ruamel.yaml import YAML
from typer.testing import CliRunner

from recovery.cli.app import app

TARGET = "tests.suggest.test_suggest:intake"
CHECK = "tests.suggest.test_suggest:is_iso"


@pytest.fixture
def recovery(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])

    def call(*arguments, status=0):
        result = CliRunner().invoke(app, [*arguments, "--db", str(tmp_path / "runs.db")])
        assert result.exit_code == status, result.output
        return result

    return call


def run(recovery, task, *options):
    given = json.dumps({"task": task})
    result = recovery("run", TARGET, "--verify", CHECK, "-i", given, "--json", "-q", *options)
    return json.loads(result.stdout)


def test_the_printed_lines_are_a_policy_that_works(recovery, tmp_path):
    ids = [run(recovery, task)["id"] for task in ("Ada 3 May", "Bo 4 June", "Cy 5 July")]
    result = recovery("suggest")
    assert "fixed 3 of 3, broke 0 of 0" in result.stdout
    assert "fixed 0 of 3" in result.stdout
    assert all(id in result.stdout for id in ids)
    assert "6/6 trials, 90 of 200,000 tokens" in result.stderr
    lines = result.stdout[result.stdout.index("nodes:") :]
    (tmp_path / "policy.yaml").write_text(f"version: 1\n{lines}")
    again = run(recovery, "Di 6 May", "--policy", str(tmp_path / "policy.yaml"))
    assert again["status"] == "succeeded"

    named = recovery("suggest", TARGET, "--verify", CHECK, "--json", "-q")
    found = json.loads(named.stdout)
    assert (found["suggestions"][0]["fixed"], named.stderr) == (3, "")
    assert YAML(typ="safe").load(found["policy_lines"]) == YAML(typ="safe").load(lines)
    assert "began with" in recovery("suggest", TARGET, "-q").stdout.replace("\n", " ")


def test_it_says_what_it_lacks(recovery):
    recovery("suggest", status=2)
    run(recovery, "Ada 3 May")
    assert "nothing to suggest" in recovery("suggest").stdout
    assert "`samples` is 1" in recovery("suggest", "--samples", "1", status=2).stderr
    run(recovery, "Ada 3 May", "--name", "other")
    assert "Give --name" in recovery("suggest", status=2).stderr


def test_the_demo_goes_from_repairs_to_passing_first_time(recovery, monkeypatch):
    monkeypatch.setenv("RECOVERY_MODEL", "no-such-provider/must-not-be-called")
    told = recovery("demo", "suggest").stdout
    assert "Payments: 6 before the trials, 6 after." in told
    assert "Passed at the first attempt: 2 of 6, then 4 of 4." in told
    again = json.loads(recovery("demo", "suggest", "--json").stdout)
    assert [run["repairs"] for run in again["before"]] == [1, 0, 1, 1, 0, 1]
    assert again["suggestions"][0]["fixed"] == 4
