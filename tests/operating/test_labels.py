import uuid
from datetime import UTC, datetime, timedelta

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt

from recovery import Supervisor, UsageError
from recovery.report import render
from tests.report.runs import MARKUP
from tests.store.samples import start
from tests.supervisor.kit import chain, thread


def ids(runs):
    return [run["id"] if isinstance(run, dict) else run.id for run in runs]


def test_runs_and_stats_filter_by_every_label_given(shop, cli):
    shop.run("succeeded", "a", labels={"customer": 17, "team": "x=y"})
    shop.run("failed", "b", config={"metadata": {"recovery_labels": {"customer": "17"}}})
    shop.supervisor.invoke({"log": ["succeeded", ""]}, labels={"customer": uuid.UUID(int=1)})
    assert ids(cli("runs", "--label", "customer=17", "--json")) == ["b", "a"]
    [run] = cli("runs", "--label", "customer=17", "--label", "team=x=y", "--json")
    assert run["labels"] == {"customer": "17", "team": "x=y"}
    assert len(cli("runs", "--label", f"customer={uuid.UUID(int=1)}", "--json")) == 1
    assert cli("stats", "--label", "customer=17", "--json")[0]["runs"] == 2
    assert "customer=17" in cli("runs")
    assert "KEY=VALUE" in cli("runs", "--label", "customer", status=2)
    assert "two values" in cli("runs", "--label", "a=1", "--label", "a=2", status=2)


def test_runs_takes_several_statuses_and_a_time(journal, cli):
    for days, status in enumerate(["failed", "escalated", "paused", "failed"]):
        start(journal, f"r{days}", status=status, started_at=datetime.now(UTC) - timedelta(days))
    both = ("runs", "--json", "--status", "failed", "--status", "escalated")
    assert ids(cli(*both)) == ["r3", "r1", "r0"]
    assert ids(cli(*both, "--since", "36h")) == ["r1", "r0"]
    moment = (datetime.now(UTC) - timedelta(hours=12)).isoformat()
    assert cli("stats", "--since", moment, "--json")[0]["runs"] == 1
    for nonsense in ("yesterday", "", "99999999w"):
        assert "such as 12h" in cli("runs", "--since", nonsense, status=2)


@pytest.mark.parametrize(
    ("labels", "refusal"),
    [
        ({str(n): "x" for n in range(33)}, "32 at most"),
        ({"k" * 65: "x"}, "1 to 64"),
        ({"a=b": "x"}, 'without "="'),
        ({"k": "x" * 257}, "1 to 256"),
        ({"k": ""}, "1 to 256"),
        ({"k": None}, "Give text"),
        (["k"], "Give a dict"),
    ],
)
def test_bad_labels_are_refused_before_anything_runs(shop, journal, labels, refusal):
    with pytest.raises(UsageError, match=refusal):
        shop.run("succeeded", labels=labels)
    assert (shop.sent, journal.runs()) == ([], [])


def test_a_label_stays_text(shop, journal, cli):
    labels = {"'; DROP TABLE runs; --": f"{MARKUP}[red]%\0\ud800\nnext", "api_key": "hunter2!"}
    run = shop.run("escalated", labels=labels)
    assert [each.labels for each in journal.runs(labels=labels)] == [labels]
    for shown in (cli("runs"), cli("inbox", status=1), cli("show", run.id), render(run)):
        assert "DROP TABLE" in shown
        assert not any(part in shown for part in ("\x1b", "\0", "hunter2"))
    assert len(cli("runs").splitlines()) == 2
    assert '<b id="planted">' not in render(run)


def test_a_run_inside_another_takes_its_labels(journal):
    with Supervisor(chain(("inner", lambda state: {})), name="inner") as inner:
        graph = chain(("outer", lambda state: inner.invoke({"log": []}, labels={"part": "b"})))
        with Supervisor(graph) as outer:
            outer.run({"log": []}, labels={"customer": "c"})
    assert [run.labels for run in journal.runs(name="inner")] == [{"customer": "c", "part": "b"}]


def test_going_on_adds_labels_and_changes_none(journal):
    graph = chain(("ask", lambda state: {"log": [interrupt("?")]}), checkpointer=InMemorySaver())
    with Supervisor(graph) as supervisor:
        supervisor.run({"log": []}, thread(), labels={"customer": "c"})
        supervisor.run(Command(resume="yes"), thread(), labels={"customer": "d", "ticket": "9"})
    assert len(journal.runs(labels={"customer": "c", "ticket": "9"})) == len(journal.runs()) == 1
