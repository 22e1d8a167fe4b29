import os
import subprocess
import sys
from contextlib import closing

import pytest

from recovery.store import open_journal
from recovery.values import Status
from tests.store.samples import repaired_run, start, store


@pytest.fixture
def journal():
    with closing(open_journal()) as journal:
        yield journal


def test_json_is_what_python_gets(cli, journal):
    run, entries = repaired_run()
    store(journal, run, entries)
    assert cli("runs", "--json") == [journal.runs()[0].model_dump(mode="json")]
    whole = run.model_dump(mode="json")
    assert cli("show", "ru", "--json") == whole
    assert cli("show", "ru", "--attempt", "1", "--json") == whole["attempts"][0]
    assert cli("show", "ru", "--step", "2", "--json") == whole["attempts"][1]["trace"]["steps"][2]


def test_show_tells_the_story(cli, journal):
    store(journal, *repaired_run(text="Oslo"))
    shown = " ".join(cli("show", "run-1").split())
    for fact in (
        "failed verifier Oslo",
        "blamed writer, step 1 (team/write): tool_call/bad_arguments, confidence 0.80 It wrote",
        "Attempt 2: revise_prompt rule policy.yaml:7",
        "Mend Oslo",
        "kept 2 steps: team/write x2 ran again 1 step: review replayed 1 model call",
        'done pay {"to": "Oslo"} irreversible',
        "warning Oslo",
        "draft: Oslo",
    ):
        assert fact in shown


@pytest.mark.parametrize("options", [(), ("--attempt", "1"), ("--step", "0")])
def test_a_runs_text_is_masked_and_never_interpreted(cli, journal, options):
    secret = "sk-" + "a1B2" * 8
    store(journal, *repaired_run(text=f"[/b]:smile:\x1b[2J\ud83d {secret} "))
    shown = cli("show", "run-1", *options)
    assert r"[/b]:smile:\x1b[2J\ud83d" in shown
    assert "\x1b" not in shown
    assert "a1B2" not in shown + str(cli("show", "run-1", *options, "--json"))


def test_runs_filters_and_says_when_it_stops_short(cli, journal):
    for n in range(60):
        start(journal, f"run-{n}", name=f"flow-{n % 2}", thread_id=str(n % 3), status=Status.FAILED)
    lines = cli("runs").splitlines()
    assert lines[1].split()[:3] == ["run-59", "failed", "flow-1"]
    assert (len(lines), "--limit" in lines[-1]) == (52, True)
    assert len(cli("runs", "--json")) == 60
    found = cli("runs", "--name", "flow-0", "--thread", "0", "--limit", "2", "--json")
    assert [run["id"] for run in found] == ["run-54", "run-48"]
    assert cli("runs", "--status", "paused", "--json") == []


@pytest.mark.sqlite
def test_reading_creates_no_store(cli, folder):
    assert cli("runs", "--json") == []
    for command in (["runs", "--db", "typo.db"], ["show", "a"], ["prune", "--keep", "1"]):
        assert "no store" in cli(*command, status=2)
    assert list(folder.iterdir()) == []


def test_prune(cli, journal):
    for status in (Status.FAILED, Status.SUCCEEDED, Status.PAUSED):
        start(journal, str(status), status=status)
    assert cli("prune", "--older-than", "30d", "--json") == []
    assert "Would delete 2 runs" in cli("prune", "--keep", "0", "--dry-run")
    assert cli("prune", "--status", "failed", "--json") == ["failed"]
    assert [run.id for run in journal.runs()] == ["paused", "succeeded"]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("show nope", "has no run 'nope'"),
        ("show run-1 --attempt 0", "Give 1 to 2"),
        ("show run-1 --step -1", "Give 0 to 2"),
        ("runs --status done", "one of running, succeeded"),
        ("runs --db mysql://me:hunter2@db.invalid/x", "mysql:// URL"),
        ("prune", "Say which runs"),
        ("prune --older-than 30", "such as 30d"),
        ("prune --status paused", "never pruned"),
        ("resume run-1 --decision maybe", "run-anyway"),
        ("resume run-1 --decision guidance", "go together"),
        ("resume run-1 --result 1", "--decision happened"),
        ("resume run-1 --answer 1", "not paused"),
    ],
)
def test_bad_input(cli, journal, command, message):
    store(journal, *repaired_run())
    assert message in cli(*command.split(), status=2)
    assert len(journal.runs()) == 1


IMPORTS = """
import sys
from recovery.cli import main
for arguments in (["--help"], ["runs"], ["show", "run-1"]):
    try:
        main(arguments)
    except SystemExit as exit:
        assert not exit.code
slow = {"langgraph", "langchain_core", "litellm", "numpy", "sqlite_utils"} & set(sys.modules)
assert not slow, slow
"""


def test_help_and_readers_import_nothing_slow(journal):
    store(journal, *repaired_run())
    done = subprocess.run([sys.executable, "-c", IMPORTS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_pipe_that_is_not_utf8_gets_other_characters_spelled_out(journal):
    start(journal, "a", name="Tromsø")
    command, ascii_only = [sys.executable, "-m", "recovery", "runs"], {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, env=os.environ | ascii_only, capture_output=True, check=True)
    assert rb"Troms\xf8" in done.stdout
