"""Starts the servers, runs the parts that are named, and prints a line of JSON for each result.

It exits with 1 if a run was left unfinished, or an effect was repeated or is missing.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.fleet.chaos import chaos
from benchmarks.fleet.servers import Postgres, Temporal
from benchmarks.fleet.throughput import throughput
from benchmarks.fleet.writes import writes

PARTS = ["chaos", "throughput", "writes"]
_MUST_BE_ZERO = ("unfinished", "repeated effects", "winners without their effects")


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.fleet", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--runs", type=int, default=500, help="for chaos; writes takes a fifth")
    parser.add_argument("--slots", type=int, nargs="+", default=[1, 4], help="for throughput")
    parser.add_argument("--rounds", type=int, default=10, help="runs for each slot")
    parser.add_argument("--logs", type=Path, help="a folder in which to keep the workers' logs")
    options = parser.parse_args()
    if options.runs < 100:
        parser.error("--runs must be 100 or more, so that each mishap finds runs under way")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    broken = False
    with Postgres() as postgres, Temporal() as temporal, tempfile.TemporaryDirectory() as scratch:
        folder = (options.logs or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        if "chaos" in options.parts:
            result = chaos(postgres, temporal, folder, options.runs)
            _print("chaos", result | {"load": round(os.getloadavg()[1], 1)})
            broken = any(result[name] for name in _MUST_BE_ZERO)
        for slots in options.slots if "throughput" in options.parts else ():
            one, four = (
                throughput(postgres, temporal, folder, workers, slots, options.rounds)
                for workers in (1, 4)
            )
            _print("throughput", one)
            speed_up = round(four["runs a minute"] / one["runs a minute"], 2)
            _print("throughput", four | {"against one worker": speed_up})
        if "writes" in options.parts:
            _print("writes", writes(postgres, folder, max(1, options.runs // 5)))
    return int(broken)


def _print(part: str, result: dict[str, Any]) -> None:
    print(json.dumps({"part": part, **result}), flush=True)


if __name__ == "__main__":
    sys.exit(main())
