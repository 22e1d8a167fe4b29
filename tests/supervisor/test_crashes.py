"""`kill -9` at any moment: the run resumes, no effect repeats and no finished step is lost."""

import json
import os
import subprocess
import sys
from typing import get_args

import pytest

from recovery import RunBusy, Supervisor
from recovery.runtime.crash_points import CrashPoint
from tests.supervisor.kit import chain

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="the trials fork")


def trials(folder, kind, count):
    command = [sys.executable, "-m", "tests.supervisor.crashing", str(folder), kind, str(count)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    results = json.loads(done.stdout)
    assert [name for name, mended in results.items() if not mended] == [], done.stderr
    return results


@pytest.mark.sqlite
def test_kill_at_each_named_fault_point(tmp_path):
    killed_at = {name.rpartition("-")[0] for name in trials(tmp_path, "points", 3)}
    assert killed_at == set(get_args(CrashPoint))


@pytest.mark.long
def test_kill_at_every_occurrence_of_each_point(tmp_path):
    assert len(trials(tmp_path, "points", 100)) > 80


@pytest.mark.long
def test_kill_at_200_random_moments(tmp_path):
    assert len(trials(tmp_path, "random", 200)) == 200


def test_second_process_is_refused_until_the_owner_dies():
    program = """
import sys
from recovery import Supervisor
from tests.supervisor.kit import chain
def work(state):
    print("working", flush=True)
    sys.stdin.read()
Supervisor(chain(work)).run({"log": []}, run_id="r")
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    supervisor = Supervisor(chain(("work", lambda state: {"log": ["done"]})))
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as owner:
        assert owner.stdout.readline() == b"working\n"
        with pytest.raises(RunBusy):
            supervisor.resume("r")
        owner.kill()
    assert supervisor.resume("r").output == {"log": ["done"]}
