import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from recovery import Supervisor
from tests.cli import workflows

FILE = workflows.__file__
TASK = ("--input", '{"task": "Name a city"}')


def executions():
    return Path("executions.txt").read_text().split()


def test_a_repair_is_run_shown_and_stored(cli):
    shown = cli("run", f"{FILE}:graph", *TASK, "--verify", f"{FILE}:is_loud", "--run-id", "r1")
    assert executions() == ["look_up", "write", "write"]
    for fact in ("paris is not in capitals", "blamed", "rule", "1 step: look_up", "answer: PARIS"):
        assert fact in shown
    assert cli("show", "r1", "--json")["status"] == "recovered"


def test_a_failed_run_exits_with_1_and_resuming_it_runs_nothing(cli):
    run = cli("run", f"{FILE}:graph", *TASK, "--verify", f"{FILE}:never", "--json", status=1)
    assert run["status"] in ("failed", "escalated")
    before = executions()
    assert cli("resume", run["id"], "--json", status=1) == run
    assert executions() == before


@pytest.mark.parametrize(
    ("target", "answer"),
    [
        (f"{FILE}:builder", "paris"),
        (f"{FILE}:factory", "paris"),
        (f"{FILE}:configured", "paris"),
        (f"{FILE}:awaiting", "awaited"),
        ("tests.cli.workflows:graph", "paris"),
    ],
)
def test_kinds_of_target(cli, target, answer):
    assert cli("run", target, *TASK, "--json")["output"]["answer"] == answer


def test_a_supervisor_keeps_its_verifier_store_and_listener(cli):
    run = cli("run", f"{FILE}:supervisor", *TASK, "--json")
    assert run["status"] == "recovered"
    assert "rewind" in executions()
    assert cli("show", run["id"], "--db", "own.db", "--json") == run


@pytest.mark.parametrize("name", ["types.py", "my flow.v2.py", "pack/flow.py"])
def test_files_with_awkward_names_and_relative_imports(cli, folder, name):
    (folder / "pack").mkdir()
    (folder / "pack/__init__.py").write_text("from tests.cli.workflows import graph")
    source = "." if "/" in name else "tests.cli.workflows"
    (folder / name).write_text(f"from {source} import graph")
    assert cli("run", f"{name}:graph", *TASK, "--json")["status"] == "succeeded"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_input_from_a_file_or_a_pipe(cli, folder, encoding):
    data = '{"task": "café"}\r\n'.encode(encoding)
    (folder / "in.json").write_bytes(data)
    for source in ("@in.json", "@-"):
        run = cli("run", f"{FILE}:graph", "--input", source, "--json", stdin=data)
        assert run["output"]["task"] == "café?"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["flow.py"], "FILE.py:NAME"),
        (["missing.py:graph"], "no Python file"),
        (["no_such_module:graph"], "No module named"),
        (["broken.py:graph"], "broken.py:2: division by zero"),
        ([f"{FILE}:grahp"], "has no 'grahp'"),
        ([f"{FILE}:State"], "not a graph"),
        ([f"{FILE}:write"], "needs arguments"),
        ([f"{FILE}:graph", "--input", "{task}"], "line 1, column 2"),
        ([f"{FILE}:graph", "--input", "@missing.json"], "cannot be read"),
        ([f"{FILE}:graph", "--input", "[" * 5000 + "]" * 5000], "nested"),
        ([f"{FILE}:graph", "--input", "[1]"], "keys task, answer"),
        ([f"{FILE}:graph", "--config", "[]"], "must be a JSON object"),
        ([f"{FILE}:graph", "--verify", f"{FILE}:builder"], "Name a function"),
        ([f"{FILE}:graph", "--policy", "missing.yaml"], "missing.yaml"),
        ([f"{FILE}:graph", "--api-base", "http://127.0.0.1:1"], "--model"),
        ([f"{FILE}:graph", "--db", "broken.py"], "not a SQLite file"),
    ],
)
def test_bad_input_runs_nothing(cli, folder, arguments, message):
    (folder / "broken.py").write_text("# " + "-" * 200 + "\n1 / 0\n")
    assert message in cli("run", *arguments, status=2)
    assert not (folder / "executions.txt").exists()


