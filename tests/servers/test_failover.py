"""Real standbys and real outages: what is promoted, what is lost, and what must then not run."""

import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import psycopg
import pytest
from langchain_core.tools import tool

from benchmarks.fleet.servers import Postgres, wait_until
from recovery import StoreError, Supervisor, UsageError, effect
from recovery.store import open_journal
from recovery.store.postgres import server
from tests.store.samples import start
from tests.supervisor.kit import chain

pytestmark = pytest.mark.servers

ONE_STEP = chain(("a", lambda state: {"log": ["a"]}))


def sql(postgres, statement):
    with psycopg.connect(postgres.url, autocommit=True) as link:
        cursor = link.execute(statement)
        return cursor.fetchall() if cursor.description else None


def configure(postgres, name, value):
    sql(postgres, f"ALTER SYSTEM SET {name} = '{value}'")
    sql(postgres, "SELECT pg_reload_conf()")
    wait_until(lambda: sql(postgres, f"SHOW {name}") == [(value,)], f"{name} to change")


def catch_up(standby, primary):
    [(written,)] = sql(primary, "SELECT pg_current_wal_flush_lsn()")
    replayed = f"SELECT pg_last_wal_replay_lsn() >= '{written}'"
    wait_until(lambda: sql(standby, replayed) == [(True,)], "the standby")


@pytest.fixture(scope="module")
def primary():
    with Postgres(fsync="off") as postgres:
        yield postgres


@pytest.fixture
def db(primary, url):
    return f"{primary.url}?{url.partition('?')[2]}"


# Standbys


def test_a_standby_serves_readers_but_is_passed_over_for_the_primary(primary, db, monkeypatch):
    with Supervisor(ONE_STEP, db=db) as supervisor:
        first = supervisor.run({"log": []})
    with primary.standby() as standby:
        both = db.replace(primary.url, primary.url_at(standby.port, primary.port))
        with Supervisor(ONE_STEP, db=both) as supervisor:
            assert supervisor.run({"log": []}).warnings == []
        monkeypatch.setattr(server, "OUTAGE_SECONDS", 0)
        with closing(open_journal(db.replace(primary.url, standby.url), create=False)) as reader:
            assert reader.load(first.id).status == "succeeded"
            with pytest.raises(StoreError, match="Connect to the primary"):
                reader.try_lock("run/a")
            # An owner must not act on a ledger that is behind.
            with pytest.raises(StoreError, match="Connect to the primary"):
                reader.load_entries(first.id)


@pytest.mark.parametrize("old_primary", ["crashes", "is made read-only"])
def test_a_run_goes_on_across_a_failover_and_stays_owned(old_primary):
    paid = []

    @effect("irreversible")
    def pay():
        paid.append(1)
        catch_up(standby, primary)
        if old_primary == "crashes":
            primary.crash()
        else:
            configure(primary, "default_transaction_read_only", "on")
        # Until then, every server that answers is read-only.
        threading.Timer(1, sql, [standby, "SELECT pg_promote()"]).start()

    def look(state):
        held = "SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'"
        wait_until(lambda: sql(standby, held), "the owner to be back", 30)
        with closing(open_journal(standby.url)) as rival:
            return {"log": [rival.try_lock("run/r")]}

    with Postgres(fsync="off") as primary, primary.standby() as standby:
        graph = chain(("pay", lambda state: pay()), look)
        with Supervisor(graph, db=primary.url_at(primary.port, standby.port)) as supervisor:
            run = supervisor.run({"log": []}, run_id="r")
        assert (run.output, run.warnings, paid) == ({"log": [None]}, [], [1])
        assert sql(standby, "SELECT state FROM agent_recovery.effects") == [("done",)]


def test_ended_connections_are_replaced_behind_a_proxy_that_keeps_them_open(primary, db):
    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)

    def hang_up(end):
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)

    def forward():
        with suppress(OSError):
            while True:
                near = proxy.accept()[0]
                far = socket.create_connection(("127.0.0.1", primary.port))
                stack.callback(hang_up, near)
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    end = """SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity
        WHERE application_name = 'agent-recovery'"""
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        proxy = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        threading.Thread(target=forward, daemon=True).start()
        journal = open_journal(db.replace(primary.url, primary.url_at(proxy.getsockname()[1])))
        start(journal, "a")
        sql(primary, end)
        assert pool.submit(journal.find, "a").result(30) == "a"


