import json
import re
from xml.etree import ElementTree

import pytest

from benchmarks.curves import Outcome, curve, paired_difference, paired_ratio, svg
from benchmarks.simulated.__main__ import main
from benchmarks.simulated.agents import END_OF_PROMPT
from benchmarks.simulated.arms import ARMS
from benchmarks.simulated.cases import SHAPES, SHOWS, draw_case
from benchmarks.simulated.world import World


def test_the_cases_cover_what_the_docs_say():
    cases = [draw_case(seed) for seed in range(120)]
    faults = [fault for case in cases for fault in case.faults]
    assert len({(case.shape, case.shows) for case in cases}) == len(SHAPES) * len(SHOWS)
    assert all(5 <= case.steps <= 50 for case in cases)
    assert {len(case.faults) for case in cases} == {1, 2}
    assert len({fault.category for fault in faults}) == 4
    assert len({fault.persistence for fault in faults}) == 3


def test_a_sticky_fault_yields_to_a_note_and_to_nothing_else():
    case = draw_case(10010)
    [fault] = case.faults
    world = World(case)
    prompt, agent = f"[task] {world.task}\n{END_OF_PROMPT}", world.agents[fault.job]
    assert all(agent.reply(prompt, None, sample).wrong for sample in range(40))
    assert 0 < sum(agent.reply(f"{prompt} Take care.", None, n).wrong for n in range(40)) < 20


def test_every_arm_meets_the_same_failure_and_the_suite_resumes(tmp_path, capsys, monkeypatch):
    results, chart = tmp_path / "results.jsonl", tmp_path / "curve.svg"
    options = ["--first-seed=10010", "--workflows=1", f"--results={results}", f"--svg={chart}"]
    main(options)
    rows = {row["arm"]: row for row in map(json.loads, results.read_text().splitlines())}
    assert list(rows) == list(ARMS)
    assert len({row["first_tokens"] for row in rows.values()}) == 1
    assert rows["ours"]["recovered"]
    assert not any(rows[arm]["recovered"] for arm in ("restart", "ours without guidance"))
    assert "ours, 100%" in chart.read_text()

    report = capsys.readouterr().out
    assert re.search(r"\| restart \| [^|]+ \| \+100\.0% \(\+100\.0% to", report)
    results.write_text(results.read_text() + '{"seed": 100')
    monkeypatch.setattr("benchmarks.simulated.__main__.Trial", None)
    main(options)
    assert capsys.readouterr().out == report


def test_a_curve_counts_failed_runs_in_its_base():
    outcomes = [Outcome(True, 30), Outcome(False, 5), Outcome(True, 10), Outcome(True, 10)]
    assert curve(outcomes) == [(10, 0.5), (30, 0.75)]
    drawn = ElementTree.fromstring(svg({"a <b>": outcomes}, title="R&D", budget=20))
    assert "a <b>, 50%" in drawn.itertext()


def test_intervals_are_paired():
    theirs = [1, 10, 100, 1000]
    ratio = paired_ratio([each / 2 for each in theirs], theirs)
    assert (ratio.low, ratio.high, ratio.excludes(1)) == (0.5, 0.5, True)
    assert not paired_difference([1, 0, 1, 1], [0, 1, 1, 0]).excludes(0)
    with pytest.raises(ValueError, match="same runs"):
        paired_ratio([1], [1, 2])
