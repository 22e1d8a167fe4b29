"""Healthy runs a minute on one worker and on four, and where the machine's time went."""

from __future__ import annotations

import asyncio
import os
import time
import uuid
from pathlib import Path
from typing import Any

from benchmarks.fleet.crew import Crew, cpu_seconds, idle_seconds
from benchmarks.fleet.servers import Postgres, Temporal
from recovery.temporal import Client


def throughput(
    postgres: Postgres, temporal: Temporal, folder: Path, workers: int, slots: int, rounds: int
) -> dict[str, Any]:
    """Each slot gets `rounds` runs, after two that warm it up."""
    assert postgres.process and temporal.process
    with Crew(postgres, temporal, folder, workers, slots) as crew, crew.client() as client:
        groups = {
            "workers": [worker.pid for worker in crew.workers],
            "PostgreSQL": [postgres.process.pid],
            "Temporal": [temporal.process.pid],
        }

        def clocks() -> dict[str, float]:
            used = {name: cpu_seconds(pids) for name, pids in groups.items()}
            return used | {"client": time.process_time(), "idle": idle_seconds()}

        asyncio.run(_complete(client, 2 * workers * slots))
        runs, before, began = rounds * workers * slots, clocks(), time.monotonic()
        asyncio.run(_complete(client, runs))
        seconds = time.monotonic() - began
        cores = {name: (now - before[name]) / seconds for name, now in clocks().items()}
    cores["other programs"] = max(0, (os.cpu_count() or 1) - sum(cores.values()))
    return {
        "workers": workers,
        "slots": slots,
        "runs": runs,
        "runs a minute": round(60 * runs / seconds, 1),
        "cores": {name: round(share, 2) for name, share in cores.items()},
        "CPU ms a run": {name: round(1000 * cores[name] * seconds / runs) for name in groups},
        "load": round(os.getloadavg()[0], 1),
    }


async def _complete(client: Client, runs: int) -> None:
    ids = [uuid.uuid4().hex for _ in range(runs)]
    for order in ids:
        await client.asubmit({"order": order, "fault": "none"}, run_id=order)
    for order in ids:
        if (run := await client.aresult(order, timeout=600)).status != "succeeded":
            raise RuntimeError(f"A healthy run ended {run.status}: {run.reason}")
