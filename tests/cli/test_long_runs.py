"""`show --json` streams a run, and with `--deltas` its output is linear in the steps."""

import contextlib
import io
import json
import re
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest

from recovery.cli.output import print_json
from recovery.cli.run_json import print_streamed
from recovery.masking import secrets
from recovery.store import deferred, open_journal
from recovery.values import Attempt, ModelCall, Run, Step, Trace
from tests.store.samples import repaired_run, store

KEY = "sk-" + "a1B2" * 8
MANUAL = Path(__file__).parents[2] / "docs" / "observing.md"


@pytest.fixture
def journal():
    with closing(open_journal()) as journal:
        yield journal


def conversation(run_id, count, said=lambda n: f"Reply {n}. " * 20, agents=3):
    """Each agent has a list of messages in its state, and one growing text as its prompt."""
    steps, histories = [], [[] for _ in range(agents)]
    for n in range(count):
        history = histories[n % agents] = [*histories[n % agents], {"content": said(n)}]
        text = "".join(message["content"] for message in history)
        call = ModelCall(prompt=[{"role": "user", "content": text}])
        state = {"messages": history, "password": "hunter2"}
        steps.append(Step(index=n, node="chat", input=state, output=state, model_calls=[call]))
    return Run(id=run_id, attempts=[Attempt(trace=Trace(steps=steps))])


def expanded(run):
    """The output of `--deltas` made whole by the reader that the manual gives."""
    names = {}
    exec(re.search(r"```python\n(def expand.*?)```", MANUAL.read_text("utf-8"), re.S)[1], names)
    known = {}
    for attempt in run["attempts"]:
        for step in attempt["trace"]["steps"]:
            for holder, key in [
                (step, "input"),
                (step, "output"),
                *((call, "prompt") for call in step["model_calls"]),
            ]:
                holder[key] = names["expand"](holder[key], known)
    return run


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("output", [io.StringIO, Terminal])
def test_the_streamed_text_is_that_of_the_whole_run(journal, output):
    store(journal, *repaired_run(text=f"é\n\ud83d {KEY} "))
    with contextlib.redirect_stdout(output()) as whole:
        print_json(journal.load("run-1"))
    with contextlib.redirect_stdout(output()) as streamed:
        print_streamed(journal.load("run-1", deferred=True), deltas=False)
    assert streamed.getvalue() == whole.getvalue()
    assert KEY not in streamed.getvalue()


def test_deltas_lose_nothing_and_grow_with_the_steps(cli, journal):
    store(journal, *repaired_run())
    store(journal, conversation("short", 40))
    store(journal, conversation("long", 120))
    sizes = {}
    for run_id in ("run-1", "short", "long"):
        deltas = cli("show", run_id, "--json", "--deltas")
        sizes[run_id] = len(json.dumps(deltas))
        assert expanded(deltas) == cli("show", run_id, "--json")
    assert sizes["long"] < 3.4 * sizes["short"]
    assert "Add --json" in cli("show", "long", "--deltas", status=2)


def test_a_secret_that_arrives_in_two_steps_is_masked_in_deltas(cli, journal):
    parts = ["Filler. " * 200 + KEY[:8], KEY[8:]]
    store(journal, conversation("split", 2, parts.__getitem__, agents=1))
    steps = cli("show", "split", "--json", "--deltas")["attempts"][0]["trace"]["steps"]
    assert KEY[8:] not in json.dumps([step["model_calls"] for step in steps])
    assert "hunter2" not in json.dumps(steps)


def test_memory_stays_far_below_the_output(journal, monkeypatch):
    monkeypatch.setattr(deferred, "_MOST_CACHED", 8)
    monkeypatch.setattr(secrets, "_LEAST_CACHE", 0)
    store(journal, conversation("long", 120, lambda n: f"{n}{'.' * 1000}", agents=1))

    class Counter(io.TextIOBase):
        written = 0

        def write(self, text):
            self.written += len(text)

    tracemalloc.start()
    try:
        with contextlib.redirect_stdout(Counter()) as output:
            print_streamed(journal.load("long", deferred=True), deltas=False)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < output.written / 4
