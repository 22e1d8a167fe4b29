"""The benchmark's command, on made-up tasks and a scripted model behind a loopback server."""

import json

import pytest

from benchmarks.humaneval.__main__ import main


def task(name, expected):
    return {
        "task_id": f"own/{name}",
        "prompt": f'def {name}(n):\n    """Work it out."""\n',
        "entry_point": name,
        "test": f"def check(candidate):\n    assert candidate(3) == {expected}\n",
        "canonical_solution": "REFERENCE",
    }


def answer(prompt, request):
    name = prompt.partition("def ")[2].partition("(")[0]
    told = "double returned 3" in prompt
    if prompt.startswith("You are the planner"):
        return "Multiply by two." if told else "Return the argument."
    if prompt.startswith("You are the coder"):
        result = "2 * n" if told or "by two" in prompt else "n"
        return f"```python\ndef {name}(n):\n    return {result}\n```"
    return "Yes"


@pytest.fixture
def command(server, tmp_path):
    tasks = [task("same", 3), task("double", 6), task("mysterious", 41)]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    server.answer = answer
    served = ["--model", "openai/local", "--api-base", server.url]
    return ["--problems", str(tmp_path / "tasks.jsonl"), "--out", str(tmp_path), *served]


def test_outcomes_are_counted_and_a_longer_run_pays_only_for_new_tasks(
    server, command, tmp_path, capsys
):
    assert main([*command, "--tasks", "2"]) == 0
    assert main(command) == 0
    report = json.loads((tmp_path / "results.json").read_text())
    assert [t["outcome"] for t in report["tasks"]] == ["passed first time", "recovered", "failed"]
    assert report["tasks"][1]["failures"] == ["assert double(3) == 6 failed: double returned 3"]
    assert len(report["tasks"][2]["repairs"]) == 2
    assert report["totals"]["all"]["tokens"] == 10 * len(server.requests)
    assert "passed first time      1        30           0" in capsys.readouterr().out
    assert "REFERENCE" not in json.dumps(server.requests)


def test_an_outage_is_not_counted_as_a_failed_task(server, command, tmp_path, capsys):
    def refuse(prompt, request):
        raise server.Refusal(401, "Incorrect API key")

    server.answer = refuse
    assert main(command) == 2
    assert "own/same: the model gave no reply" in capsys.readouterr().err
    assert not (tmp_path / "results.json").exists()