@pytest.mark.parametrize("interrupt", ["pg_terminate_backend", "pg_cancel_backend"])
def test_an_effect_waits_until_the_standby_has_its_intent(primary, db, interrupt):
    paid, interrupted = [], [0]
    pay = effect("irreversible", name="pay")(lambda: paid.append(1))

    def lose_the_standby_and_pay(state):
        configure(primary, "synchronous_standby_names", "absent")
        # The checkpointer is what tells sessions to wait, a moment after the reload.
        wait_until(commits_wait, "commits to wait")
        armed.set()
        pay()

    def commits_wait():
        with psycopg.connect(primary.url, autocommit=True) as link:
            warnings = []
            link.add_notice_handler(warnings.append)
            threading.Timer(0.1, link.cancel).start()
            link.execute("SELECT pg_logical_emit_message(true, '', '')")
            return warnings

    def waiting():
        query = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        return paid or [pid for (pid,) in sql(primary, query) if pid not in interrupted]

    armed = threading.Event()
    quiet = "&options=-c%20client_min_messages%3Derror%20-c%20synchronous_commit%3Dlocal"
    graph = chain(lose_the_standby_and_pay)
    with Supervisor(graph, db=db + quiet) as supervisor, ThreadPoolExecutor() as pool:
        running = pool.submit(supervisor.run, {"log": []}, durability="sync")
        try:
            assert armed.wait(60)
            for _ in range(3):
                interrupted.append(wait_until(waiting, "a commit to wait", 30)[0])
                assert paid == []
                sql(primary, f"SELECT {interrupt}({interrupted[-1]})")
        finally:
            configure(primary, "synchronous_standby_names", "")
        assert (running.result().warnings, paid) == ([], [1])


# A run that went on without its database


@pytest.fixture
def outage(primary, db, monkeypatch):
    """A supervisor whose run `r` loses the server, notifies someone, and then does `afterwards`."""
    monkeypatch.setattr(server, "OUTAGE_SECONDS", 0)
    monkeypatch.setattr(server, "_TURN_SECONDS", 0.3)

    class Outage:
        notified = 0
        acts = True

        def afterwards(self):
            pass

        def supervisor(self):
            return Supervisor(chain(("work", self.work)), db=db)

        def work(self, state):
            if stop:
                stop.pop()()
            if self.acts:
                tool("notify", description="Notify.")(self.notify).invoke({"to": "me"})
            self.afterwards()

        def notify(self, to: str):
            self.notified += 1

        def end(self):
            primary.start()
            monkeypatch.setattr(server, "OUTAGE_SECONDS", 30)
            monkeypatch.setattr(server, "_TURN_SECONDS", 2)

        def move_to_another_machine(self):
            monkeypatch.setenv("XDG_STATE_HOME", os.environ["XDG_STATE_HOME"] + "-elsewhere")

    stop = [primary.stop]
    yield Outage()
    if primary.process is None:
        primary.start()


def test_a_run_that_ends_after_the_outage_is_stored_whole(outage):
    outage.afterwards = outage.end
    with outage.supervisor() as supervisor:
        assert "not stored" in "".join(supervisor.run({"log": []}, run_id="r").warnings)
    with outage.supervisor() as supervisor:
        run = supervisor.resume("r")
    assert (run.status, outage.notified) == ("succeeded", 1)
    assert [each.state for each in run.effects if each.tool == "notify"] == ["done"]


@pytest.mark.parametrize("told_by", ["its process", "its machine", "its machine's next process"])
def test_a_run_that_acted_unstored_does_not_pass_for_a_crashed_one(outage, primary, db, told_by):
    markers = f"SELECT 1 FROM {db.rpartition('=')[2]}.markers"
    with outage.supervisor() as supervisor:
        assert supervisor.run({"log": []}, run_id="r").status == "succeeded"
        if told_by == "its process":
            outage.end()
            locks = markers.replace(".markers", ".locks")
            wait_until(lambda: not sql(primary, locks), "the run's lock to be given up", 30)
    if told_by != "its process":
        outage.end()
    if told_by == "its machine's next process":
        with Supervisor(ONE_STEP, db=db) as other:
            other.run({"log": []})
    if told_by != "its machine":
        outage.move_to_another_machine()
    with outage.supervisor() as supervisor:
        with pytest.raises(UsageError, match="after its database had failed"):
            supervisor.resume("r")
        assert supervisor.resume("r", decision="give_up").status == "failed"
    assert (outage.notified, sql(primary, markers)) == (1, [])


def test_a_run_that_did_not_act_unstored_can_be_resumed(outage):
    outage.acts = False
    with outage.supervisor() as supervisor:
        supervisor.run({"log": []}, run_id="r")
    outage.end()
    with outage.supervisor() as supervisor:
        assert supervisor.get_run("r").status == "running"
        assert supervisor.resume("r").status == "succeeded"


def test_an_owner_that_comes_back_to_find_its_run_taken_writes_nothing(outage, db, monkeypatch):
    with closing(open_journal(db)) as journal:
        owner = journal.ranked("a", 1)
        owner.try_lock("run/a")
        run, writer = start(owner, "a")
        outage.acts = False
        outage.work({})
        with pytest.raises(StoreError, match="cannot be reached"):
            writer.save(run, {"by": "first"})
        outage.end()
        with closing(open_journal(db)) as rival:
            assert rival.ranked("a", 2).try_lock("run/a")
            with pytest.raises(StoreError, match="taken over"):
                writer.save(run, {"by": "first"})
