"""Operating a large store: `python -m benchmarks.operating [--runs 100000]`.

A scripted workflow makes 200 real runs: 13 fail, 2 of them after a mail, 11 escalate and 2 crash.
The stores are copies of their rows, checkpoints included, under new ids, threads and customers,
with ten runs for each customer. Copies share their checkpoints' chunks, as equal states do.

Each figure is the median of fresh processes, start-up included, with the file in the page cache.
The commands take turns, so that the machine's load falls on all alike.
"""

from __future__ import annotations

import argparse
import json
import operator
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Any, TypedDict

from recovery.store.schema import RUN_TABLES
from recovery.store.selection import label_digest
from recovery_checkpoints.storage.collector import THREAD_TABLES

SAMPLE = 200
RUNS_PER_CUSTOMER = 10
_OUTCOMES = {"recovered": 23, "failed": 11, "failed late": 2, "escalated": 11, "crashed": 2}
_POLITE = "Thank you for your patience while we looked into your order. " * 4


class Crash(BaseException):
    """Leaves a run as the death of its process would."""


class Ticket(TypedDict, total=False):
    """The workflow's state."""

    outcome: str
    address: str
    notes: Annotated[list[str], operator.add]
    amount: str


def write_sample(path: Path) -> None:
    from langchain_core.language_models import SimpleChatModel
    from langgraph.graph import START, StateGraph

    from recovery import Supervisor, effect

    class Scripted(SimpleChatModel):
        """Swaps two digits of a tricky amount, unless it is told of that."""

        @property
        def _llm_type(self) -> str:
            return "scripted"

        def _call(self, messages: Any, *args: Any, **kwargs: Any) -> str:
            prompt = " ".join(message.text for message in messages)
            return "192.50" if "tricky" in prompt and "amount due" not in prompt else "129.50"

    @effect("irreversible")
    def send_mail(to: str, body: str) -> str:
        return "sent"

    def draft(state: Ticket) -> Ticket:
        kind = "tricky" if state["outcome"] in ("recovered", "escalated") else "plain"
        return {"amount": Scripted().invoke(f"A {kind} refund for {state['address']}").text}

    def send(state: Ticket) -> Ticket:
        if state["outcome"] not in ("recovered", "failed"):
            send_mail(state["address"], f"{_POLITE}We will refund {state['amount']}.")
        return {"notes": [f"Refund of {state['amount']}"]}

    def close(state: Ticket) -> Ticket:
        if state["outcome"] == "crashed":
            raise Crash
        if state["outcome"].startswith("failed"):
            raise PermissionError("The account is closed.")
        return {"notes": ["Closed"]}

    def is_due(state: Ticket) -> None:
        assert state["amount"] == "129.50", f"{state['amount']} is not the amount due"

    graph = StateGraph(Ticket).add_sequence([draft, send, close]).add_edge(START, "draft")
    outcomes = [outcome for outcome, count in _OUTCOMES.items() for _ in range(count)]
    outcomes += ["succeeded"] * (SAMPLE - len(outcomes))
    with Supervisor(graph, verify=is_due, db=path, name="support") as supervisor:
        for number in range(SAMPLE):
            # 37 shares no factor with the sample's size, so this spreads the outcomes evenly.
            given = {"outcome": outcomes[number * 37 % SAMPLE], "address": f"a{number}@example.com"}
            with suppress(Crash):
                supervisor.run(given, run_id=f"0-{number}")


def enlarge(sample: Path, path: Path, runs: int) -> None:
    with closing(sqlite3.connect(sample)) as source, closing(sqlite3.connect(path)) as db:
        source.backup(db)
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")
        db.execute("ATTACH ? AS sample", [str(sample)])
        db.execute("CREATE TEMP TABLE copies (copy)")
        db.executemany("INSERT INTO copies VALUES (?)", zip(range(1, runs // SAMPLE)))
        new_ids = {
            "runs": {"number": "NULL", "id": "copy || substr(id, 2)"},
            **{table: {"run_id": "copy || substr(run_id, 2)"} for table in RUN_TABLES},
            **{
                table: {"thread_id": "'recovery/' || copy || substr(thread_id, 11)"}
                for table in THREAD_TABLES
            },
        }
        for table, changed in new_ids.items():
            columns = [row[1] for row in db.execute(f"PRAGMA table_info({table})")]
            cells = ", ".join(changed.get(column, column) for column in columns)
            db.execute(f"INSERT INTO {table} SELECT {cells} FROM copies CROSS JOIN sample.{table}")
        # A customer's runs lie far apart, as those of months do.
        customers = runs // RUNS_PER_CUSTOMER
        db.create_function("labels", 1, lambda n: json.dumps({"customer": f"c-{n % customers}"}))
        db.create_function("digest", 1, lambda n: label_digest("customer", f"c-{n % customers}"))
        db.execute("UPDATE runs SET labels = labels(number), thread_id = 't-' || number")
        db.execute("INSERT INTO label_index SELECT digest(number), number, id FROM runs")
        db.commit()
        db.executescript("DETACH sample; PRAGMA journal_mode = WAL")


def measure(arguments: list[str], db: Path, expected: str) -> tuple[float, float]:
    """Seconds of CPU time, and on the clock."""
    command = [sys.executable, "-m", "recovery", *arguments, "--db", str(db)]
    began, before = time.perf_counter(), os.times()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    after, seconds = os.times(), time.perf_counter() - began
    if expected not in done.stdout:
        raise RuntimeError(f"{' '.join(arguments)} printed: {done.stdout}{done.stderr}")
    return sum(after[2:4]) - sum(before[2:4]), seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.operating", description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000, help="default: 100,000")
    parser.add_argument("--repeats", type=int, default=7, help="default: 7")
    parser.add_argument("--folder", type=Path, help="keeps the stores, and uses them again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="recovery-operating-") as scratch:
        folder = options.folder or Path(scratch)
        sample, small, large = (folder / f"{name}.db" for name in ("sample", 1000, options.runs))
        if not sample.exists():
            write_sample(sample)
        for path, runs in ((small, 1000), (large, options.runs)):
            if not path.exists():
                enlarge(sample, path, runs)
        times: dict[str, list[tuple[float, float]]] = {}
        for _ in range(options.repeats):
            with closing(sqlite3.connect(large)) as db:
                [labels] = db.execute("SELECT labels FROM runs ORDER BY number LIMIT 1").fetchone()
            label = ["--label", f"customer={json.loads(labels)['customer']}"]
            for name, arguments, path, expected in (
                ("`runs`, 1,000 runs", ["runs"], small, "The newest 50"),
                (f"`inbox`, {options.runs:,} runs", ["inbox"], large, "more are waiting"),
                ("`runs --label`", ["runs", *label], large, label[1]),
                ("`delete --label`", ["delete", *label], large, f"Deleted {RUNS_PER_CUSTOMER} "),
            ):
                times.setdefault(name, []).append(measure(arguments, path, expected))
        print(f"The large store has {large.stat().st_size / 1e6:,.0f} MB.\n")
    medians = {
        name: [*map(statistics.median, zip(*each, strict=True))] for name, each in times.items()
    }
    base = next(iter(medians.values()))
    print("| command | CPU time | clock |\n|---|---|---|")
    for name, own in medians.items():
        cells = (
            f"{time:.2f} s ({time / first:.1f}x)" for time, first in zip(own, base, strict=True)
        )
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
