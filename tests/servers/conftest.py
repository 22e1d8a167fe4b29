import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from benchmarks.fleet.servers import wait_until

WORKFLOWS = Path(__file__).with_name("workflows.py")


class Fleet:
    """Worker processes on one queue, in one folder."""

    def __init__(self, folder, address):
        self.folder, self.address, self.queue = folder, address, uuid.uuid4().hex
        self.workers = []

    def start(self, target="supervisor", *options):
        target = target if ":" in target else f"{WORKFLOWS}:{target}"
        command = [sys.executable, "-m", "recovery", "worker", target]
        with (self.folder / "workers.log").open("ab") as log:
            command += ["--queue", self.queue, "--temporal", self.address, *options]
            self.workers.append(subprocess.Popen(command, cwd=self.folder, stderr=log))
        return self.workers[-1]

    def set_trap(self, name):
        (self.folder / name).touch()

    def trapped(self):
        """The worker that sprang the trap."""
        sprung = wait_until(lambda: next(self.folder.glob("sprung-*"), None), "the trap")
        return next(each for each in self.workers if sprung.name == f"sprung-{each.pid}")

    def wait_for_log(self, text):
        wait_until(lambda: text in self.log(), f"a worker to say {text!r}")

    def log(self):
        return (self.folder / "workers.log").read_text()

    def done(self):
        return (self.folder / "done.txt").read_text().splitlines()

    def close(self):
        for worker in self.workers:
            worker.send_signal(signal.SIGKILL)
            worker.wait()


@pytest.fixture
def fleet(tmp_path, temporal, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal.address)
    fleet = Fleet(tmp_path, temporal.address)
    yield fleet
    fleet.close()
    if fleet.workers:
        print(fleet.log())


@pytest.fixture
def client(fleet):
    from recovery.temporal import Client

    with Client(fleet.address, queue=fleet.queue, failover_seconds=4) as client:
        yield client
