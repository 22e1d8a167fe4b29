"""Measure what a suggestion is worth, on a real model's own recurring mistake.

A workflow reads a due date out of a sentence. It runs a first batch of tasks, and `suggest`
reads those runs. Other tasks then run twice, without the suggestion and with it. The check sees
only the form of the date; whether it is the right one is scored apart.

The model's replies are in a bank, so this needs no model until a request is new. With --model it
adds what the bank lacks, and the same command resumes a run that was interrupted.
"""

from __future__ import annotations

import argparse
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, TypedDict
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langgraph.graph import START, StateGraph

from benchmarks.command import exit_status
from benchmarks.real.bank import Bank, BankedChat, served
from demos.workflows.common import Graph
from recovery import Run, Status, Supervisor
from recovery.cli.output import console
from recovery.cli.suggest import suggestions_view
from recovery.suggestions import Suggestions

BANK = Path(__file__).with_suffix(".jsonl")
"""Replies of granite-3.3-2b-instruct."""
SEEN = {
    "The fee is due on 4 July 2027.": "2027-07-04",
    "Pay by March 12, 2028.": "2028-03-12",
    "Invoice due 30 Jan 2027.": "2027-01-30",
    "We expect it by 8 October 2026.": "2026-10-08",
}
UNSEEN = {
    "Tax is due on 15 April 2027.": "2027-04-15",
    "Settle by August 2, 2026.": "2026-08-02",
    "Deadline: 21 Nov 2028.": "2028-11-21",
    "The loan ends on 1 February 2029.": "2029-02-01",
    "Send payment by Dec 5th, 2027.": "2027-12-05",
    "Balance due 19 September 2026.": "2026-09-19",
}
# The repair is the briefest that there is, so that the saving is not overstated.
POLICY = {
    "budget": {"repairs": 2},
    "attribution": {"method": "evidence", "learn": False},
    "rules": [{"do": [{"revise_prompt": {"guidance": "{failure}", "times": 2}}]}],
}


class Reminder(TypedDict, total=False):
    """The workflow's state."""

    text: str
    date: str


def build(llm: BaseChatModel) -> Graph:
    def read(state: Reminder) -> Reminder:
        prompt = [("system", "Give the due date as YYYY-MM-DD."), ("user", state["text"])]
        return {"date": llm.invoke(prompt, max_tokens=40).text.strip()}

    return StateGraph(Reminder).add_node(read).add_edge(START, "read").compile()


def is_date(state: Reminder) -> None:
    assert re.fullmatch(r"\d{4}-\d\d-\d\d", state["date"]), "the reply must be YYYY-MM-DD alone"


def supervisor_of(llm: BankedChat, db: Path, **policy: Any) -> Supervisor:
    return Supervisor(build(llm), verify=is_date, policy=POLICY | policy, model="", db=db)


def run_alone(bank: Bank, folder: Path, nodes: Mapping[str, Any], text: str) -> Run:
    llm = BankedChat(bank=bank, shuffled=frozenset())
    with supervisor_of(llm, folder / f"{uuid4()}.db", nodes=nodes) as supervisor:
        run = supervisor.run({"text": text})
    llm.check_answered()
    return run


def suggested(bank: Bank, folder: Path) -> tuple[list[Run], Suggestions]:
    """One model serves the runs and the trials, so that a control draws a new reply."""
    llm = BankedChat(bank=bank, shuffled=frozenset())
    with supervisor_of(llm, folder / "seen.db") as supervisor:
        runs = [supervisor.run({"text": text}, run_id=date) for text, date in SEEN.items()]
        found = supervisor.suggest()
    llm.check_answered()
    return runs, found


def summary(label: str, runs: Sequence[Run], dates: Mapping[str, str]) -> str:
    first = sum(run.status == Status.SUCCEEDED for run in runs)
    right = sum(
        run.status != Status.FAILED and run.output["date"] == date
        for run, date in zip(runs, dates.values(), strict=True)
    )
    tokens = sum(run.usage.tokens for run in runs) / len(runs)
    return f"| {label} | {first} of {len(runs)} | {right} of {len(runs)} | {tokens:.0f} |"


def benchmark(options: argparse.Namespace) -> None:
    bank = Bank(options.bank, served(options.model, options.api_base) if options.model else None)
    with tempfile.TemporaryDirectory() as temporary, ThreadPool(options.workers) as pool:
        folder = Path(temporary)
        unguided = pool.map_async(partial(run_alone, bank, folder, {}), UNSEEN, chunksize=1)
        seen, found = suggested(bank, folder)
        console.print(suggestions_view(found), crop=False)
        arms = {"before": unguided.get()}
        if nodes := {best.node: {"guidance": best.guidance} for best in found[:1]}:
            arms["after"] = pool.map(partial(run_alone, bank, folder, nodes), UNSEEN, chunksize=1)
    print("\n| tasks | passed first time | right in the end | tokens for each |\n|---|---|---|---|")
    print(summary("seen by suggest", seen, SEEN))
    for arm, runs in arms.items():
        print(summary(f"unseen, {arm}", runs, UNSEEN))
    print(f"\n| task | {' | '.join(arms)} |\n|---|{'---|' * len(arms)}")
    for text, *row in zip(UNSEEN, *arms.values(), strict=True):
        print(f"| {text} | {' | '.join(f'{r.status}, {r.usage.tokens} tokens' for r in row)} |")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.suggestion", description=__doc__)
    add = parser.add_argument
    add("--bank", type=Path, default=BANK, metavar="FILE", help="one for each model")
    add("--model", help="the LiteLLM model that answers the requests which the bank lacks")
    add("--api-base", metavar="URL", help="where that model is served")
    add("--workers", type=int, default=3, metavar="N", help="tasks run at once (default: 3)")
    return exit_status(partial(benchmark, parser.parse_args(arguments)))


if __name__ == "__main__":
    sys.exit(main())
