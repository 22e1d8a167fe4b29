"""A workflow that is killed and resumed, in child processes. Its world is a file of lines.

    python -m tests.supervisor.crashing FOLDER points 4    each named fault point, 4 times
    python -m tests.supervisor.crashing FOLDER random 200  seeded random moments

Children are forked from this process, which imports everything once and starts no thread.
"""

import asyncio
import gc
import importlib
import json
import os
import random
import signal
import sqlite3
import sys
import threading
import traceback
from collections import Counter
from pathlib import Path
from typing import get_args

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.store.sqlite import SqliteStore

from recovery import Decision, Supervisor, UnknownRun, effect
from recovery.runtime import crash_points
from tests.supervisor.kit import HINT, State, blaming, chain, nothing_bad, scripted, thread

EXPECTED = ["start", "left", "right", "start", "left", "right", "paid", "good", "seat good"]


class World:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)

    def write(self, line):
        with (self.folder / "world").open("a") as file:
            file.write(line + "\n")

    def lines(self):
        path = self.folder / "world"
        return path.read_text().splitlines() if path.exists() else []

    def connect(self, name, **options):
        return sqlite3.connect(self.folder / name, check_same_thread=False, **options)

    def graph(self):
        def step(name, body=None):
            def node(state, *, store):
                self.write(f"ran {name}")
                return {"log": [body(state, store) if body else name]}

            return name, node

        @effect("irreversible")
        def pay(invoice):
            self.write("pay")
            return "paid"

        @effect("reversible", undo=lambda arguments, _: self.write(f"cancel {arguments['seat']}"))
        def book(seat):
            self.write(f"book {seat}")
            return f"seat {seat}"

        def write(state, store):
            text = scripted(lambda prompt: "good" if HINT in prompt else "bad").invoke("go").text
            store.put(("facts",), text, {})
            return text

        team = chain(
            step("pay", lambda state, store: pay(1)),
            step("write", write),
            step("book", lambda state, store: (pay(2), book(state["log"][-1]))[1]),
        )
        builder = StateGraph(State).add_node("team", team)
        for name in ("start", "left", "right"):
            builder.add_node(*step(name))
        builder.add_edge(START, "start").add_edge("start", "left").add_edge("start", "right")
        builder.add_edge(["left", "right"], "team")
        store = SqliteStore(self.connect("store.db", isolation_level=None))
        store.setup()
        return builder.compile(checkpointer=SqliteSaver(self.connect("thread.db")), store=store)

    def supervisor(self):
        options = blaming("write", budget={"repairs": 1})
        return Supervisor(self.graph(), verify=nothing_bad, db=self.folder / "runs.db", **options)

    def decide(self, run):
        """What a person would find out by looking at the world."""
        asked, lines = run.escalation, self.lines()
        if asked.kind == "undo_failed":
            return "happened" if f"cancel {asked.arguments['seat']}" in lines else "run_anyway"
        if asked.tool == "pay":
            happened, result = lines.count("pay") >= asked.arguments["invoice"], "paid"
        else:
            seat = asked.arguments["seat"]
            happened, result = f"book {seat}" in lines, f"seat {seat}"
        return Decision("happened", result=result) if happened else "run_anyway"


def in_child(function):
    """The exit code: 0, 1 after an exception, or -9."""
    if (pid := os.fork()) == 0:
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def begin(world, arm, is_async):
    supervisor = world.supervisor()
    arm()
    if is_async:
        # SqliteSaver has no async methods; the supervisor falls back to its sync ones.
        asyncio.run(supervisor.arun({"log": []}, thread(), run_id="r"))
    else:
        supervisor.run({"log": []}, thread(), run_id="r")


def finish(world):
    supervisor = world.supervisor()
    world.write("resumed")
    try:
        finished = checkpointed_steps(world, supervisor.get_run("r"))
        run = supervisor.resume("r")
    except UnknownRun:
        finished, run = set(), supervisor.run({"log": []}, thread(), run_id="r")
    for _ in range(2):
        if run.status == "escalated":
            run = supervisor.resume("r", decision=world.decide(run))
    lines = world.lines()
    assert (run.status, run.repairs, run.output) == ("recovered", 1, {"log": EXPECTED}), run.reason
    effects = Counter(line for line in lines if line.split()[0] in ("pay", "book", "cancel"))
    assert effects == {"pay": 2, "book bad": 1, "cancel bad": 1, "book good": 1}, effects
    graph = supervisor.graph
    assert graph.get_state(thread()).values == run.output
    assert [item.key for item in graph.store.search(("facts",))] == ["good"]
    again = {line[4:] for line in lines[lines.index("resumed") :] if line.startswith("ran ")}
    assert not again & finished & {"start", "left", "right", "pay"}, (again, finished)
    assert run.usage.model_calls >= 2


def checkpointed_steps(world, run):
    """The nodes whose writes had been stored when the process died."""
    with sqlite3.connect(world.folder / "runs.db") as db:
        try:
            tasks = {task for (task,) in db.execute("select task_id from checkpoint_task_writes")}
        except sqlite3.OperationalError:
            return set()
    steps = run.attempts[0].trace.steps
    return {step.node for step in steps if step.status == "ok" and step.site["task"] in tasks}


def trial(folder, arm, is_async):
    """Whether the first process was killed, and whether the run then ended as it should."""
    world = World(folder)
    killed = in_child(lambda: begin(world, arm, is_async)) == -signal.SIGKILL
    return killed, in_child(lambda: finish(world)) == 0


def at_point(point, occurrence):
    def listen(reached):
        seen[reached] += 1
        if reached == point and seen[reached] == occurrence:
            die()

    seen = Counter()
    return lambda: crash_points.listeners.append(listen)


def at_points(folder, most):
    """Kill at each point's first `most` occurrences."""
    results = {}
    for point in get_args(crash_points.CrashPoint):
        for occurrence in range(1, most + 1):
            name = f"{point}-{occurrence}"
            killed, mended = trial(folder / name, at_point(point, occurrence), occurrence % 2 == 0)
            if not killed:
                break
            results[name] = mended
    return results


def at_random(folder, count):
    results, chance = {}, random.Random(0)
    span = 1.0
    for number in range(count * 10):
        delay = chance.random() * span
        arm = lambda delay=delay: threading.Timer(delay, die).start()  # noqa: E731
        killed, mended = trial(folder / str(number), arm, number % 2 == 0)
        # The window closes in on the length of a run, whatever the machine's speed.
        span *= 1.02 if killed else 0.85
        if killed or not mended:
            results[f"{number} after {delay:.3f} s"] = mended
        if len(results) == count:
            break
    return results


def import_what_a_run_imports(folder):
    """The supervisor imports much on first use, which each child would otherwise pay for again."""

    def rehearse():
        begin(World(folder), lambda: None, is_async=False)
        (folder / "modules").write_text(" ".join(sys.modules))

    assert in_child(rehearse) == 0
    for name in (folder / "modules").read_text().split():
        if name not in sys.modules:
            importlib.import_module(name)
    gc.freeze()


if __name__ == "__main__":
    import_what_a_run_imports(Path(sys.argv[1], "rehearsal"))
    trials = {"points": at_points, "random": at_random}[sys.argv[2]]
    print(json.dumps(trials(Path(sys.argv[1]), int(sys.argv[3]))))
