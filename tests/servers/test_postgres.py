"""What PostgreSQL adds to the store's own suite: setting up, fencing, outages and passwords."""

import enum
import json
import math
import os
import sqlite3
import subprocess
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import empty_checkpoint

from benchmarks.fleet.servers import Postgres, wait_until
from recovery import StoreError, Supervisor, effect
from recovery.store import open_journal
from recovery.store.journal import Entry, branch_thread
from recovery.store.postgres import schema, server
from recovery.store.schema import RUN_TABLES
from recovery_checkpoints import CheckpointStoreError, UnserializableValue
from tests.store.samples import everything, full_step, repaired_run, start, store
from tests.store.test_formats import as_known_then, unpacked
from tests.supervisor.kit import chain

pytestmark = pytest.mark.servers


@pytest.fixture
def journal(url):
    with closing(open_journal(url)) as journal:
        yield journal


@pytest.fixture
def sql(url, postgres):
    with psycopg.connect(postgres.url, autocommit=True) as link:
        link.execute(f"SET search_path = {url.rpartition('=')[2]}")
        yield link.execute


@pytest.fixture(scope="module")
def own_server():
    with Postgres() as postgres:
        yield postgres


def put(saver, thread, values, parent=None):
    checkpoint = empty_checkpoint() | {
        "channel_values": values,
        "channel_versions": dict.fromkeys(values, 1),
    }
    config = parent or {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}
    return saver.put(config, checkpoint, {"note": ["a\0b"]}, {})


def test_turns_share_their_checkpoints_and_outlive_each_other(journal, url, sql):
    history, addresses = [], []
    for number in range(6):
        start(journal, f"turn-{number}", thread_id="t", status="succeeded")
        history = [*history, os.urandom(40_000)]
        thread = branch_thread(f"turn-{number}", 1)
        first = put(journal.checkpointer(), thread, {"history": history})
        addresses.append(put(journal.checkpointer(), thread, {"history": [*history, b"!"]}, first))
    sizes = "SELECT length(data) FROM pieces UNION ALL SELECT length(blob) FROM checkpoint_blobs"
    assert sum(size or 0 for (size,) in sql(sizes)) < 1.6 * 6 * 40_000
    assert len(journal.prune(keep=1)) == 5
    with closing(open_journal(url)) as fresh:
        stored = fresh.checkpointer().get(addresses[-1])
    assert stored["channel_values"] == {"history": [*history, b"!"]}


# Setting up


