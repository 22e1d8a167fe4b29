"""The SQLite file loses nothing to what the rest of its process, or its user, does to it."""

import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph

import recovery
from recovery.errors import StoreError
from recovery.store import open_journal
from recovery.values import Step
from recovery_checkpoints import CheckpointStoreError, RecoverySaver
from recovery_checkpoints.storage.guard import Guard
from tests.store.samples import start

pytestmark = [
    pytest.mark.sqlite,
    pytest.mark.skipif(sys.platform == "win32", reason="is about POSIX locks"),
]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's locks")


def elsewhere(path, code):
    """Run code on a plain SQLite connection `db` in another process, which then closes it."""
    opening = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1], timeout=0)"
    command = [sys.executable, "-S", "-c", f"{opening}\n{code}\ndb.close()", path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def count_elsewhere(path, table="runs"):
    return int(elsewhere(path, f"print(db.execute('SELECT count(*) FROM {table}').fetchone()[0])"))


def read_every_file(path):
    for file in path.parent.rglob("*"):
        if file.is_file():
            file.read_bytes()


def put(saver, thread):
    config = {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}
    saver.put(config, empty_checkpoint(), {}, {})


@pytest.fixture(params=["linux", "other systems"])
def locks(request, monkeypatch):
    """The way that macOS takes is simulated, by doing without Linux's own kind of lock."""
    if request.param != "linux":
        plain = Guard.__init__

        def without(self, path):
            plain(self, path)
            self._lasting = False

        monkeypatch.setattr(Guard, "__init__", without)


def test_runs_survive_a_reader_of_the_files_and_a_listing_elsewhere(locks, path):
    with closing(open_journal(path)) as journal:
        run, writer = start(journal, "first")
        for number in range(1, 4):
            read_every_file(path)
            assert count_elsewhere(path) == number
            start(journal, f"run-{number}")
            writer.record(run.attempts[0], [Step(index=number, node="n")], durable=True)
        assert (count_elsewhere(path), count_elsewhere(path, "steps")) == (4, 3)


def test_so_do_the_checkpoints_of_a_saver_alone(locks, path):
    with RecoverySaver(path) as saver:
        for number in range(3):
            put(saver, number)
            read_every_file(path)
            assert count_elsewhere(path, "checkpoint_states") == number + 1


def test_a_write_keeps_other_writers_out_though_the_files_are_read_meanwhile(locks, path):
    other = """if True:
        from recovery.store import open_journal
        try:
            open_journal(sys.argv[1], wait=0).save_launch("run", {})
        except Exception as error:
            print(error)"""
    with closing(open_journal(path)) as journal, journal._database.write():
        read_every_file(path)
        command = [sys.executable, "-c", f"import sys\n{other}", path]
        assert "is locked by another process" in subprocess.check_output(command, text=True)


@on_linux
def test_no_page_changes_under_a_read_though_the_files_are_read_meanwhile(journal, path):
    start(journal)
    with journal._database.read() as connection:
        read_every_file(path)
        rewrite = "DELETE FROM runs; PRAGMA wal_checkpoint(TRUNCATE)"
        elsewhere(path, f"db.executescript({rewrite!r})")
        connection.execute("PRAGMA shrink_memory")
        assert connection.execute("SELECT id FROM runs").fetchall() == [("run-1",)]


def test_closing_leaves_the_users_own_connection_its_locks(path):
    journal = open_journal(path)
    with closing(sqlite3.connect(path, isolation_level=None)) as own:
        own.execute("SELECT * FROM runs").fetchall()
        journal.close()
        count_elsewhere(path)
        own.execute("INSERT INTO runs (id) VALUES ('own')")
        assert count_elsewhere(path) == 1


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_forked_child_goes_on_after_its_parent_closes(journal, path):
    context = multiprocessing.get_context("fork")
    began, closed = context.Event(), context.Event()

    def child():
        start(journal, "before")
        began.set()
        closed.wait()
        start(journal, "after")

    start(journal, "parent")
    process = context.Process(target=child, daemon=True)
    process.start()
    assert began.wait(60)
    journal.close()
    closed.set()
    process.join(60)
    assert count_elsewhere(path) == 3


def delete_folder(path, backup):
    shutil.rmtree(path.parent)


def delete_database_alone(path, backup):
    path.unlink()


def restore_backup(path, backup):
    backup.replace(path)


@pytest.mark.parametrize(
    ("spoil", "left"), [(delete_folder, 0), (delete_database_alone, 0), (restore_backup, 1)]
)
def test_a_store_that_goes_stops_its_runs_and_takes_new_ones(journal, path, tmp_path, spoil, left):
    run, writer = start(journal)
    saver, backup = journal.checkpointer(), tmp_path / "backup.db"
    elsewhere(path, f"db.backup(sqlite3.connect({str(backup)!r}))")
    start(journal, "after-the-backup")
    spoil(path, backup)
    for write in (writer.confirm, lambda: writer.record(run.attempts[0], [Step(index=0, node="")])):
        with pytest.raises(StoreError, match="deleted or replaced while in use"):
            write()
    with pytest.raises(CheckpointStoreError, match="deleted or replaced while in use"):
        put(saver, "t")
    journal.try_lock("run/new").release()
    start(journal, "new")
    put(journal.checkpointer(), "t")
    assert count_elsewhere(path) == left + 1
    assert elsewhere(path, "print(*db.execute('PRAGMA integrity_check').fetchone())") == "ok"


@pytest.mark.parametrize("parts", [["-wal"], ["-shm"], ["-wal", "-shm"]])
def test_a_log_that_is_deleted_is_saved_from_the_open_file(journal, path, parts):
    run, writer = start(journal)
    for part in parts:
        os.remove(f"{path}{part}")  # noqa: PTH107
    writer.record(run.attempts[0], [Step(index=0, node="n")], durable=True)
    assert (count_elsewhere(path), count_elsewhere(path, "steps")) == (1, 1)


def test_a_store_that_is_moved_away_is_whole(journal, path, tmp_path):
    start(journal)
    path.rename(tmp_path / "moved.db")
    journal.close()
    assert count_elsewhere(tmp_path / "moved.db") == 1


def test_a_declared_effect_does_not_run_once_its_store_is_gone(path):
    paid = []

    @recovery.effect("irreversible")
    def pay():
        paid.append(1)

    def clean_up_and_pay(state):
        shutil.rmtree(path.parent)
        pay()

    graph = StateGraph(MessagesState).add_node("a", clean_up_and_pay).add_edge(START, "a")
    with recovery.Supervisor(graph.compile(), db=path) as supervisor:
        try:
            said = supervisor.run({"messages": []}).reason
        except StoreError as error:
            said = str(error)
    assert paid == []
    assert "deleted or replaced" in said


def test_a_short_wait_gives_up_on_a_writer_and_still_reads(journal, path):
    start(journal)
    journal.checkpointer()
    with closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        with closing(open_journal(path, wait=0.01)) as hasty:
            assert len(hasty.runs()) == 1
            with pytest.raises(StoreError, match="locked by another process"):
                start(hasty, "second")
            with pytest.raises(CheckpointStoreError, match="locked"):
                put(hasty.checkpointer(), "t")


def test_a_transaction_inside_another_is_refused_and_the_outer_one_stays_whole(journal, path):
    with journal._database.write() as connection:
        connection.execute("INSERT INTO runs (id) VALUES ('outer')")
        with pytest.raises(StoreError, match="already inside a transaction"):
            journal.runs()
    assert count_elsewhere(path) == 1


def test_an_empty_file_becomes_private_with_all_beside_it(tmp_path):
    for name in ("runs.db", "runs.db-wal", "runs.db-shm"):
        (tmp_path / name).touch(0o644)
    with closing(open_journal(tmp_path / "runs.db")) as journal:
        lock = journal.try_lock("a")
        modes = [file.stat().st_mode & 0o077 for file in tmp_path.rglob("*")]
        lock.release()
    assert modes == [0] * 5


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_stages_nothing_of_the_default_store(tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    with closing(open_journal(tmp_path / ".recovery/runs.db")) as journal:
        lock = journal.try_lock("a")
        (tmp_path / ".recovery/policy.yaml").touch()
        staged = subprocess.check_output(["git", "add", "-An"], cwd=tmp_path, text=True)
        lock.release()
    assert staged == "add '.recovery/policy.yaml'\n"
