"""Deleted runs leave no byte behind, and harm no other run."""

import math
import random
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from recovery import StoreError, UsageError
from recovery.runtime.giving_up import give_up
from recovery.store import open_journal
from recovery.store.schema import RUN_TABLES
from recovery.values import Status
from recovery_checkpoints.storage import file as sqlite_file
from recovery_checkpoints.storage.remnants import FIRST_PAGE, Pages
from tests.operating.shop import Shop
from tests.store.samples import start
from tests.store.test_privacy import SERDE
from tests.supervisor.kit import thread

OUTCOMES = ["succeeded", "recovered", "failed-late", "escalated", "crashed"]
ADA, BO = {"customer": "ada"}, {"customer": "bo"}


def file_bytes(path):
    return b"".join(each.read_bytes() for each in path.parent.rglob("*") if each.is_file())


def cells(journal):
    """Every cell of every table, uncompressed. A checkpoint's chunks are among them."""
    tables = ["runs", *RUN_TABLES, "pieces", *journal._checkpoint_tables()]
    tables += ["checkpoint_chunks"] * isinstance(journal.location, Path)
    found = []
    with journal._database.read() as connection:
        for table in tables:
            found += [cell for row in connection.execute(f"SELECT * FROM {table}") for cell in row]
    return found


def fill(shop):
    for outcome in OUTCOMES:
        for labels in (ADA, BO):
            name = labels["customer"]
            # Long enough to be cut into chunks and pieces, and alike enough to share some.
            address = f"{name}@example.com, " + random.Random(1).randbytes(5000).hex() + name
            shop.run(outcome, f"{name}-{outcome}", address, labels=labels)


def test_a_customer_goes_whatever_the_status_and_the_others_stay_whole(shop, journal, cli):
    fill(shop)
    before = {run.id: journal.load(run.id) for run in journal.runs()}
    ada = [f"ada-{outcome}" for outcome in OUTCOMES]
    assert cli("delete", "--label", "customer=ada", "--dry-run", "--json") == ada
    assert len(journal.runs()) == 10
    assert cli("delete", "--label", "customer=ada", "--json") == ada
    after = {run.id: journal.load(run.id) for run in journal.runs()}
    assert after == {id: run for id, run in before.items() if id not in ada}
    assert not any("ada-" in str(cell) or "ada@" in str(cell) for cell in cells(journal))
    if isinstance(journal.location, Path):
        left = file_bytes(journal.location)
        assert (b"ada@" in left, b"ada-" in left, b"bo@" in left) == (False, False, True)
    assert shop.supervisor.resume("bo-escalated", decision="happened").output["text"] == "129.50"
    journal.delete(labels=BO)
    assert cells(journal) == []


def test_every_condition_must_hold_and_an_id_must_be_whole(journal, cli):
    nested = "t|node:" + "0" * 36
    for run_id, on in {"a": "t", "ab": "t", "b": nested, "c": "t|2", "d": None}.items():
        start(journal, run_id, thread_id=on, labels=ADA if run_id < "b" else {})
    assert journal.delete(["a", "d"], thread_id="t", dry_run=True).deleted == ["a"]
    assert journal.delete(thread_id="t", labels=ADA, dry_run=True).deleted == ["a", "ab"]
    assert "Deleted 1 run." in cli("delete", "a")
    assert "Not found: a." in cli("delete", "a")
    assert cli("delete", "--thread", "t", "--json") == ["ab", "b"]
    assert [run.id for run in journal.runs()] == ["d", "c"]


@pytest.mark.parametrize("nothing", [{}, {"labels": {}}, {"run_ids": []}])
def test_no_condition_is_not_every_run(journal, nothing):
    with pytest.raises(UsageError, match="Say which runs"):
        journal.delete(**nothing)


def test_no_ids_with_a_label_is_no_run(journal):
    start(journal, "a", labels=ADA)
    assert journal.delete([], labels=ADA).deleted == []


def test_a_run_that_a_process_owns_stays_and_is_named(journal):
    for run_id in "ab":
        start(journal, run_id, labels=ADA)
    owner = journal.try_lock("run/a")
    assert journal.delete(labels=ADA) == (["b"], ["a"])
    done = subprocess.run([sys.executable, "-m", "recovery", "delete", "a"], capture_output=True)
    assert (done.returncode, b"working on a." in done.stderr) == (2, True)
    owner.release()
    assert journal.delete(labels=ADA) == (["a"], [])


def test_nothing_is_learned_from_a_deleted_run(journal):
    seen = []

    def told(trace, failure, context):
        seen.append(context.experience)
        return plain(trace, failure, context)

    plain = Shop().supervisor._settings.attributors["told"]
    shop = Shop(attributors={"told": told})
    with shop.supervisor:
        for run_id in "abc":
            shop.run("recovered", run_id, labels=ADA)
            if run_id == "b":
                journal.delete(labels=ADA)
    assert seen[0] == seen[2] != seen[1]


def test_an_encrypted_runs_labels_are_hidden_and_still_find_it(journal, monkeypatch):
    monkeypatch.setenv("RECOVERY_SERDE", "tests.store.test_privacy:SERDE")
    shop = Shop(checkpointer=InMemorySaver(serde=SERDE))
    with shop.supervisor:
        shop.run("escalated", config=thread(), labels={"customer": "ada@example.com"})
    give_up(journal, "escalated", by="kim@example.com")
    assert journal.load("escalated").decisions[0].by == "kim@example.com"
    assert not any("@example" in str(cell) for cell in cells(journal))
    monkeypatch.delenv("RECOVERY_SERDE")
    assert journal.delete(labels={"customer": "ada@example.com"}).deleted == ["escalated"]


