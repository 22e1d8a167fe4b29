import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from langgraph.checkpoint.sqlite import SqliteSaver

from recovery_checkpoints import CheckpointStoreError, RecoverySaver, _schema
from tests.checkpoints.helpers import chat, contents, put, script, sql, text, thread, values_at

FIXTURES = Path(__file__).parent / "fixtures"


def pragma(saver, statement):
    with saver._database.transaction() as connection:
        return connection.execute(f"PRAGMA {statement}").fetchone()


def test_a_new_file(tmp_path):
    path = tmp_path / "new folder?" / "störe.db"
    with RecoverySaver(path) as saver, RecoverySaver(path, synchronous="FULL") as careful:
        put(saver, 0, {})
        assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}
        assert (pragma(saver, "synchronous"), pragma(careful, "synchronous")) == ((1,), (2,))
    names = ["application_id", "auto_vacuum", "journal_mode", "user_version"]
    assert [sql(path, f"PRAGMA {name}")[0][0] for name in names] == [0x52435652, 2, "wal", 0]
    assert all(table.startswith("checkpoint_") for [table] in tables(path))


def tables(path):
    return sql(path, "SELECT name FROM sqlite_master WHERE type = 'table'")


def test_it_shares_a_file_with_the_journal_and_with_sqlite_saver(path):
    sql(path, "PRAGMA application_id = 0x52435652")
    sql(path, "CREATE TABLE runs AS SELECT 'kept' AS id")
    with RecoverySaver(path) as ours, SqliteSaver.from_conn_string(str(path)) as theirs:
        put(ours, 0, {"x": "ours"})
        put(theirs, 0, {"x": "theirs"})
        ours.delete_thread("t")
        assert values_at(theirs, thread()) == {"x": "theirs"}
    assert sql(path, "SELECT id FROM runs") == [("kept",)]


def make_newer(path):
    RecoverySaver(path).close()
    sql(path, "UPDATE checkpoint_format SET version = 99")


def make_truncated(path):
    with RecoverySaver(path) as saver:
        put(saver, 0, {"x": script(500)})
    path.write_bytes(path.read_bytes()[:10_000])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: sql(path, "CREATE TABLE invoices (id)"), "another application"),
        (lambda path: sql(path, "PRAGMA application_id = 7"), "another application"),
        (lambda path: path.write_text("notes\n" * 100), "not a SQLite database"),
        (make_newer, "newer version.*format 99"),
        (make_truncated, "corrupt"),
    ],
)
def test_an_unusable_file_is_refused_and_left_alone(path, make, message):
    make(path)
    before = path.read_bytes()
    with pytest.raises(CheckpointStoreError, match=f"store.db.*{message}"):
        RecoverySaver(path)
    assert path.read_bytes() == before


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(CheckpointStoreError, match="cannot be opened"):
        RecoverySaver(tmp_path)


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE checkpoint_chunks SET data = zeroblob(length(data)) WHERE id = 2",
        "UPDATE checkpoint_chunks SET children = x'9101' WHERE id = 2",
        "DELETE FROM checkpoint_chunks WHERE id = 2",
        "UPDATE checkpoint_states SET outline = 'text' WHERE thread_id = 't'",
    ],
)
def test_damaged_data_is_reported_and_other_threads_still_read(saver, path, damage):
    put(saver, 0, {"x": script(50)})
    put(saver, 0, {"x": "fine"}, "other")
    sql(path, damage)
    with pytest.raises(CheckpointStoreError, match="corrupt"):
        saver.get_tuple(thread())
    assert values_at(saver, thread("other")) == {"x": "fine"}


@pytest.mark.parametrize(
    ("fault", "cure", "message"),
    [
        ("max_page_count = 1", "max_page_count = 1000000", "disk is full"),
        ("query_only = ON", "query_only = OFF", "read-only"),
    ],
)
def test_a_simulated_disk_fault_loses_nothing(saver, path, fault, cure, message):
    put(saver, 0, {"x": script(5)})
    grown = {"x": script(6), "y": text(0, 200_000)}
    pragma(saver, fault)
    with pytest.raises(CheckpointStoreError, match=message):
        put(saver, 1, grown)
    assert values_at(saver, thread()) == {"x": script(5)}
    pragma(saver, cure)
    put(saver, 1, grown)
    with RecoverySaver(path) as fresh:
        assert values_at(fresh, thread()) == grown


def test_a_lock_that_outlasts_the_timeout(path):
    with RecoverySaver(path, timeout=0.01) as saver, closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(CheckpointStoreError, match="locked"):
            put(saver, 0, {})


@pytest.mark.parametrize("version", range(1, len(_schema.MIGRATIONS) + 1))
def test_a_sample_store_of_each_format_continues(path, version):
    shutil.copy(FIXTURES / f"format-{version}.sqlite", path)
    with RecoverySaver(path) as saver:
        assert len(list(saver.list(thread()))) == 22
        assert contents(chat(saver, steps=1).invoke({"messages": []}, thread())) == script(21)


def test_a_migration_applies_whole_or_not_at_all(path, monkeypatch):
    shutil.copy(FIXTURES / "format-1.sqlite", path)
    migration = ["CREATE TABLE checkpoint_later (x)", "not SQL"]
    monkeypatch.setattr(_schema, "MIGRATIONS", [_schema.MIGRATIONS[0], migration])
    with pytest.raises(CheckpointStoreError):
        RecoverySaver(path)
    assert ("checkpoint_later",) not in tables(path)
    migration.pop()
    with RecoverySaver(path) as saver:
        assert contents(values_at(saver, thread())) == script(20)
    assert ("checkpoint_later",) in tables(path)
    assert sql(path, "SELECT version FROM checkpoint_format") == [(2,)]
