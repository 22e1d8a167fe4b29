import itertools
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from recovery_checkpoints import RecoverySaver
from tests.checkpoints.helpers import at, chunk_count, put, script, sql, text, thread, values_at

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning"),
]
SHARED = script(20)


def start(target, *arguments):
    process = multiprocessing.get_context("fork").Process(target=target, args=arguments)
    process.daemon = True
    process.start()
    return process


def exit_codes(processes):
    for process in processes:
        process.join(120)
    return [process.exitcode for process in processes]


def test_eight_processes_of_25_runs_start_together_while_threads_are_deleted(path):
    barrier = multiprocessing.get_context("fork").Barrier(8)

    def run(saver, name):
        for step in range(3):
            config = put(saver, step, {"x": [*SHARED, name * 50, step]}, name)
            saver.put_writes(config, [("x", step)], "task")
        if name.endswith("-0"):
            saver.delete_thread(name)

    def worker(number):
        barrier.wait()
        with RecoverySaver(path) as saver, ThreadPoolExecutor(25) as pool:
            list(pool.map(run, [saver] * 25, [f"{number}-{i}" for i in range(25)]))

    assert exit_codes([start(worker, number) for number in range(8)]) == [0] * 8
    assert sql(path, "PRAGMA auto_vacuum") == [(2,)]
    with RecoverySaver(path) as saver:
        stored = list(saver.list(None))
    assert len(stored) == 8 * 24 * 3
    for saved in stored:
        name, step = saved.config["configurable"]["thread_id"], saved.metadata["step"]
        assert saved.checkpoint["channel_values"] == {"x": [*SHARED, name * 50, step]}
        assert saved.pending_writes == [("task", "x", step)]


def test_a_forked_child_keeps_writing_after_its_parent_closes(saver, path):
    context = multiprocessing.get_context("fork")
    began, closed = context.Event(), context.Event()

    def child():
        put(saver, 1, {"x": SHARED[:10]})
        began.set()
        closed.wait()
        put(saver, 2, {"x": SHARED})

    put(saver, 0, {"x": SHARED[:5]})
    process = start(child)
    assert began.wait(60)
    assert values_at(saver, thread()) == {"x": SHARED[:10]}
    saver.close()
    closed.set()
    assert exit_codes([process]) == [0]
    with RecoverySaver(path) as fresh:
        assert values_at(fresh, thread()) == {"x": SHARED}


@pytest.mark.parametrize("acknowledged", [1, 6, 15])
def test_kill_9_loses_no_acknowledged_checkpoint(path, acknowledged):
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def child():
        saver = RecoverySaver(path)
        for step in itertools.count():
            put(saver, step, {"x": script(step * 5)})
            sender.send(step)
            put(saver, 0, {"x": text(step, 20_000)}, "scratch")
            saver.delete_thread("scratch")

    process = start(child)
    sender.close()
    steps = [receiver.recv() for _ in range(acknowledged)]
    process.kill()
    process.join()
    with RecoverySaver(path) as saver:
        for step in steps:
            assert values_at(saver, at("t", f"{step:06}")) == {"x": script(step * 5)}
        saver.delete_threads(["t", "scratch"])
    assert chunk_count(path) == 0
    assert sql(path, "PRAGMA integrity_check") == [("ok",)]


def test_it_imports_nothing_from_recovery():
    code = "import sys, recovery_checkpoints; sys.exit('recovery' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
