import sqlite3
import stat
from contextlib import closing

import pytest

from recovery.errors import StoreError, UnknownRun, UsageError
from recovery.store import open_journal
from recovery.store.journal import Entry
from recovery.values import Attempt, Escalation, ModelCall, Run, Status, Step
from tests.store.samples import USAGE, everything, full_step, repaired_run, start, store


@pytest.mark.parametrize(
    "text", ["text", "", "naïve 語 🙂", "a\0b", "lone \ud83d.", "\ufffd", '\ufffd"x"', "'; --"]
)
def test_a_run_comes_back_whole(journal, text):
    run, entries = repaired_run(f"run {text}", text)
    run.escalation = Escalation(kind="policy", question=text, choices={"give_up": text})
    store(journal, run, entries)
    assert everything(journal.load(run.id)) == everything(run)
    assert everything(journal.load_entries(run.id)) == everything(entries)
    assert journal.runs()[0].reason == text


def test_what_json_cannot_hold_degrades(journal):
    run, writer = start(journal)
    cycle = []
    cycle.append(cycle)
    odd = {"big": 2**80, "huge": 10**5000, "nan": float("nan"), "cycle": cycle, (1, 2): {3}}
    call = ModelCall(usage=USAGE.model_copy(update={"input_tokens": 2**80}))
    steps = [Step(index=i, node="n", input=dict(odd), model_calls=[call]) for i in range(2)]
    writer.record(run.attempts[0], steps)
    for step in journal.load(run.id).attempts[0].trace.steps:
        assert step.input == {
            "big": 2**80,
            "huge": "<integer of 16610 bits>",
            "nan": "nan",
            "cycle": ["<nested too deeply>"],
            "[1, 2]": [3],
        }


def test_progress_and_inputs(journal):
    run = Run(id="a", attempts=[Attempt()])
    writer = journal.create(run, {"phase": 1}, ("msgpack", b"\0in"))
    writer.save(run, {"phase": 2})
    assert journal.load_progress("a") == ({"phase": 2}, ("msgpack", b"\0in"))


@pytest.mark.parametrize("resumed", [False, True])
def test_a_step_written_again_replaces_its_calls(journal, resumed):
    run, writer = start(journal)
    later = full_step(1, "first")
    writer.record(run.attempts[0], [full_step(0, "first", status="running"), later])
    again = full_step(0, "second", tool_calls=[], checks=[])
    (journal.writer(run.id) if resumed else writer).record(run.attempts[0], [again])
    assert everything(journal.load(run.id).attempts[0].trace.steps) == everything([again, later])


def test_a_running_step_adds_only_its_new_calls(journal, monkeypatch):
    run, writer = start(journal)
    whole = full_step(0)
    begun = whole.model_copy(update={"status": "running", "tool_calls": [], "checks": []})
    writer.record(run.attempts[0], [begun])
    # Without the statements that clear a step, a call that is stored again would be there twice.
    monkeypatch.setattr("recovery.store.writer._CLEAR_STEP", [])
    writer.record(run.attempts[0], [whole])
    assert everything(journal.load(run.id).attempts[0].trace.steps) == everything([whole])


def test_usage_is_right_without_a_last_save(journal):
    run, writer = start(journal)
    run.attempts[0].usage = USAGE
    writer.record(run.attempts[0])
    writer.record(Attempt(number=2, usage=USAGE))
    assert journal.load(run.id).usage == journal.runs()[0].usage == USAGE + USAGE


def test_indexes_hold_when_an_earlier_step_was_never_written(journal):
    run, writer = start(journal)
    writer.record(run.attempts[0], [Step(index=1, node="b")])
    steps = journal.load(run.id).attempts[0].trace.steps
    assert [(step.index, step.status) for step in steps] == [(0, "stopped"), (1, "ok")]


def test_an_entry_is_replaced_by_its_id(journal):
    run, writer = start(journal)
    writer.record(run.attempts[0], entries=[Entry(id=0, tool="pay")], durable=True)
    writer.record(run.attempts[0], entries=[Entry(id=0, tool="pay", state="done", result=7)])
    assert [(e.state, e.result) for e in journal.load(run.id).effects] == [("done", 7)]


def test_listing_and_finding(journal):
    start(journal, "ab", name="x", thread_id="t", status=Status.FAILED)
    start(journal, "abc", name="y", thread_id="t")
    start(journal, "b%d", name="x")

    def ids(**filters):
        return [run.id for run in journal.runs(**filters)]

    assert ids() == ["b%d", "abc", "ab"]
    assert ids(name="x", limit=1) == ["b%d"]
    assert ids(thread_id="t", status=Status.RUNNING) == ["abc"]
    assert [journal.find("ab"), journal.find("b")] == ["ab", "b%d"]
    with pytest.raises(UsageError, match="ab, abc"):
        journal.find("a")
    for read in (journal.find, journal.load, journal.writer, journal.load_progress):
        with pytest.raises(UnknownRun):
            read("%")


def test_a_taken_id_is_refused(journal):
    start(journal, name="first")
    with pytest.raises(UsageError, match="already has a run"):
        start(journal, name="second")
    assert journal.load("run-1").name == "first"


@pytest.mark.sqlite
def test_tables_can_be_queried(journal, path):
    store(journal, *repaired_run())
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("SELECT agent, category, rank FROM suspects").fetchall() == [
            ("writer", "tool_call", 1)
        ]
        assert db.execute("SELECT tool, state FROM effects").fetchall() == [("pay", "done")]
        assert db.execute("SELECT count(*) FROM steps WHERE attempt = 2").fetchone() == (1,)
        assert db.execute("PRAGMA auto_vacuum").fetchone() == (2,)
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)


@pytest.mark.sqlite
def test_only_the_owner_can_read(journal, path):
    start(journal)
    lock = journal.try_lock("a")
    made = [path.parent, *path.parent.rglob("*")]
    assert {"runs.db", "runs.db-wal", "runs.db-locks"} <= {file.name for file in made}
    assert [file for file in made if stat.S_IMODE(file.stat().st_mode) & 0o077] == []
    lock.release()


def test_where_the_store_goes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RECOVERY_DB", raising=False)
    with pytest.raises(StoreError, match="no store"):
        open_journal(create=False)
    assert list(tmp_path.iterdir()) == []
    open_journal().close()
    monkeypatch.setenv("RECOVERY_DB", "odd ?#% name.db")
    open_journal().close()
    assert (tmp_path / ".recovery/runs.db").exists()
    assert (tmp_path / "odd ?#% name.db").stat().st_size


def test_a_url_is_refused_without_its_password():
    with pytest.raises(UsageError, match="mysql:// URL") as refusal:
        open_journal("mysql://me:hun/ter2@db.invalid/runs")
    assert "ter2" not in str(refusal.value)