@pytest.mark.sqlite
def test_a_pause_is_answered_by_id_alone_from_another_folder(cli, folder, monkeypatch):
    config = '{"configurable": {"region": "eu"}}'
    shown = cli("run", f"{FILE}:asking", *TASK, "--config", config, "--run-id", "r1")
    assert "recovery resume r1 --answer JSON" in shown
    assert "Go on?" in shown
    (folder / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    db = ("--db", "../.recovery/runs.db")
    assert "not escalated" in cli("resume", "r", *db, "--decision", "approve", status=2)
    run = cli("resume", "r", *db, "--answer", "false", "--json")
    assert run["output"]["answer"] == [False, "eu"]


def test_a_config_with_a_secret_is_asked_for_again(cli):
    config = ("--config", '{"configurable": {"region": "eu", "api_key": "hunter2hunter2"}}')
    cli("run", f"{FILE}:asking", *TASK, *config, "--run-id", "r1")
    assert not any(b"hunter2" in file.read_bytes() for file in Path(".recovery").glob("*.db"))
    assert "--config again" in cli("resume", "r1", "--answer", "1", status=2)
    assert cli("resume", "r1", "--answer", "1", *config, "--json")["output"]["answer"] == [1, "eu"]


def test_a_run_from_python_needs_its_graph_named(cli):
    with Supervisor(workflows.asking) as supervisor:
        supervisor.run({"task": "a"}, run_id="r1")
    assert "recovery resume r1 FILE.py:SUPERVISOR --answer" in cli("show", "r1")
    assert "FILE.py:SUPERVISOR" in cli("resume", "r1", "--answer", "1", status=2)
    assert cli("resume", "r1", f"{FILE}:asking", "--answer", "1", "--json")["status"] == "succeeded"


def test_ctrl_c_says_how_to_go_on(cli):
    assert "recovery resume r1" in cli("run", f"{FILE}:stopping", "--run-id", "r1", status=130)


def test_a_crash_inside_an_effect_is_escalated_and_decided(cli):
    crash = subprocess.run(
        [sys.executable, "-m", "recovery", "run", f"{FILE}:paying", *TASK, "--json"],
        env={**os.environ, "DIE_WHILE_PAYING": "1"},
        capture_output=True,
        text=True,
    )
    assert (crash.returncode, crash.stdout) == (9, "")
    assert "from Python" in crash.stderr
    assert "from a child" in crash.stderr
    (run,) = cli("runs", "--status", "running", "--json")

    shown = cli("resume", run["id"], status=1)
    assert "happened, run-anyway, give-up" in cli("resume", run["id"], "--guidance", "x", status=2)
    command = next(line for line in shown.splitlines() if "--decision happened" in line)
    arguments = shlex.split(command)[1:-1]
    run = cli(*arguments, json.dumps("receipt-7"), "--json")
    assert run["output"]["answer"] == "receipt-7"
    assert executions() == ["look_up", "pay"]


def test_the_printed_command_goes_on_after_an_outage_only_with_the_runs_checks(cli):
    Path("down").touch()
    with workflows.through_outage.with_options() as supervisor:
        assert supervisor.run({"task": "a"}, run_id="r1").status == "failed"
    Path("down").unlink()
    assert "recovery resume r1 FILE.py:SUPERVISOR" in cli("show", "r1")
    assert "verify=[is_loud]" in cli("resume", "r1", f"{FILE}:bare_through_outage", status=2)
    run = cli("resume", "r1", f"{FILE}:through_outage", "--json")
    assert (run["status"], executions()) == ("recovered", ["pay", "write", "write"])