def test_a_store_of_the_first_format_is_migrated_and_reads_as_it_did(url, sql, tmp_path):
    """Both databases hold the same cells, so the rows come from the sample SQLite store."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(schema, "_MIGRATIONS", dict(list(schema._MIGRATIONS.items())[:2]))
        open_journal(url).close()
    (tmp_path / "sample.db").write_bytes(unpacked("format-1.db"))
    with closing(sqlite3.connect(tmp_path / "sample.db")) as sample:
        tables = {name for (name,) in sample.execute("SELECT name FROM sqlite_master")}
        for table in {"runs", *RUN_TABLES} & tables:
            for row in sample.execute(f"SELECT * FROM {table}"):
                sql(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)
    expected = json.loads(unpacked("format-1.json"))
    with closing(open_journal(url, create=False)) as journal:
        runs = {run.id: journal.load(run.id).model_dump(mode="json") for run in journal.runs()}
        assert len(journal.prune(keep=0)) == 3
    assert as_known_then(runs, expected) == expected


def test_replicas_that_start_together_set_up_once(url, sql):
    together = threading.Barrier(8)

    def replica(number):
        together.wait()
        with closing(open_journal(url)) as journal:
            put(journal.checkpointer(), str(number), {"a": 1})
            start(journal, str(number))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(replica, range(8)))
    assert sql("SELECT count(*) FROM runs").fetchone() == (8,)
    assert sql("SELECT count(*) FROM checkpoints").fetchone() == (8,)


def test_a_schema_of_another_program_or_a_newer_version_is_left_alone(url, sql):
    with pytest.raises(StoreError, match="no store"):
        open_journal(url, create=False)
    sql(f"CREATE SCHEMA {url.rpartition('=')[2]}; CREATE TABLE runs (miles int)")
    with pytest.raises(StoreError, match="not a store"):
        open_journal(url)
    sql("DROP TABLE runs")
    open_journal(url).close()
    sql("INSERT INTO recovery_migrations VALUES ('9999_later')")
    with pytest.raises(StoreError, match="newer version"):
        open_journal(url)


def test_a_user_needs_no_more_than_its_own_schema(url, sql):
    name = url.rpartition("=")[2]
    sql(f"CREATE USER {name} PASSWORD 'p@ss/%'")
    own = f"postgres://{name}:p%40ss%2F%25@{url.partition('@')[2]}"
    with pytest.raises(StoreError, match="Grant it"):
        open_journal(own)
    sql(f"CREATE SCHEMA AUTHORIZATION {name}")
    with Supervisor(chain(("a", lambda state: {"log": ["a"]})), db=own) as supervisor:
        assert supervisor.run({"log": []}).status == "succeeded"


@pytest.mark.parametrize("form", ["agents:hunter2@{}", "agents@{}?password=hunter2"])
def test_a_wrong_password_is_not_shown(postgres, form):
    with pytest.raises(StoreError, match="password authentication failed") as refusal:
        open_journal("postgresql://" + form.format(postgres.url.partition("@")[2]))
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


def test_the_views_can_be_queried_and_a_prune_leaves_no_row(journal, sql):
    store(journal, *repaired_run("a", "a\0b \ud83d %s ?"))
    journal.save_launch("a", {})
    for thread in (branch_thread("a", 1), branch_thread("a", 2)):
        journal.checkpointer().put_writes(put(journal.checkpointer(), thread, {}), [("a", 1)], "t")
    assert sql("SELECT agent, category, rank FROM suspects").fetchall() == [
        ("writer", "tool_call", 1)
    ]
    assert sql("SELECT tool, state FROM effects").fetchall() == [("pay", "done")]
    assert journal.prune(keep=0) == ["a"]
    checkpoints = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
    for table in ("runs", "locks", *RUN_TABLES, *checkpoints):
        assert sql(f"SELECT count(*) FROM {table}").fetchone() == (0,)


def test_a_thread_id_may_be_of_any_length(journal):
    thread = os.urandom(5000).hex()
    start(journal, thread_id=thread)
    assert len(journal.runs(thread_id=thread)) == 1


# Checkpoints


class Colour(enum.StrEnum):
    RED = "red"


def test_a_checkpoint_reads_back_as_it_was_put(journal):
    saver = journal.checkpointer()
    values = {"text": "a\0b", "far": math.inf, "whole": 1e22, "colour": Colour.RED, "list": [1]}
    first = put(saver, "t", {**values, "none": None, "big": bytearray(os.urandom(20_000))})
    values["list"].append(2)
    second = put(saver, "t", values, first)
    assert repr(saver.get(second)["channel_values"]) == repr(values)
    saved = saver.get_tuple(first)
    assert saved.checkpoint["channel_values"]["list"] == [1]
    assert saved.checkpoint["channel_versions"]["list"] == 1
    assert saved.metadata == {"note": ["a\0b"]}
    assert [each.config for each in saver.list(None, filter={"note": ["a\0b"]})] == [second, first]
    with pytest.raises(UnserializableValue) as refusal:
        saver.put_writes(second, [("lock", threading.Lock())], "task")
    assert (refusal.value.channel, refusal.value.task_id) == ("lock", "task")


def test_a_growing_history_is_not_stored_again_at_each_step(journal, sql):
    saver, messages, config = journal.checkpointer(), [], None
    for _ in range(100):
        messages.append(AIMessage(os.urandom(2000).hex()))
        config = put(saver, "t", {"messages": messages}, config)
    assert saver.get(config)["channel_values"]["messages"] == messages
    (stored,) = sql("SELECT sum(length(blob)) FROM checkpoint_blobs").fetchone()
    assert stored < 3 * 100 * 4000


# Ownership


def test_many_runs_are_owned_over_one_connection(journal, sql):
    locks = [journal.try_lock(f"run/{number}") for number in range(50)]
    assert all(locks)
    query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'agent-recovery'"
    wait_until(lambda: sql(query).fetchone() <= (3,), "earlier connections to close", 30)


def test_only_a_later_try_of_the_same_run_takes_a_live_owners_lock(journal):
    assert journal.ranked("a", 2).try_lock("thread/w/t")
    assert journal.try_lock("run/b")
    for rival in (journal, journal.ranked("a", 1), journal.ranked("a", 2), journal.ranked("b", 3)):
        assert rival.try_lock("thread/w/t") is None
    assert journal.ranked("b", 3).try_lock("run/b") is None
    assert journal.ranked("a", 3).try_lock("thread/w/t")


@pytest.mark.parametrize("lost", ["run/a", "thread/w/t"])
@pytest.mark.parametrize("write", ["save", "record", "confirm", "put", "put_writes"])
def test_an_owner_that_was_replaced_cannot_write(journal, sql, lost, write):
    old = journal.ranked("a", 1)
    locks = [old.try_lock("thread/w/t"), old.try_lock("run/a")]
    run, writer = start(old, "a", name="w", thread_id="t")
    saver = old.checkpointer()
    config = put(saver, branch_thread("a", 1), {"a": 1})
    before = everything(journal.load("a")), saver.get_tuple(config)
    assert journal.ranked("a", 2).try_lock(lost)
    run.reason = "stale"
    with pytest.raises((StoreError, CheckpointStoreError), match="taken over run a"):
        {
            "save": lambda: writer.save(run, {}),
            "record": lambda: writer.record(run.attempts[0], entries=[Entry(id=1, tool="pay")]),
            "confirm": writer.confirm,
            "put": lambda: put(saver, "", {"a": 2}, config),
            "put_writes": lambda: saver.put_writes(config, [("a", 2)], "task"),
        }[write]()
    assert (everything(journal.load("a")), *saver.list(None)) == before
    for lock in locks:
        lock.release()
    assert journal.try_lock(lost) is None


def test_a_write_whose_answer_was_lost_is_stored_once(journal, monkeypatch):
    journal.try_lock("run/a")
    run, writer = start(journal, "a")

    def send_and_lose(self, link, statements):
        if "fence" not in statements[0][0]:
            return send(self, link, statements)
        monkeypatch.undo()
        send(self, link, statements)
        link.close()
        raise psycopg.OperationalError("the connection is lost")

    send = server.Server.send
    monkeypatch.setattr(server.Server, "send", send_and_lose)
    step = full_step(0, "text")
    writer.record(run.attempts[0], [step])
    assert everything(journal.load("a").attempts[0].trace.steps) == everything([step])


def test_a_forked_child_does_not_keep_a_dead_owners_lock(journal, url):
    program = """