def test_a_thread_goes_on_after_its_runs_are_deleted(journal):
    shop = Shop(checkpointer=InMemorySaver())
    with shop.supervisor:
        shop.run("succeeded", config=thread())
        journal.delete(thread_id="t")
        assert shop.supervisor.run({"text": ""}, thread(), run_id="succeeded").status == "succeeded"


KILLED = """
import itertools, os, signal, sys
from recovery.store import deletion, open_journal

journal, commits = open_journal(), itertools.count(1)
deletion._BATCH = 2
for name in ("_checkpoint_tables", "_tidy"):
    def dying(function=getattr(journal, name)):
        if next(commits) == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)
        return function()
    setattr(journal, name, dying)
journal.delete(labels={"customer": "ada"})
"""


def test_a_deletion_that_is_killed_is_finished_by_the_next(shop, journal):
    fill(shop)
    before = {run.id: journal.load(run.id) for run in journal.runs()}
    # First between two batches, and then after the last, with only the bytes left to go.
    for moment, left in ((2, 3), (3, 0)):
        done = subprocess.run([sys.executable, "-c", KILLED, str(moment)])
        assert (done.returncode, len(journal.runs(labels=ADA))) == (-signal.SIGKILL, left)
        assert all(journal.load(run.id) == before[run.id] for run in journal.runs())
    if isinstance(journal.location, Path):
        assert b"ada@" in file_bytes(journal.location)
        journal.delete(labels=ADA)
        assert b"ada@" not in file_bytes(journal.location)
    assert shop.supervisor.resume("bo-escalated", decision="run_anyway").status == "recovered"
    journal.delete(labels=BO)
    assert cells(journal) == []


def crowd(journal, customers):
    """Runs that grow side by side, so that SQLite keeps moving their rows between pages."""
    draw, live = random.Random(0), []
    for number in range(12 * customers):
        name = f"<{draw.randrange(customers)}>"
        live = [*live[-7:], (name, *start(journal, f"r{number}", labels={"customer": name}))]
        name, run, writer = draw.choice(live)
        run.status, run.reason = Status.FAILED, name * draw.randrange(10, 200)
        writer.save(run, {})


def customers_left(journal, customers):
    left = 0
    for name in (f"<{number}>" for number in range(customers)):
        journal.delete(labels={"customer": name})
        left += (name * 3).encode() in file_bytes(journal.location)
    return left


@pytest.mark.sqlite
def test_copies_that_sqlite_leaves_inside_pages_go_too(tmp_path, monkeypatch):
    with closing(open_journal(tmp_path / "a" / "runs.db")) as journal:
        crowd(journal, 30)
        assert customers_left(journal, 30) == 0
    with closing(open_journal(tmp_path / "b" / "runs.db")) as journal:
        crowd(journal, 30)
        monkeypatch.setattr(sqlite_file.SqliteFile, "wipe", lambda self: None)
        assert customers_left(journal, 30) > 0, "The test no longer makes SQLite leave copies."


@pytest.mark.sqlite
@pytest.mark.parametrize(
    "setting", ["auto_vacuum = NONE", "page_size = 512", "page_size = 65536", "page_size = 4096"]
)
def test_a_file_that_another_tool_has_written_is_wiped_and_stays_sound(
    tmp_path, monkeypatch, setting
):
    path = tmp_path / "store" / "runs.db"
    with closing(open_journal(path)) as journal:
        crowd(journal, 10)
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"PRAGMA journal_mode = DELETE; PRAGMA {setting}; VACUUM;")
        db.executescript("PRAGMA secure_delete = OFF; UPDATE runs SET reason = substr(reason, 9)")
    monkeypatch.setattr(sqlite_file, "_SECONDS_PER_WIPE", 0)
    monkeypatch.setattr(sqlite_file, "_LONGEST_PAUSE", 0.001)
    with closing(open_journal(path)) as journal:
        others = journal.runs(labels={"customer": "<9>"})
        assert customers_left(journal, 9) == 0
        assert journal.runs() == others
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.sqlite
def test_data_that_looks_like_a_page_of_a_tree_is_left_alone(tmp_path):
    """The pointer map is such a page, and in a file of over 128 GB so are those of long values."""
    path = tmp_path / "runs.db"
    with closing(open_journal(path)) as journal:
        start(journal, "a", reason="x" * 20_000)
    data = bytearray(path.read_bytes())
    page = next(at for at in range(0, len(data), 4096) if data[at + 4 : at + 4096] == b"x" * 4092)
    data[page : page + 8] = data[4096 : 4096 + 8] = b"\x0d\0\0\0\0\x0f\0\0"
    path.write_bytes(data)
    with path.open("r+b", buffering=0) as file:
        assert Pages(file).wipe(FIRST_PAGE, math.inf) is None
    assert all(path.read_bytes()[at : at + 4096] == data[at : at + 4096] for at in (page, 4096))


@pytest.mark.sqlite
def test_a_reader_that_keeps_the_bytes_alive_is_an_error(tmp_path):
    path = tmp_path / "store" / "runs.db"
    with closing(open_journal(path, wait=0.05)) as journal, closing(sqlite3.connect(path)) as db:
        start(journal, "a", labels={"customer": "ada@example.com"})
        db.execute("BEGIN")
        db.execute("SELECT * FROM runs").fetchall()
        with pytest.raises(StoreError, match="repeat this deletion"):
            journal.delete(["a"])
        db.rollback()
        journal.delete(["a"])
        assert b"ada@" not in file_bytes(path)
