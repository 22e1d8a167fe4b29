"""Times healthy runs. Each side has a process of its own, and the sides take turns."""

from __future__ import annotations

import asyncio
import gc
import json
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

from benchmarks.growing import growing_graph, start

Figures = dict[str, float]


class Side(NamedTuple):
    """One way to run a graph: "bare", "supervised" or "supervised with a saver"."""

    python: str
    setup: str


def compare(sides: dict[str, Side], run: str, cases: Sequence[Sequence[Any]], repeats: int) -> None:
    """Print the medians of each case. Ratios are to the first side, turn by turn."""
    print(
        f"| {run.replace('_', ' ')} | side | seconds | ratio | CPU seconds | ratio | threads "
        "| store MB | peak RSS MB so far |\n|---|---|---|---|---|---|---|---|---|"
    )
    with ExitStack() as opened:
        # Run from a copy, since in this checkout another Python would import our release.
        folder = Path(opened.enter_context(tempfile.TemporaryDirectory()), "benchmarks")
        folder.mkdir()
        for file in ("__init__.py", "growing.py", "timing.py"):
            shutil.copy(Path(__file__).with_name(file), folder)
        children = {name: opened.enter_context(_start(s, folder)) for name, s in sides.items()}
        for case in cases:
            samples: dict[str, list[Figures]] = {name: [] for name in sides}
            for _ in range(repeats):
                for name, child in children.items():
                    samples[name].append(_ask(child, run, *case))
            for name, results in samples.items():
                row = _cells(results, next(iter(samples.values())))
                print(f"| {', '.join(map(str, case))} | {name} | {row} |", flush=True)


def _start(side: Side, folder: Path) -> subprocess.Popen[str]:
    command = [str(Path(side.python).absolute()), "-m", "benchmarks.timing", side.setup]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=folder.parent, stdin=pipe, stdout=pipe, text=True)


def _ask(child: subprocess.Popen[str], *request: object) -> Any:
    assert child.stdin is not None
    assert child.stdout is not None
    print(json.dumps(request), file=child.stdin, flush=True)
    if not (answer := child.stdout.readline()):
        raise SystemExit(f"A measuring process ended with status {child.wait()}.")
    return json.loads(answer)


def _cells(results: list[Figures], baseline: list[Figures]) -> str:
    def median(key: str) -> float:
        return statistics.median(each[key] for each in results)

    def with_ratio(key: str) -> str:
        ratios = (ours[key] / theirs[key] for ours, theirs in zip(results, baseline, strict=True))
        return f"{median(key):.3f} | {statistics.median(ratios):.2f}"

    return (
        f"{with_ratio('seconds')} | {with_ratio('cpu')} | {median('threads'):.0f} "
        f"| {median('size') / 1e6:.2f} | {median('peak') / 1e6:.0f}"
    )


# In a side's process. Each kind of run returns the most threads that it saw.


def one_run(setup: str, file: Path, workload: str, steps: int) -> int:
    graph = growing_graph(workload, steps).compile()
    config: Any = {"configurable": {"thread_id": "t"}}
    with ExitStack() as opened:
        if setup == "bare":
            saver = opened.enter_context(SqliteSaver.from_conn_string(str(file)))
            graph = graph.copy({"checkpointer": saver})
        else:
            from recovery import Supervisor

            graph = opened.enter_context(Supervisor(graph, db=file))
        output = graph.invoke(start(workload), config, durability="sync")
    assert len(output["messages"]) == steps + 1
    return threading.active_count()


def concurrent_runs(setup: str, file: Path, runs: int, steps: int) -> int:
    async def one(graph: Any, number: int) -> int:
        config = {"configurable": {"thread_id": str(number)}}
        output = await graph.ainvoke(start("messages"), config, durability="sync")
        assert len(output["messages"]) == steps + 1
        return threading.active_count()

    async def all_at_once() -> int:
        async with AsyncExitStack() as opened:
            saver = None
            if setup != "supervised":
                opening = AsyncSqliteSaver.from_conn_string(f"{file}.saver")
                saver = await opened.enter_async_context(opening)
            graph = growing_graph("messages", steps, is_async=True).compile(saver)
            if setup != "bare":
                from recovery import Supervisor

                graph = opened.enter_context(Supervisor(graph, db=file))
            return max(await asyncio.gather(*(one(graph, number) for number in range(runs))))

    return asyncio.run(all_at_once())


def _measure(run: Callable[..., int], setup: str, what: Any, steps: int) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        run(setup, Path(folder, "warm-up.db"), what if run is one_run else 2, 5)
        gc.collect()
        began, used = time.perf_counter(), time.process_time()
        threads = run(setup, Path(folder, "measured.db"), what, steps)
        seconds, cpu = time.perf_counter() - began, time.process_time() - used
        size = sum(part.stat().st_size for part in Path(folder).glob("measured.db*"))
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return {"seconds": seconds, "cpu": cpu, "threads": threads, "size": size, "peak": peak}


def main() -> None:
    runs: dict[str, Callable[..., int]] = {"one_run": one_run, "concurrent_runs": concurrent_runs}
    for request in sys.stdin:
        name, *case = json.loads(request)
        print(json.dumps(_measure(runs[name], sys.argv[1], *case)), flush=True)


if __name__ == "__main__":
    main()
