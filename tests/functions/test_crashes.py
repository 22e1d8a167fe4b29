"""`kill -9` at every named moment: the run resumes, and no refund is made twice."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.functions.shop import model

pytestmark = [pytest.mark.sqlite, pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")]

TRIALS = """
import itertools, json, os, signal, sys
from pathlib import Path
from recovery.runtime import crash_points
from tests.functions import agent as module

supervisor = getattr(module, sys.argv[1]).supervisor
with supervisor.with_options(db="warm-up.db") as warm:  # So that no child has to import.
    warm.get_run(warm.run("Refund order A17.").id)

def in_child(work):
    if (child := os.fork()) == 0:
        work()
        os._exit(0)
    return os.waitpid(child, 0)[1]

def die_at(moment):
    passed = itertools.count()
    def reached(point):
        if next(passed) == moment:
            os.kill(os.getpid(), signal.SIGKILL)
    crash_points.listeners.append(reached)
    if moment < 0:
        Path("die-in-refund").touch()
    supervisor.run("Refund order A17.", run_id=f"r{moment}")

def resume(moment):
    run = supervisor.resume(f"r{moment}")
    asks = run.escalation.kind if run.escalation else None
    print(json.dumps([run.status, asks, Path("done.txt").read_text().count("refund")]), flush=True)

for moment in itertools.count(-1):
    Path("done.txt").write_text("")
    if in_child(lambda: die_at(moment)) == 0:
        break
    assert in_child(lambda: resume(moment)) == 0
"""


def outcomes(target, folder):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-c", TRIALS, target]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [tuple(json.loads(line)) for line in done.stdout.splitlines()]


def test_declared_tools(server, tmp_path):
    server.answer = model
    found = outcomes("agent", tmp_path)
    asked = [each for each in found if each != ("recovered", None, 1)]
    # A person is asked only if the process died between the refund's intent and its result.
    assert asked == [("escalated", "unknown_outcome", made) for made in (1, 0, 1)]
    assert len(found) > 15


def test_bare_tools(server, tmp_path):
    server.answer = model
    found = outcomes("bare_agent", tmp_path)
    assert {status for status, _, _ in found} == {"escalated"}
    assert max(refunds for _, _, refunds in found) == 1
