import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from recovery.store import open_journal

# Forked after the imports, so that all eight reach the new file together.
CROWD = """
import multiprocessing, sys, time
from concurrent.futures import ThreadPoolExecutor
import sqlite_utils, tenacity
from recovery.store import open_journal, locks, sqlite
from tests.store.samples import repaired_run, store

def work(process):
    together.wait()
    journal = open_journal(sys.argv[1])
    def one(number):
        run, entries = repaired_run(f"{process}-{number}")
        lock = journal.try_lock(f"run/{run.id}")
        store(journal, run, entries).record(run.attempts[-1], entries=entries, durable=True)
        lock.release()
    with ThreadPoolExecutor(25) as pool:
        list(pool.map(one, range(25)))

warm_up = open_journal(sys.argv[1] + ".warm-up")
store(warm_up, *repaired_run())
warm_up.close()
fork = multiprocessing.get_context("fork")
together = fork.Barrier(9)
workers = [fork.Process(target=work, args=[n]) for n in range(8)]
for worker in workers:
    worker.start()
open(sys.argv[1], "a").close()
together.wait()
while any(worker.is_alive() for worker in workers):
    reader = open_journal(sys.argv[1], create=False)
    for run in reader.runs(limit=2):
        reader.load(run.id)
    reader.close()
    time.sleep(0.02)
sys.exit(any(worker.exitcode for worker in workers))
"""

HOLDER = """
import sys
from recovery.store import open_journal
lock = open_journal(sys.argv[1]).try_lock("run/a")
print(lock is not None, flush=True)
sys.stdin.read()
"""


def test_eight_processes_of_25_runs_start_together_while_one_reads(tmp_path):
    path = tmp_path / "runs.db"
    subprocess.run([sys.executable, "-c", CROWD, path], check=True, cwd=Path(__file__).parents[2])
    with closing(open_journal(path)) as journal:
        runs = [journal.load(run.id) for run in journal.runs()]
    assert [len(run.attempts[1].trace.steps) for run in runs] == [3] * 200
    assert list((tmp_path / "runs.db-locks").iterdir()) == []


def test_a_lock_dies_with_its_process(journal, db):
    command = [sys.executable, "-c", HOLDER, db]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"True\n"
        assert journal.try_lock("run/a") is None
        holder.kill()
    assert journal.try_lock("run/a") is not None


def test_a_lock_has_one_holder_among_threads(journal):
    inside, crowded = [], []

    def contend(_):
        for _ in range(100):
            if lock := journal.try_lock("a"):
                inside.append(lock)
                journal.runs()
                crowded.append(len(inside) > 1)
                inside.pop()
                lock.release()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(contend, range(4)))
    assert set(crowded) == {False}


def test_a_second_release_does_not_free_the_next_holders_lock(journal):
    first = journal.try_lock("a")
    assert journal.try_lock("a") is None
    with ThreadPoolExecutor(1) as pool:
        pool.submit(first.release).result()
    second = journal.try_lock("a")
    first.release()
    assert second is not None
    assert journal.try_lock("a") is None
