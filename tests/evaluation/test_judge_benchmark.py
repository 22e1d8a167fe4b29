"""The benchmark of the judge's methods, with a scripted judge."""

import json

import pytest

from benchmarks.judge_methods import main


@pytest.fixture
def table(data, server, tmp_path, capsys):
    def run(*options):
        model = ["--model", "openai/scripted", "--api-base", server.url]
        main([str(data), *model, "--replies", str(tmp_path / "replies.jsonl"), *options])
        rows = [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines()]
        return {row[0]: row[1:] for row in rows}

    return run


def test_a_second_run_gives_the_same_table_and_asks_nothing(table, server):
    server.answer = lambda prompt: json.dumps({"suspects": [{"step": 10}]})
    first = table("--methods", "all-at-once")
    asked = len(server.prompts)

    assert first["`all-at-once`"][0].startswith("66.7") and asked == 12
    assert table("--methods", "all-at-once") == first and len(server.prompts) == asked


def test_a_fallback_on_evidence_is_not_scored_as_the_judges_answer(table, server):
    server.answer = lambda prompt: "I cannot tell."
    exact, _, unanswered, *_ = table("--methods", "binary-search", "--brief", "500")[
        "`binary-search`"
    ]

    assert exact.startswith("0.0") and unanswered == "12"
