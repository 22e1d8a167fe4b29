"""What supervision costs, beside the bare graph on LangGraph's SQLite savers at durability="sync".

    python -m benchmarks.overhead [time] [long] [detectors] [async] [bytes] [rewind] [load] [cli]
                                  [function]

Each side is timed in a process of its own, after a short warm-up run, and the sides take turns.
With `--against`, the release that another Python has installed is one more side.

A step adds 200 random letters: as a LangChain message (`messages`), as the reply of a scripted
model that is sent the whole history (`agent`), as that model's tool call or its result (`tools`),
as plain text (`strings`), or in a pydantic model of the user's (`models`). Creating and closing
the database are part of the time.

`detectors` is the CPU time inside all the detectors, over the rest of the supervised run's.

`function` is the CPU time that `@supervised` adds to each model call of a plain loop on the openai
SDK, whose transport answers in the process. Bare and supervised runs take turns in one process.

A turn of the `chat` adds 140 random letters and a reply of 490. The `image` is 5 MB of base64.
"""

from __future__ import annotations

import argparse
import json
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.growing import WORKLOADS, chat_graph, growing_graph, image, start, text
from benchmarks.plain_loop import function_overhead
from benchmarks.timing import Side, compare

RECOVERY = [sys.executable, "-m", "recovery"]


