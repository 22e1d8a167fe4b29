"""The store behind a real PgBouncer, whose sessions it shares with the user's own application."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest

from benchmarks.fleet.servers import PgBouncer, wait_until
from recovery import StoreError, Supervisor, effect
from recovery.store import open_journal
from tests.supervisor.kit import chain

pytestmark = pytest.mark.servers

SESSIONS = 4
LEFT_BEHIND = """
SELECT name FROM pg_settings WHERE setting <> reset_val AND name <> 'application_name'
    AND source = 'session'
UNION ALL SELECT statement FROM pg_prepared_statements
UNION ALL SELECT mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
"""


@pytest.fixture
def pooled(postgres, url):
    """Starts a pooler that changes sessions as often as it can, and gives the store's URL."""

    def start(mode):
        settings = {"default_pool_size": SESSIONS, "query_wait_timeout": 30}
        if mode == "session":
            settings = {}
        pooler = PgBouncer(postgres, pool_mode=mode, server_round_robin=1, **settings)
        return url.replace(postgres.url, stack.enter_context(pooler).url)

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("mode", ["transaction", "session"])
def test_runs_work_through_a_pooler_and_leave_its_sessions_as_they_were(pooled, mode):
    db, paid = pooled(mode), []
    pay = effect("irreversible", name="pay")(lambda: paid.append(1))
    graph = chain(("a", lambda state: pay()), ("b", lambda state: {}), interrupt_before=["b"])

    def run_with_a_pause(number):
        return supervisor.resume(supervisor.run({"log": []}).id)

    with Supervisor(graph, db=db) as supervisor, ExitStack() as application:
        with ThreadPoolExecutor(4) as pool:
            runs = list(pool.map(run_with_a_pause, range(8)))
        assert [(run.status, run.warnings) for run in runs] == [("succeeded", [])] * 8
        assert len(paid) == 8
        # Each open transaction has a session, so an idle supervisor must have given all back.
        for _ in range(SESSIONS):
            link = application.enter_context(psycopg.connect(db.partition("?")[0]))
            assert link.execute(LEFT_BEHIND).fetchall() == []


def test_a_lock_lives_and_dies_with_its_process_and_holds_up_no_vacuum(pooled, postgres):
    db = pooled("transaction")
    program = """
import sys
from recovery.store import open_journal
print(bool(open_journal(sys.argv[1]).try_lock("run/a")), flush=True)
sys.stdin.read()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    holding = """SELECT backend_xid, backend_xmin FROM pg_stat_activity JOIN pg_locks USING (pid)
        WHERE locktype = 'advisory' AND state = 'idle in transaction'"""
    with (
        subprocess.Popen([sys.executable, "-c", program, db], **pipes) as owner,
        closing(open_journal(db)) as rival,
        psycopg.connect(postgres.url, autocommit=True) as link,
    ):
        assert owner.stdout.readline() == b"True\n"
        assert wait_until(lambda: link.execute(holding).fetchall(), "the owner") == [(None, None)]
        assert [rival.try_lock("run/a") for _ in range(2 * SESSIONS)] == [None] * 2 * SESSIONS
        owner.kill()
        wait_until(lambda: rival.try_lock("run/a"), "the lock", 30)


def test_a_pooler_that_allows_no_transactions_is_refused(pooled):
    with pytest.raises(StoreError, match="statement pooling"):
        open_journal(pooled("statement"))
