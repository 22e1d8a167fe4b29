import json

import pytest
from typer.testing import CliRunner

from recovery.attribution import Judge
from recovery.cli.app import app
from recovery.errors import RecoveryError
from recovery.evaluation import Evaluation, evaluate, saved

FINDING = {
    "step": 1,
    "quote": "turn 1",
    "reason": "wrong",
    "kind": "misread_task",
    "confidence": 0.9,
}
BLAMES_STEP_1 = json.dumps({"suspects": [FINDING]})


def command(*arguments):
    return CliRunner().invoke(app, ["eval", *map(str, arguments)])


def judged(data, server, model="openai/mock", **options):
    judge = Judge(model, api_base=server.url, api_key="key", retries=0)
    return evaluate(data, method="all-at-once", model=judge, **options)


def test_an_interrupted_evaluation_asks_only_about_the_rest(data, server):
    server.answer = lambda prompt: BLAMES_STEP_1
    before = sorted(data.rglob("*"))

    def interrupt(done, total):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        judged(data, server, on_progress=interrupt)
    [file] = saved.default_folder().iterdir()
    file.write_text(file.read_text() + '\nabc {"steps": [')
    result = judged(data, server)

    assert (len(server.prompts), result.resumed) == (12, 5)
    assert (result.overall.method.exact_step.hits, result.overall.tokens_per_trace) == (4, 100)
    assert judged(data, server).resumed == 12
    assert judged(data, server, model="openai/other", limit=1).resumed == 0
    assert sorted(data.rglob("*")) == before


def test_an_outage_is_not_saved_and_is_not_scored_as_the_methods_answer(data, server):
    server.answer = lambda prompt: 503 if "question 0 of one" in prompt else BLAMES_STEP_1
    during = judged(data, server, limit=4)
    server.answer = lambda prompt: BLAMES_STEP_1
    after = judged(data, server, limit=4)

    assert (during.overall.missing, during.overall.method.exact_step.hits) == ({"judge_down": 1}, 3)
    assert (after.resumed, after.overall.method.exact_step.hits) == (3, 4)


def test_a_judge_that_stays_down_stops_the_evaluation(data, server):
    server.answer = lambda prompt: 401

    with pytest.raises(RecoveryError, match=r"3 logs in a row.*Authentication"):
        judged(data, server)

    assert len(server.prompts) == 3


def test_nonsense_is_a_wrong_answer_not_evidences(data, server):
    server.answer = lambda prompt: "I would rather not say."

    assert judged(data, server, limit=2).overall.missing == {"no_answer": 2}


def test_nothing_stale_is_reused(data, tmp_path, monkeypatch):
    code, weights = tmp_path / "package" / "method.py", tmp_path / "weights"
    code.parent.mkdir()
    for file in (code, weights):
        file.write_text("old")
    monkeypatch.setenv("RECOVERY_SOME_WEIGHTS", str(weights))

    def resumed(**options):
        return evaluate(data, folds=None, **options).resumed

    assert [resumed(), resumed(), resumed(resume=False)] == [0, 12, 0]
    assert [resumed(method="evidence"), resumed(coverage=0.7)] == [0, 0]
    log = data / "one" / "0.json"
    log.write_text(log.read_text().replace("turn 3", "turn three"))
    assert resumed() == 11
    for file in (code, weights):
        file.write_text("new")
        assert resumed() == 0


def test_a_cache_that_cannot_be_written_only_warns(data):
    result = evaluate(data, cache=data / "one" / "0.json")

    assert result.overall.cases == 12
    assert "--cache" in result.warnings[-1]


def test_the_command_prints_tables_or_json_and_progress_apart(data, agentrx):
    table, as_json = command(agentrx), command(data, "--json")

    assert all(
        text in table.stdout for text in ("top 3", "category", "last step", "0 of 1 passing")
    )
    assert Evaluation.model_validate_json(as_json.stdout).overall.cases == 12
    assert "12/12" in as_json.stderr
    assert table.exit_code == as_json.exit_code == 0


def test_bad_input_exits_with_2(data, tmp_path):
    (tmp_path / "nothing").mkdir()
    for arguments, cause in [
        ([tmp_path / "nothing"], "no labelled logs"),
        ([tmp_path / "absent"], "does not exist"),
        ([data, "--limit", "0"], "at least 1"),
        ([data, "--folds", "1"], "at least 2"),
        ([data, "--method", "panel"], "--model"),
    ]:
        result = command(*arguments)

        assert (result.exit_code, result.stdout) == (2, "")
        assert cause in result.stderr
