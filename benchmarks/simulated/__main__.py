"""python -m benchmarks.simulated: runs what the results file lacks, and reports on it."""

from __future__ import annotations

import argparse
import gc
import json
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchmarks.simulated.arms import ARMS, Trial
from benchmarks.simulated.cases import draw_case
from benchmarks.simulated.report import Rows, chart, tables

_RAM_DISK = Path("/dev/shm")


def load(path: Path) -> Rows:
    rows: Rows = {}
    for line in path.read_text(encoding="utf-8").splitlines() if path.exists() else ():
        # A killed process may have left half a line.
        if line.endswith("}"):
            row = json.loads(line)
            rows[row["seed"], row["arm"]] = row
    return rows


def run(seeds: range, arms: list[str], path: Path) -> Rows:
    rows = load(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows.values()), encoding="utf-8")
    with (
        tempfile.TemporaryDirectory(dir=_RAM_DISK if _RAM_DISK.is_dir() else None) as folder,
        path.open("a", encoding="utf-8") as results,
    ):
        for seed in seeds:
            missing = [arm for arm in arms if (seed, arm) not in rows]
            if not missing:
                continue
            trial = Trial(draw_case(seed), Path(folder) / "runs.db")
            for arm in missing:
                row = {"seed": seed, "arm": arm, "healthy_tokens": trial.healthy_tokens}
                rows[seed, arm] = row | asdict(ARMS[arm](trial))
                print(json.dumps(rows[seed, arm]), file=results, flush=True)
    return {(seed, arm): rows[seed, arm] for seed in seeds for arm in arms}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.simulated", description=__doc__)
    parser.add_argument("--workflows", type=int, default=504)
    parser.add_argument("--first-seed", type=int, default=0, help="tune on 10000 and up")
    parser.add_argument("--arm", action="append", choices=ARMS, help="default: all")
    parser.add_argument(
        "--results",
        type=Path,
        default=Path(".recovery/simulated.jsonl"),
        help="resumed if it exists; delete it after changing the code",
    )
    parser.add_argument("--svg", type=Path, help="where to draw the curve")
    options = parser.parse_args(arguments)
    if options.workflows < 1:
        parser.error("--workflows must be 1 or more")
    seeds = range(options.first_seed, options.first_seed + options.workflows)
    rows = run(seeds, options.arm or list(ARMS), options.results)
    print(tables(rows))
    if options.svg:
        options.svg.parent.mkdir(parents=True, exist_ok=True)
        options.svg.write_text(chart(rows), encoding="utf-8")


if __name__ == "__main__":
    gc.freeze()  # Collections would otherwise walk every imported module.
    main()
