"""What the page says, read without a browser, and the command that writes it."""

import html
import json
import re

import pytest
from langgraph.types import interrupt
from typer.testing import CliRunner

from recovery import Supervisor, Usage
from recovery.cli.app import app
from recovery.masking import mask_data
from recovery.masking.excerpts import Excerpts
from recovery.report import render
from recovery.report.story import cause_path
from recovery.report.tokens import tokens
from tests.report import runs
from tests.supervisor.kit import HINT, Nodes, blaming, chain, nothing_bad, thread


def words(page):
    body = re.sub(r"<(script|style)\b.*?</\1>", "", page, flags=re.S)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def cli(*arguments, status=0):
    result = CliRunner().invoke(app, ["report", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_the_story_comes_first():
    text = words(render(runs.mended()))
    told = [
        "Recovered after 1 repair",
        "the result is bad",
        "Who was blamed write",
        "What mended it revise_prompt",
        "1 step kept, 1 replayed, 1 run again",
        f"The same, with this guidance: {HINT}",
        "Reply bad good",
        "Attempts and steps",
    ]
    places = [text.index(part) for part in told]
    assert places == sorted(places)


def test_the_restart_that_is_estimated_costs_what_a_real_one_does():
    again = {"restart": {"guided": False}}
    restarted = runs.mended(**blaming("write", do=[again], budget={"repairs": 1}))
    counted = tokens(runs.mended())
    assert counted["restart"] == restarted.usage.tokens == 90
    assert (counted["spent"], counted["saved"]) == (60, 30)
    assert tokens(restarted)["saved"] == 0


def test_a_costly_diagnosis_is_not_called_a_saving():
    run = runs.mended()
    run.attempts[0].diagnosis.usage = Usage(input_tokens=100)
    run.attempts[0].usage += Usage(input_tokens=100)
    assert "more than a restart 70" in words(render(run))


def test_the_path_follows_the_data_and_not_the_order():
    nodes = Nodes()
    graph = chain(
        ("source", lambda state: {"text": "0"}),
        nodes("bystander"),
        ("relay", lambda state: {"text": state["text"] + "0"}),
        ("sink", lambda state: 1 / int(state["text"])),
    )
    run = Supervisor(graph, **blaming("source", do=["abort"])).run({"log": []})
    assert cause_path(run, run.attempts[0]) == [0, 2, 3]


def test_a_node_s_check_is_named():
    text = words(render(runs.mended(node_checks={"write": nothing_bad})))
    assert "A node's check step 1, write rejected by nothing_bad" in text


def test_runs_that_were_not_mended_say_where_they_stand():
    nodes = Nodes()
    healthy = Supervisor(chain(nodes("one"))).run({"log": []})
    assert "Succeeded with no repair" in words(render(healthy))

    paused = Supervisor(chain(nodes("ask", lambda state: interrupt("Ship it?"))))
    assert "The workflow asks: Ship it?" in words(render(paused.run({"log": []}, thread())))

    waiting = words(render(runs.mended(**blaming("write", mode="approve"))))
    assert "Waiting for a decision" in waiting
    assert "What is proposed revise_prompt" in waiting

    failed = words(render(runs.mended(**blaming("title", budget={"repairs": 1}))))
    assert "Failed after 1 repair" in failed
    assert "The run failed again" in failed
    assert "What mended it" not in failed

    healthy.status, healthy.attempts[0].trace.steps = "running", []
    assert "Unfinished" in words(render(healthy))


def test_secrets_and_controls_are_nowhere_in_the_file():
    page = render(runs.awkward())
    for unwanted in (runs.KEY[8:20], runs.PASSWORD, "\x1b", "\u202e", "<img", "<!--"):
        assert unwanted not in page
    assert page.encode().count(b"</script>") == 2


def test_a_cut_leaves_no_half_of_a_secret():
    for before in [*range(2940, 3010, 7), *range(13_250, 13_330, 7)]:
        text = ("word " * 4000)[:before] + f" {runs.KEY} "
        text = text.ljust(20_000, ".")
        shown = mask_data(Excerpts(characters=9000, items=10).of(text))
        assert "left out" in shown
        assert "A1b" not in shown
        assert "3d4" not in shown


def test_the_page_grows_with_the_steps_and_not_with_their_square(long_page):
    steps = runs.debate(1000).attempts[0].trace.steps
    prompts = sum(len(m["content"]) for step in steps for m in step.model_calls[0].prompt)
    assert prompts > 100_000_000
    assert len(long_page) < 2_200_000


def test_the_command_writes_a_stored_run(tmp_path, monkeypatch):
    run = runs.mended()
    monkeypatch.chdir(tmp_path)
    cli(run.id[:6], "--output", "pages/run.html")
    assert (tmp_path / "pages/run.html").read_text("utf-8") == render(run)
    assert f"{run.id}.html" in cli(run.id)
    assert cli(run.id, "-o", "-") == (tmp_path / f"{run.id}.html").read_text("utf-8")


@pytest.fixture
def log(tmp_path):
    call = {"id": "1", "function": {"name": "lookup", "arguments": '{"city": "Atlantis"}'}}
    messages = [
        {"role": "user", "content": "What is the weather in Athens?"},
        {"role": "assistant", "name": "scout", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Error: no such city: Atlantis"},
        {"role": "assistant", "name": "writer", "content": "It is sunny."},
    ]
    (tmp_path / "chat.json").write_text(json.dumps(messages))
    return tmp_path / "chat.json"


def test_the_command_diagnoses_a_log(log):
    text = words(cli(log, "-o", "-", "--failure", "It looked up Atlantis."))
    assert "The likeliest cause is scout" in text
    assert "It looked up Atlantis." in text


def test_bad_input_is_refused_and_nothing_is_lost(log, tmp_path):
    run, db = runs.mended(), tmp_path / "default-runs.db"
    before = log.read_bytes()
    assert "the log itself" in cli(log, "-o", log, status=2)
    assert "is a database" in cli(run.id, "-o", db, status=2)
    assert "cannot be written" in cli(run.id, "-o", tmp_path, status=2)
    assert "does not exist" in cli("missing.json", status=2)
    assert "nope" in cli("nope", status=2)
    assert "Leave out --failure" in cli(run.id, "--failure", "x", status=2)
    assert log.read_bytes() == before
    assert "Recovered" in cli(run.id, "-o", "-")
