"""The demos under the supervisor, and the command that shows them."""

import json
from collections import Counter

import pytest
from typer.testing import CliRunner

from recovery.cli.app import app
from recovery.demos.catalog import DEMOS, find_demo, run_demo
from recovery.demos.scripted.model import ScriptedChat
from recovery.store import open_journal

NAMES = [demo.name for demo in DEMOS]


def recovery(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], env={"COLUMNS": "80"})


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Each demo's run, and how often each of its agents was asked."""

    def outcome(demo):
        asked = Counter()

        def counting(role):
            return lambda prompt: asked.update([role]) or demo.agents[role](prompt)

        llm = ScriptedChat(agents={role: counting(role) for role in demo.agents})
        return run_demo(demo, llm=llm, db=tmp_path_factory.mktemp("runs") / "runs.db"), asked

    return {demo.name: outcome(demo) for demo in DEMOS}


@pytest.mark.parametrize("name", NAMES)
def test_the_demo_fails_and_is_recovered_without_starting_over(outcomes, name):
    run, _ = outcomes[name]
    assert run.status == "recovered"
    assert any(step.kept for step in run.attempts[-1].trace.steps)
    assert [verdict.passed for verdict in run.attempts[-1].trace.checks] == [True]
    assert run.warnings == []


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("planning", "planner"),
        ("coordination", "editor"),
        ("tool_call", "refunds/write_query"),
        ("verification", "reviewer"),
    ],
)
def test_the_step_at_fault_is_blamed_in_the_demos_category(outcomes, name, path):
    first = outcomes[name][0].attempts[0]
    suspect = first.diagnosis.suspects[0]
    assert ("/".join(first.trace.steps[suspect.step].path), suspect.category) == (path, name)


def test_the_other_analysts_are_not_asked_again(outcomes):
    assert outcomes["tool_call"][1] == {"analyst": 4, "explainer": 3, "report writer": 1}


def test_the_booking_is_undone_and_the_email_is_sent_once(outcomes):
    run, _ = outcomes["effects"]
    assert [(effect.tool, effect.state) for effect in run.effects] == [
        ("book_hotel", "undone"),
        ("send_email", "done"),
        ("book_hotel", "done"),
    ]
    assert run.attempts[-1].trace.checks[0].message == (
        "The hotel database has Grand Tejo (240 EUR) as cancelled,"
        " Casa Azul (135 EUR) as confirmed. The outbox holds 1 email."
    )


@pytest.mark.parametrize("name", NAMES)
def test_with_guidance_withheld_every_repair_fails(name, tmp_path):
    demo, guidance, withheld = find_demo(name), set(), []

    def note_guidance(event):
        if event.repair:
            guidance.update(change.guidance for change in event.repair.changes if change.guidance)

    def without_guidance(agent):
        def answer(prompt):
            for text in sorted(guidance, key=len, reverse=True):
                if text in prompt:
                    withheld.append(text)
                    prompt = prompt.replace(text, "")
            return agent(prompt)

        return answer

    llm = ScriptedChat(agents={role: without_guidance(a) for role, a in demo.agents.items()})
    run = run_demo(demo, llm=llm, db=tmp_path / "runs.db", on_event=note_guidance)
    assert withheld
    assert run.status == "failed"
    assert {attempt.failure.kind for attempt in run.attempts} == {run.attempts[0].failure.kind}


def test_the_command_tells_every_story_in_80_columns_and_stores_the_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("RECOVERY_MODEL", "no-such-provider/must-not-be-called")
    result = recovery("demo", "--db", tmp_path / "runs.db")
    assert result.exit_code == 0, result.output
    assert result.stdout.startswith("The agents are scripted")
    *lines, command = result.stdout.splitlines()
    assert max(map(len, lines)) <= 80
    for label in ("failed", "blamed", "why", "rule", "kept", "ran again", "verified"):
        assert sum(line.startswith(f"  {label} ") for line in lines) >= len(DEMOS), label
    assert "warning" not in result.stdout
    journal = open_journal(tmp_path / "runs.db")
    assert [run.name for run in reversed(journal.runs())] == [demo.title for demo in DEMOS]
    journal.close()
    assert "business-trip" in recovery(*command.split()[1:]).stdout


def test_json_is_the_run_alone(tmp_path):
    result = recovery("demo", "Tool-Call", "--json", "--db", tmp_path / "runs.db")
    assert json.loads(result.stdout)["status"] == "recovered"
    assert "scripted" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["planing"], "Did you mean planning?"), (["--api-base", "url"], "with --model")],
)
def test_bad_input_is_refused(arguments, message, tmp_path):
    result = recovery("demo", *arguments, "--db", tmp_path / "runs.db")
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / "runs.db").exists()


@pytest.mark.parametrize(("name", "model"), [("effects", "gpt-4o"), ("planning", "no-tools")])
def test_the_same_graph_runs_on_a_served_model(server, tmp_path, name, model):
    agents = find_demo(name).agents

    def answer(prompt, request):
        roles = [role for role in agents if prompt.startswith(f"You are the {role}")]
        return agents[roles[0]](prompt) if roles else "As a judge, I have no opinion."

    server.answer = answer
    served = ["--model", f"openai/{model}", "--api-base", server.url]
    result = recovery("demo", name, *served, "--json", "--db", tmp_path / "runs.db")
    run = json.loads(result.stdout)
    assert run["status"] == "recovered"
    assert run["usage"]["tokens"] == 10 * len(server.requests)
    assert "scripted" not in result.stderr


def test_a_refused_key_ends_the_demo_with_the_reason(server, tmp_path):
    def answer(prompt, request):
        raise server.Refusal(401, "Incorrect API key")

    server.answer = answer
    served = ["--model", "openai/local", "--api-base", server.url]
    result = recovery("demo", *served, "--db", tmp_path / "runs.db")
    assert result.exit_code == 1
    assert "Incorrect API key" in " ".join(result.stdout.split())
    assert len(server.requests) == 1
