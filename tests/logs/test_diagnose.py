import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from recovery.cli.app import app
from recovery.cli.output import console
from recovery.cli.render import print_diagnosis
from recovery.logs import diagnose, read_log
from recovery.logs.diagnosis import failure_of
from recovery.report.page import render_log
from recovery.values import Diagnosis, Suspect
from tests.logs.samples import CHAT, request

MALFORMED = [
    *CHAT[:2],
    {"role": "assistant", "content": "Let me look."},
    {"role": "user", "content": "Go on."},
    {"role": "assistant", "tool_calls": [request("a", "fare", '{"city": "Os')]},
]


@pytest.fixture(autouse=True)
def no_model(monkeypatch):
    monkeypatch.delenv("RECOVERY_MODEL", raising=False)


def command(*arguments):
    return CliRunner().invoke(app, ["diagnose", *map(str, arguments)])


def test_json_is_the_diagnosis_with_the_message_index(write):
    path = write(MALFORMED)

    result = command(path, "--json")

    printed = Diagnosis.model_validate_json(result.stdout)
    assert result.exit_code == 0
    assert printed == diagnose(path) == diagnose(read_log(path))
    assert (printed.suspects[0].step, printed.suspects[0].category) == (4, "tool_call")


def test_a_logs_text_stays_text(write):
    log = [{"role": "assistant", "name": "[red]x[/]\x1b[2J", "content": "hello"}]

    result = command(write(log), "--failure", "[bold]wrong")

    assert "[red]x[/]" in result.stdout
    assert "[bold]wrong" in result.stdout
    assert "\x1b" not in result.stdout


def test_the_method_is_told_the_failure_and_the_policy(write):
    seen = []

    def mine(trace, failure, context):
        seen.append((failure.kind, failure.message, context.planner, context.tokens))
        return Diagnosis(abstained="just looking")

    policy = {
        "version": 1,
        "attribution": {"method": "mine"},
        "planner": "boss",
        "budget": {"tokens": 900},
        "rules": [{"do": ["page_someone"]}],
    }
    options = {"policy": policy, "attributors": {"mine": mine}}
    diagnose(write(CHAT), **options)
    diagnose(write(CHAT), failure="Tromsø costs more", **options)
    diagnose(write(CHAT), method="evidence", **options)

    assert seen == [("log", "", "boss", 900), ("log", "Tromsø costs more", "boss", 900)]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--method", "pannel"], "panel"),
        (["--method", "panel"], "--model"),
        (["--window", "4096"], "--model"),
        (["--coverage", "80"], "between 0 and 1"),
        (["--policy", "absent.yaml"], "absent.yaml"),
        (["--trace", "zzz"], "no traces match"),
    ],
)
def test_bad_input_exits_with_2(write, options, cause):
    result = command(write(CHAT), "--json", *options)

    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_diagnosing_without_a_model_imports_nothing_slow(write):
    script = (
        "import json, sys; from recovery.logs import diagnose; diagnose(sys.argv[1]);"
        "print(json.dumps(sorted({'litellm', 'langgraph', 'langchain_core'} & set(sys.modules))))"
    )

    printed = subprocess.check_output([sys.executable, "-c", script, write(CHAT)])

    assert json.loads(printed) == []


@pytest.mark.parametrize(
    ("confidences", "level"),
    [([0.3, 0.29, 0.25, 0.1], 3), ([0.6, 0.3, 0.29], 0), ([0.4], 0), ([], 0)],
)
def test_suspects_that_are_about_level_are_shown_as_such(write, confidences, level):
    suspects = [
        Suspect(step=step, agent="a", category="unknown", reason="Odd.", confidence=confidence)
        for step, confidence in enumerate(confidences)
    ]
    diagnosis, trace = Diagnosis(suspects=suspects), read_log(write(CHAT))

    with console.capture() as printed:
        print_diagnosis(diagnosis, trace)
    page = render_log(trace, failure_of(trace), diagnosis)

    assert diagnosis.about_level == suspects[:level]
    assert ("about level" in printed.get()) is ("blamed" not in printed.get()) is bool(level)
    assert (f"{level} suspects are about level" in page) is bool(level)
    assert ("The likeliest cause" in page) is bool(suspects and not level)