def in_new_process(*arguments: object) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "benchmarks.overhead", "--child", json.dumps(arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def answer_of(child: subprocess.Popen[str]) -> Any:
    output, _ = child.communicate()
    if child.returncode:
        raise SystemExit(f"A measuring process ended with status {child.returncode}.")
    return json.loads(output)


def _sides(options: argparse.Namespace, setup: str) -> dict[str, Side]:
    sides = {setup: Side(sys.executable, setup)}
    if options.against:
        sides[f"{setup}, other release"] = Side(options.against, setup)
    return sides


def measure_time(options: argparse.Namespace, steps: int = 200) -> None:
    sides = {"bare": Side(sys.executable, "bare"), **_sides(options, "supervised")}
    compare(sides, "one_run", [(workload, steps) for workload in WORKLOADS], options.repeats)


def measure_async(options: argparse.Namespace) -> None:
    sides = {"bare": Side(sys.executable, "bare")}
    sides |= _sides(options, "supervised") | _sides(options, "supervised with a saver")
    compare(sides, "concurrent_runs", [(100, 10)], options.repeats)


def detectors_share(workload: str, steps: int) -> float:
    """Timed from inside, since the difference between two whole runs is lost in their noise."""
    from recovery import Supervisor
    from recovery.detect.watch import Watch

    spent: list[float] = []

    def timed(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            began = time.thread_time()
            result = method(*arguments, **options)
            result = list(result) if isinstance(result, Iterator) else result
            spent.append(time.thread_time() - began)
            return result

        return call

    for name, method in list(vars(Watch).items()):
        if name == "__init__" or not name.startswith("_"):
            setattr(Watch, name, timed(method))
    with tempfile.TemporaryDirectory() as folder:
        for length in (5, steps):
            graph = growing_graph(workload, length).compile()
            with Supervisor(graph, db=Path(folder, f"{length}.db")) as supervisor:
                spent.clear()
                began = time.process_time()
                run = supervisor.run(start(workload), {"recursion_limit": length + 10})
                whole = time.process_time() - began
            assert (run.status, run.warnings) == ("succeeded", [])
    return sum(spent) / (whole - sum(spent))


def measure_detectors(options: argparse.Namespace, steps: int = 200) -> None:
    for workload in WORKLOADS:
        children = (
            in_new_process("detectors_share", workload, steps) for _ in range(options.repeats)
        )
        print(
            f"detectors, {workload}: +{statistics.median(map(answer_of, children)):.1%}", flush=True
        )


def measure_function(options: argparse.Namespace) -> None:
    print("| loop | model calls | bare ms | added ms |\n|---|---|---|---|")
    for shape, calls, bare, added in answer_of(
        in_new_process("function_overhead", options.repeats)
    ):
        print(f"| {shape} | {calls} | {bare:.2f} | {added:.2f} |")


def stored_bytes(side: str, conversation: str, turns: int) -> int:
    """The supervised graph's own thread is kept in memory, so only our store is counted."""
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.checkpoint.sqlite import SqliteSaver

    from recovery import Supervisor

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "measured.db")
        with ExitStack() as opened:
            if side == "supervised":
                graph = chat_graph().compile(InMemorySaver())
                graph = opened.enter_context(Supervisor(graph, db=file))
            else:
                saver = opened.enter_context(SqliteSaver.from_conn_string(str(file)))
                graph = chat_graph().compile(saver)
            for turn in range(turns):
                said = image() if conversation == "image" else text(2 * turn, 140)
                graph.invoke({"messages": [("user", said)]}, {"configurable": {"thread_id": "t"}})
        return sum(part.stat().st_size for part in file.parent.glob("measured.db*"))


def measure_bytes(_: argparse.Namespace) -> None:
    print("| conversation | turns | store MB | SqliteSaver MB |\n|---|---|---|---|")
    for conversation, turns in (("chat", 100), ("chat", 200), ("image", 1)):
        ours, theirs = (
            answer_of(in_new_process("stored_bytes", side, conversation, turns)) / 1e6
            for side in ("supervised", "baseline")
        )
        print(f"| {conversation} | {turns} | {ours:.1f} | {theirs:.1f} |", flush=True)


def one_rewind(steps: int) -> dict[str, float]:
    """The last step fails once. Measures from the failure to the repaired step's start."""
    from recovery import Event, Supervisor

    marks: dict[str, tuple[float, int]] = {}

    def mark(event: Event) -> None:
        if event.type in ("failure", "diagnosis") or event.attempt == 2:
            with sqlite3.connect(file) as db:
                (pages,) = db.execute(
                    "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
                ).fetchone()
            marks.setdefault(event.type, (time.perf_counter(), pages))

    with tempfile.TemporaryDirectory() as folder:
        for name, length in (("warm-up", 5), ("measured", steps)):
            marks.clear()
            file = Path(folder, f"{name}.db")
            graph = growing_graph("messages", length, fail_once_at=length).compile()
            with Supervisor(graph, db=file, on_event=mark, sleep=lambda _: None) as supervisor:
                assert supervisor.run(start("messages")).status == "recovered"
    failed, diagnosed, resumed = (marks[name] for name in ("failure", "diagnosis", "step_started"))
    return {
        "diagnosis ms": 1000 * (diagnosed[0] - failed[0]),
        "rewind ms": 1000 * (resumed[0] - diagnosed[0]),
        "rewind kB": (resumed[1] - diagnosed[1]) / 1000,
    }


def measure_rewind(options: argparse.Namespace) -> None:
    for steps in (10, 1000):
        results = [answer_of(in_new_process("one_rewind", steps)) for _ in range(options.repeats)]
        medians = (f"{statistics.median(r[key] for r in results):.1f} {key}" for key in results[0])
        print(f"rewind at step {steps:,}: {', '.join(medians)}", flush=True)


def many_runs(db: str, runs: int, threads: int, steps: int) -> int:
    from recovery import Supervisor

    graph = growing_graph("messages", steps)
    with Supervisor(graph, db=db) as supervisor, ThreadPoolExecutor(threads) as pool:
        done = list(pool.map(supervisor.run, [start("messages") for _ in range(runs)]))
    return sum(run.status == "succeeded" for run in done)


def measure_load(_: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        db = str(Path(folder, "shared.db"))
        began, reads = time.perf_counter(), []
        writers = [in_new_process("many_runs", db, 25, 25, 20) for _ in range(8)]
        listing = [*RECOVERY, "runs", "--json", "--db", db]
        while any(writer.poll() is None for writer in writers):
            if Path(db).exists():
                reads.append(subprocess.run(listing, capture_output=True).returncode)
        returned = sum(answer_of(writer) for writer in writers)
        seconds = time.perf_counter() - began
        stored = [run["status"] for run in json.loads(subprocess.check_output(listing))]
    print(
        f"8 processes x 25 concurrent runs of 20 steps: {returned} succeeded, "
        f"{stored.count('succeeded')} stored as such, in {seconds:.0f} s; "
        f"{len(reads)} listings meanwhile, {sum(map(bool, reads))} failed"
    )


def measure_cli(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        db = str(Path(folder, "large.db"))
        answer_of(in_new_process("many_runs", db, 10_000, 1, 3))
        listed = json.loads(subprocess.check_output([*RECOVERY, "runs", "--json", "--db", db]))
        assert len(listed) == 10_000
        commands = {
            "import langgraph.graph": [sys.executable, "-c", "import langgraph.graph"],
            "recovery --help": [*RECOVERY, "--help"],
            "recovery runs": [*RECOVERY, "runs", "--db", db],
            "recovery runs --json": [*RECOVERY, "runs", "--json", "--db", db],
            "recovery show": [*RECOVERY, "show", listed[5000]["id"], "--db", db],
        }
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(options.repeats):
            for name, command in commands.items():
                began = time.perf_counter()
                subprocess.run(command, check=True, capture_output=True)
                times[name].append(time.perf_counter() - began)
    for name, samples in times.items():
        print(f"{name}: {statistics.median(samples):.2f} s")


MEASURES: dict[str, Callable[[argparse.Namespace], None]] = {
    "time": measure_time,
    "long": partial(measure_time, steps=1000),
    "detectors": measure_detectors,
    "function": measure_function,
    "async": measure_async,
    "bytes": measure_bytes,
    "rewind": measure_rewind,
    "load": measure_load,
    "cli": measure_cli,
}
CHILDREN: list[Callable[..., Any]] = [
    detectors_share,
    stored_bytes,
    one_rewind,
    many_runs,
    function_overhead,
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"of {', '.join(MEASURES)}; default: all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--against", metavar="PYTHON", help="a Python with another release")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        name, *arguments = json.loads(options.child)
        print(json.dumps(next(f for f in CHILDREN if f.__name__ == name)(*arguments)))
        return
    if unknown := set(options.measures) - set(MEASURES):
        parser.error(f"no measure is called {unknown.pop()}; choose from {', '.join(MEASURES)}")
    for name in options.measures or MEASURES:
        MEASURES[name](options)


if __name__ == "__main__":
    main()