import os, sys
from recovery.store import open_journal
lock = open_journal(sys.argv[1]).try_lock("run/a")
if os.fork() == 0:
    print("forked", flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, url], **pipes) as owner:
        assert owner.stdout.readline() == b"forked\n"
        assert journal.try_lock("run/a") is None
        owner.kill()
        wait_until(lambda: journal.try_lock("run/a"), "the lock", 30)


# Outages


def test_a_run_rides_out_a_crash_of_the_server_and_stays_owned(own_server):
    paid = []

    @effect("irreversible")
    def pay():
        paid.append(1)
        own_server.crash()
        threading.Timer(1, own_server.start).start()

    def look(state):
        query = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND mode ~ 'Exclusive'"
        with psycopg.connect(own_server.url, autocommit=True) as link:
            wait_until(lambda: link.execute(query).fetchone() == (1,), "the owner to be back")
        with closing(open_journal(own_server.url)) as rival:
            return {"log": [rival.try_lock("run/r")]}

    with Supervisor(chain(("pay", lambda state: pay()), look), db=own_server.url) as supervisor:
        run = supervisor.run({"log": []}, run_id="r")
    assert (run.status, run.output, paid) == ("succeeded", {"log": [None]}, [1])


def test_a_run_outlives_a_long_outage_and_the_same_pool_serves_the_next(own_server, monkeypatch):
    ran = []

    def outage(state):
        ran.append("b")
        if ran == ["a", "b"]:
            monkeypatch.setattr(server, "OUTAGE_SECONDS", 0)
            own_server.stop()

    graph = chain(("a", lambda state: ran.append("a")), outage)
    with Supervisor(graph, db=own_server.url) as supervisor:
        run = supervisor.run({"log": []})
        assert run.status == "succeeded"
        assert "cannot be reached" in run.warnings[0]
        assert own_server.password not in "".join(run.warnings)
        monkeypatch.undo()
        own_server.start()
        assert supervisor.get_run(supervisor.run({"log": []}).id).status == "succeeded"
    assert ran == ["a", "b", "a", "b"]


def test_a_lost_lock_connection_never_makes_two_writers(journal, url, sql, monkeypatch):
    journal.try_lock("run/a")
    run, writer = start(journal, "a")
    monkeypatch.setattr(journal._locks._presence, "establish", lambda: None)
    sql("SELECT pg_terminate_backend(holder.pid) FROM pg_locks holder WHERE locktype = 'advisory'")
    with closing(open_journal(url)) as rival:
        wait_until(lambda: rival.try_lock("run/a"), "the lock", 30)
        rival.writer("a").save(run, {"by": "rival"})
        with pytest.raises(StoreError, match="taken over"):
            writer.save(run, {"by": "first"})
        assert rival.load_progress("a")[0] == {"by": "rival"}
