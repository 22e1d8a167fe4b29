"""The command line, on the runs of a function."""

import json
from pathlib import Path

import pytest

from tests.cli.conftest import cli, folder  # noqa: F401
from tests.functions.shop import RIGHT, TASK, model

FILE = "tests.functions.agent"


@pytest.fixture
def command(cli, server):  # noqa: F811
    server.answer = model
    return cli


@pytest.mark.parametrize("given", [TASK, {"task": TASK}])
def test_run_show_and_report(command, given):
    run = command("run", f"{FILE}:agent", "--input", json.dumps(given), "--label", "a=b", "--json")
    assert (run["status"], run["output"], run["labels"]) == ("recovered", RIGHT, {"a": "b"})
    assert "refund" in command("show", run["id"])
    command("report", run["id"], "--output", "report.html")
    assert RIGHT in Path("report.html").read_text()


def test_a_missing_input_is_refused(command):
    assert "missing a required argument: 'task'" in command("run", f"{FILE}:agent", status=2)


def test_an_escalated_run_is_in_the_inbox_until_it_is_given_up(command):
    command("run", f"{FILE}:bare_agent", "--input", json.dumps(TASK), "--run-id", "r", status=1)
    assert "refund" in command("inbox", status=1)
    command("resume", "r", "--decision", "give_up", status=1)
    assert Path("done.txt").read_text() == "refund\n"
