import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from recovery.errors import StoreError
from recovery.store import open_journal
from recovery.values import Step
from tests.store.samples import everything, repaired_run, start, store


def sql(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def filled(path):
    with closing(open_journal(path)) as journal:
        store(journal, *repaired_run())


def foreign(path):
    sql(path, "CREATE TABLE runs (kilometres)")


def not_sqlite(path):
    path.write_text("Dear diary\n" * 100)


def newer(path):
    filled(path)
    sql(path, "INSERT INTO _sqlite_migrations VALUES (9, 'recovery', '0099_later', '')")


def truncated(path):
    filled(path)
    os.truncate(path, 20_000)


def undecodable(path):
    filled(path)
    sql(path, "DELETE FROM contents")


@pytest.mark.parametrize("create", [True, False])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (foreign, "not a store of agent-recovery"),
        (not_sqlite, "not a SQLite file"),
        (newer, "newer version"),
        (truncated, "damaged"),
        (undecodable, "damaged"),
    ],
)
def test_an_unusable_file_is_refused_and_left_alone(tmp_path, spoil, message, create):
    path = tmp_path / "runs.db"
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=message), closing(open_journal(path, create=create)) as j:
        j.load("run-1")
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_a_path_that_cannot_be_a_file(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="not a file"):
        open_journal(tmp_path)
    with pytest.raises(StoreError, match="Check the path"):
        open_journal(tmp_path / "file" / "runs.db")


def test_a_reader_does_not_set_up_an_empty_file(tmp_path):
    path = tmp_path / "runs.db"
    path.touch()
    with closing(open_journal(path, create=False)) as journal:
        assert journal.runs() == []
    assert path.stat().st_size == 0


def limit_pages(journal, pages):
    with journal._database.read() as connection:
        connection.execute(f"PRAGMA max_page_count = {pages}")


@pytest.mark.sqlite
def test_a_full_disk_loses_nothing_and_writing_can_go_on(journal):
    """SQLite's page limit stands in for the disk: it raises the same error."""
    run, writer = start(journal)
    states = [{"text": "a" * 5000}, {"text": "a" * 5000 + os.urandom(45_000).hex()}]
    steps = [Step(index=i, node="n", input=state) for i, state in enumerate(states)]
    writer.record(run.attempts[0], steps[:1])
    limit_pages(journal, 1)
    with pytest.raises(StoreError, match="disk is full"):
        writer.record(run.attempts[0], steps[1:], durable=True)
    assert everything(journal.load(run.id).attempts[0].trace.steps) == everything(steps[:1])
    limit_pages(journal, 100_000)
    writer.record(run.attempts[0], steps[1:])
    assert everything(journal.load(run.id).attempts[0].trace.steps) == everything(steps)


READ_ONLY = """
import sys
from recovery.errors import StoreError
from recovery.store import open_journal
journal = open_journal(sys.argv[1], create=False)
print(journal.load("run-1").status)
for write in (lambda: journal.save_launch("run-1", {}), lambda: open_journal(sys.argv[1])):
    try:
        write()
    except StoreError as error:
        print("is read-only" in str(error))
"""


def test_a_read_only_store_can_be_read(tmp_path, unprivileged):
    folder = tmp_path / "read-only"
    filled(folder / "runs.db")
    (folder / "runs.db").chmod(0o444)
    folder.chmod(0o555)
    command = [*unprivileged, sys.executable, "-c", READ_ONLY, folder / "runs.db"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == ["recovered", "True", "True"], done.stderr
    assert [file.name for file in folder.iterdir()] == ["runs.db"]


@pytest.mark.sqlite
def test_a_store_whose_maker_was_killed_in_its_first_write_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "dying.db", isolation_level=None)) as dying:
        dying.executescript(
            "PRAGMA cache_size = 1; BEGIN; CREATE TABLE half (made);"
            "INSERT INTO half VALUES (zeroblob(200000))"
        )
        for part in ("", "-journal"):
            shutil.copy(tmp_path / f"dying.db{part}", tmp_path / f"runs.db{part}")
    with closing(open_journal(tmp_path / "runs.db", wait=0.2)) as journal:
        assert journal.runs() == []
