"""Runs with faults and effects, while workers are killed and frozen and PostgreSQL crashes."""

from __future__ import annotations

import signal
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.fleet.crew import Crew, Process
from benchmarks.fleet.servers import Postgres, Temporal, wait_until
from benchmarks.fleet.workflow import FAULTS, WORLD
from recovery import Decision, Run, Status
from recovery.temporal import Client

WORKERS, SLOTS = 4, 8
FAILOVER_SECONDS = 8
FREEZE_SECONDS = 20
OUTAGE_SECONDS = 3
_OF_EACH = 6
_STARTED = " started orders"
_CRASH = "PostgreSQL crashes"
_PATIENCE_SECONDS = 600


def chaos(postgres: Postgres, temporal: Temporal, folder: Path, runs: int) -> dict[str, Any]:
    with (
        Crew(postgres, temporal, folder, WORKERS, SLOTS) as crew,
        crew.client(FAILOVER_SECONDS) as client,
    ):
        began = time.monotonic()
        ids = [f"{crew.folder.name[-8:]}-{number}" for number in range(runs)]
        mishaps = _submit_and_disturb(crew, client, postgres, ids)
        ended = [client.result(order, timeout=_PATIENCE_SECONDS) for order in ids]
        seconds = time.monotonic() - began
        statuses = Counter(run.status.value for run in ended)
        questions = Counter(run.escalation.kind for run in ended if run.escalation)
        for index, run in enumerate(ended):
            while decision := _look_into(run, _world(crew)):
                client.resume(run.id, decision=decision)
                run = ended[index] = client.result(run.id, timeout=_PATIENCE_SECONDS)
        world = _world(crew)
        return {
            "runs": runs,
            "seconds": round(seconds),
            **mishaps,
            "resumed after a takeover or a decision": crew.count_in_logs(" resumed orders"),
            "stopped by the fence": crew.count_in_logs("has taken over run"),
            "statuses": statuses,
            "escalations": questions,
            "statuses once unknown outcomes were decided": Counter(r.status.value for r in ended),
            "effects": len(world),
            "unfinished": statuses["running"] + statuses["paused"],
            "repeated effects": len(repeated(world)),
            "winners without their effects": sum(not _is_backed(run, world) for run in ended),
        }


def _submit_and_disturb(
    crew: Crew, client: Client, postgres: Postgres, ids: list[str]
) -> Counter[str]:
    """Each mishap comes in the middle of a batch of runs, and to the busiest worker."""
    plan = ["kills", "freezes"] * _OF_EACH
    plan.insert(_OF_EACH, _CRASH)
    mishaps = Counter[str]()
    thawing: dict[int, threading.Timer] = {}

    def awake() -> list[Process]:
        frozen = {pid for pid, timer in thawing.items() if timer.is_alive()}
        return [each for each in crew.workers if each.pid not in frozen and crew.is_serving(each)]

    def is_ready_for(mishap: str) -> bool:
        # A worker that finds no store at its start ends, and says so.
        return all(map(crew.is_serving, crew.workers)) if mishap == _CRASH else len(awake()) > 1

    def busiest(since: int) -> Process | None:
        worker = max(awake(), key=crew.runs_of)
        return worker if crew.runs_of(worker) and crew.count_in_logs(_STARTED) >= since else None

    with ThreadPoolExecutor(4) as submitting:
        for number, mishap in enumerate(plan):
            wait_until(partial(is_ready_for, mishap), "workers", _PATIENCE_SECONDS)
            batch = range(len(ids) * number // len(plan), len(ids) * (number + 1) // len(plan))
            submitted = submitting.map(partial(_submit, client, ids), batch)
            midway = batch.start + len(batch) // 3
            worker = wait_until(partial(busiest, midway), "a busy worker", _PATIENCE_SECONDS)
            struck = awake() if mishap == _CRASH else [worker]
            mishaps.update(
                {mishap: 1, f"runs under way at {mishap}": sum(map(crew.runs_of, struck))}
            )
            if mishap == "kills":
                worker.kill()
                worker.wait()
                crew.workers[crew.workers.index(worker)] = crew.hire()
            elif mishap == "freezes":
                worker.send_signal(signal.SIGSTOP)
                thaw = threading.Timer(FREEZE_SECONDS, worker.send_signal, [signal.SIGCONT])
                thawing[worker.pid] = thaw
                thaw.start()
            else:
                postgres.crash()
                time.sleep(OUTAGE_SECONDS)
                postgres.start()
            list(submitted)
    wait_until(lambda: len(awake()) == WORKERS, "the last workers", _PATIENCE_SECONDS)
    return mishaps


def _submit(client: Client, ids: list[str], number: int) -> None:
    """Every seventh run is submitted twice."""
    for _ in range(1 + (number % 7 == 0)):
        client.submit({"order": ids[number], "fault": FAULTS[number % 10]}, run_id=ids[number])


def _world(crew: Crew) -> list[tuple[str, ...]]:
    return [tuple(line.split()) for line in (crew.folder / WORLD).read_text().splitlines()]


def repeated(world: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """A second charge, a reservation beside one that stands, or the release of none."""
    standing: dict[str, set[str]] = defaultdict(set)
    found = []
    for act in world:
        verb, order = act[:2]
        effect = "reserve" if verb == "release" else verb
        if (effect in standing[order]) != (verb == "release"):
            found.append(act)
        (standing[order].discard if verb == "release" else standing[order].add)(effect)
    return found


def _look_into(run: Run, world: list[tuple[str, ...]]) -> Decision | None:
    """A scripted operator, who settles an unknown outcome by reading what really happened."""
    asked = run.escalation
    if asked is None or asked.kind not in ("unknown_outcome", "undo_failed"):
        return None
    verbs = Counter(act[0] for act in world if act[1] == run.id)
    stands = verbs["charge"] if asked.tool == "charge" else verbs["reserve"] - verbs["release"]
    happened = bool(stands) == (asked.kind == "unknown_outcome")
    return Decision("happened", result="checked") if happened else Decision("run_anyway")


def _is_backed(run: Run, world: list[tuple[str, ...]]) -> bool:
    if run.status not in (Status.SUCCEEDED, Status.RECOVERED):
        return True
    rooms = [act for act in world if act[1] == run.id and act[0] != "charge"]
    return ("charge", run.id) in world and rooms[-1:] == [("reserve", run.id, run.output["room"])]
