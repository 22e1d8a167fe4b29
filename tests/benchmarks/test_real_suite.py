"""The real suite's logic, with a scripted server in place of the model."""

import json
import math
import random
import re
from xml.etree import ElementTree

import pytest

from benchmarks.curves import Outcome, bootstrap, curve, svg
from benchmarks.real import __main__ as suite
from benchmarks.real import options
from benchmarks.real.arms import Result
from benchmarks.real.measure import Row
from benchmarks.real.report import report
from benchmarks.real.shapes import SHAPES

ONE_TASK = ["--shapes", "branches-named", "--tasks", "1"]


def arithmetic(request):
    """Right in three draws of four."""
    question = request["messages"][-1]["content"].splitlines()[0]
    numbers = list(map(int, re.findall(r"\d+", question)))
    answer = math.prod(numbers) if "times" in question else sum(numbers)
    answer += random.Random(request["seed"]).random() < 0.25
    counts = {"read": len(str(request["messages"])) // 4, "written": 3}
    return {"text": str(answer), "calls": [], "finish": "stop", **counts}


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.setattr(options, "served", lambda model, api_base: arithmetic)
    return [*ONE_TASK, f"--bank={tmp_path / 'bank'}", f"--out={tmp_path}"]


def test_a_filled_bank_repeats_the_table_with_no_model(command, tmp_path, capsys):
    assert suite.main([*command, "--model=scripted"]) == 0
    table, rows = capsys.readouterr().out, json.loads((tmp_path / "results.json").read_text())
    assert len({row["arm"] for row in rows}) == 3
    assert len({(row["trial"], row["result"]["first_tokens"]) for row in rows}) == len(rows) / 3
    assert suite.main(command) == 0
    assert capsys.readouterr().out == table


@pytest.mark.parametrize("arm", ["ours", "restart", "restart told the failure"])
def test_a_reply_that_the_bank_lacks_stops_the_benchmark(command, tmp_path, capsys, arm):
    suite.main([*command, "--model=scripted", "--arms", arm])
    bank = tmp_path / "bank" / "branches.jsonl"
    bank.write_text("".join(bank.read_text().splitlines(keepends=True)[:-1]))
    (tmp_path / "results.json").unlink()
    assert suite.main([*command, "--arms", arm]) == 2
    assert "has no reply to" in capsys.readouterr().err
    assert not (tmp_path / "results.json").exists()


def test_no_task_is_both_tuned_on_and_reported():
    for shape in SHAPES.values():
        assert set(shape.numbers(tuning=True)).isdisjoint(shape.numbers(tuning=False))


def test_the_table_counts_false_recoveries_apart_and_resamples_whole_tasks():
    def rows(arm, task, *results):
        return [Row("s", task, at, arm, Result(*each, 10)) for at, each in enumerate(results)]

    win, loss, false = (True, True, 10), (False, False, 30), (True, False, 10)
    table = report(
        [
            *rows("ours", 1, win, win),
            *rows("ours", 2, win, false),
            *rows("restart", 1, win, loss),
            *rows("restart", 2, win, loss),
        ]
    )
    assert "| ours | 75% | 1 | 1.00 | 3.00 (2.00 to 4.00) | +25 (+0 to +50) |" in table


def test_a_curve_counts_failed_runs_in_its_base():
    outcomes = [Outcome(True, 30), Outcome(False, 5), Outcome(True, 10), Outcome(True, 10)]
    assert curve(outcomes) == [(10, 0.5), (30, 0.75)]
    drawn = ElementTree.fromstring(svg({"a <b>": outcomes}, title="R&D", budget=20))
    assert "a <b>, 50%" in drawn.itertext()


def test_intervals_are_paired():
    theirs = [1, 10, 100, 1000]
    ours = [each / 2 for each in theirs]
    ratio = bootstrap(4, lambda cases: sum(ours[n] for n in cases) / sum(theirs[n] for n in cases))
    assert (ratio.low, ratio.high) == (0.5, 0.5)


def test_the_committed_bank_answers_todays_search(tmp_path, capsys):
    assert suite.main([*ONE_TASK, "--arms", "ours", "restart", f"--out={tmp_path}"]) == 0
    assert "| ours |" in capsys.readouterr().out
