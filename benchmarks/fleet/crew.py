"""Worker processes, and how much CPU they and the servers use. Needs Linux's /proc."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from benchmarks.fleet.servers import Postgres, Temporal, wait_until
from recovery.temporal import Client

Process = subprocess.Popen[bytes]

LATENCY_SECONDS = 0.2
_TURNS = re.compile(
    r"^(\S+) (started|resumed|succeeded|recovered|failed|escalated|stopped)\b", re.MULTILINE
)
_TICKS = os.sysconf("SC_CLK_TCK")


class Crew:
    """Workers on a queue and a schema of their own."""

    def __init__(
        self, postgres: Postgres, temporal: Temporal, folder: Path, size: int, slots: int
    ) -> None:
        self._name = f"fleet_{uuid.uuid4().hex}"
        self._address = temporal.address
        self._size, self._slots = size, slots
        self.db = f"{postgres.url}?schema={self._name}"
        self.folder = folder / self._name
        self.folder.mkdir()
        self.workers: list[Process] = []

    def __enter__(self) -> Self:
        try:
            self.workers += (self.hire() for _ in range(self._size))
            wait_until(lambda: all(map(self.is_serving, self.workers)), "the workers to start")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self.workers:
            worker.kill()
            worker.wait()

    def client(self, failover_seconds: float = 30) -> Client:
        return Client(
            self._address, queue=self._name, db=self.db, failover_seconds=failover_seconds
        )

    def hire(self) -> Process:
        target = f"{Path(__file__).with_name('workflow.py')}:supervisor"
        options = f"--queue {self._name} --temporal {self._address} --slots {self._slots}"
        settings = {"RECOVERY_DB": self.db, "FLEET_LATENCY": str(LATENCY_SECONDS)}
        new = self.folder / "new.log"
        with new.open("wb") as log:
            worker = subprocess.Popen(
                [sys.executable, "-m", "recovery", "worker", target, *options.split()],
                cwd=self.folder,
                env={**os.environ, **settings, "RECOVERY_MODEL": ""},
                stdout=log,
                stderr=log,
            )
        new.rename(self.folder / f"{worker.pid}.log")
        return worker

    def is_serving(self, worker: Process) -> bool:
        log = (self.folder / f"{worker.pid}.log").read_text()
        if worker.poll() is not None:
            raise RuntimeError(f"A worker ended by itself:\n{log[-2000:]}")
        return "Serving" in log

    def runs_of(self, worker: Process) -> int:
        """How many runs its log shows it to be working on."""
        latest = dict(_TURNS.findall((self.folder / f"{worker.pid}.log").read_text()))
        return sum(event in ("started", "resumed") for event in latest.values())

    def count_in_logs(self, text: str) -> int:
        return sum(log.read_text().count(text) for log in self.folder.glob("*.log"))


def cpu_seconds(pids: Iterable[int]) -> float:
    """Used so far by these processes and their children."""
    wanted, ticks = set(pids), 0
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = path.read_text().rpartition(")")[2].split()
            if wanted & {int(path.parent.name), int(fields[1])}:
                ticks += sum(map(int, fields[11:15]))
    return ticks / _TICKS


def idle_seconds() -> float:
    """Summed over the machine's cores."""
    return sum(map(int, Path("/proc/stat").read_text().split()[4:6])) / _TICKS
