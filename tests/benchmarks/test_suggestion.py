"""The benchmark of `suggest` repeats from its saved replies."""

from pathlib import Path

from benchmarks.suggestion import main


def test_it_needs_no_model_and_gives_the_manuals_figures(capsys):
    assert main([]) == 0
    lines = capsys.readouterr().out.splitlines()
    rows = [line.removeprefix("| unseen, ") for line in lines if line.startswith("| unseen, ")]
    page = (Path(__file__).parents[2] / "docs" / "suggest.md").read_text("utf-8").lower()
    assert len(rows) == 2
    assert all(row in page for row in rows)
