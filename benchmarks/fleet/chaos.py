"""Runs with faults and effects, while workers are killed and frozen and PostgreSQL crashes."""

from __future__ import annotations

import random
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.fleet.crew import Crew
from benchmarks.fleet.servers import Postgres, Temporal
from benchmarks.fleet.workflow import FAULTS, WORLD
from recovery import Decision, Run, Status
from recovery.store import open_journal

WORKERS, SLOTS = 4, 8
FAILOVER_SECONDS = 8
FREEZE_SECONDS = 20
OUTAGE_SECONDS = 3
_MISHAPS = 12
_CRASH = "PostgreSQL crashes"
_PATIENCE_SECONDS = 600


def chaos(postgres: Postgres, temporal: Temporal, folder: Path, runs: int) -> dict[str, Any]:
    with (
        Crew(postgres, temporal, folder, WORKERS, SLOTS) as crew,
        crew.client(FAILOVER_SECONDS) as client,
    ):
        began = time.monotonic()
        ids = [f"{crew.folder.name[-8:]}-{number}" for number in range(runs)]
        for number, order in enumerate(ids):
            for _ in range(1 + (number % 7 == 0)):
                client.submit({"order": order, "fault": FAULTS[number % 10]}, run_id=order)
        mishaps = _disturb(crew, postgres, runs)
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


def _disturb(crew: Crew, postgres: Postgres, runs: int) -> Counter[str]:
    """Mishaps are spread over the runs, not over time, so a fast machine has as many."""
    chance, mishaps = random.Random(0), Counter[str]()
    plan = ["kills", "freezes"] * (_MISHAPS // 2)
    plan.insert(len(plan) // 2, _CRASH)
    thaw_at: dict[int, float] = {}
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with closing(open_journal(crew.db)) as journal:
        while plan or thaw_at:
            time.sleep(0.5)
            if time.monotonic() > deadline:
                raise TimeoutError(f"The runs make no progress. See the logs in {crew.folder}.")
            for slot in [slot for slot, when in thaw_at.items() if when < time.monotonic()]:
                crew.workers[slot].send_signal(signal.SIGCONT)
                del thaw_at[slot]
            awake = [
                n for n, w in enumerate(crew.workers) if n not in thaw_at and crew.is_serving(w)
            ]
            due = runs * (mishaps.total() + 1) / (_MISHAPS + 3)
            if not plan or len(awake) < 2 or len(journal.runs()) < due:
                continue
            if plan[0] == _CRASH and not all(map(crew.is_serving, crew.workers)):
                continue  # A worker that finds no store at its start ends, and says so.
            mishap, slot = plan.pop(0), chance.choice(awake)
            mishaps[mishap] += 1
            deadline = time.monotonic() + _PATIENCE_SECONDS
            if mishap == "kills":
                crew.workers[slot].kill()
                crew.workers[slot].wait()
                crew.workers[slot] = crew.hire()
            elif mishap == "freezes":
                crew.workers[slot].send_signal(signal.SIGSTOP)
                thaw_at[slot] = time.monotonic() + FREEZE_SECONDS
            else:
                postgres.crash()
                time.sleep(OUTAGE_SECONDS)
                postgres.start()
    return mishaps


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
