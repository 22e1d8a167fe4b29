"""The real suite's logic, with a scripted model in place of the server."""

import json

import pytest

from benchmarks.real import arithmetic, coding
from benchmarks.real.__main__ import main
from benchmarks.real.arms import Result
from benchmarks.real.report import Row, report
from benchmarks.real.tasks import TUNING, load_tasks
from demos.chat import LiteLLMChat

TEST = "def check(candidate):\n" + "".join(
    f"    assert candidate({n}) == {2 * n}\n" for n in (1, 2, 777, 888)
)


def script(request):
    """Errs until it is told of a failure. Its mended code suits only the tests it was shown."""
    prompt = "\n".join(message["content"] for message in request["messages"])
    told = "earlier attempt" in prompt.lower()
    if arithmetic.PLANNER in prompt:
        return "Multiply them." if told else "Add them."
    if arithmetic.SOLVER in prompt:
        return json.dumps({"expression": "6*7" if told or "Multiply" in prompt else "6+7"})
    if arithmetic.REPORTER in prompt:
        return json.dumps({"answer": 42 if "= 42" in prompt else 13})
    if coding.CODER in prompt:
        return f"def double(n):\n    return {'min(2 * n, 4)' if told else 'n'}"
    return "Yes" if coding.REVIEWER in prompt else "Double it."


@pytest.fixture
def requests(monkeypatch):
    sent = []

    def complete(self, request):
        sent.append(request)
        reply = {"text": script(request), "tool_calls": [], "finish_reason": "stop"}
        return {**reply, "input_tokens": 90, "output_tokens": 10}

    monkeypatch.setattr(LiteLLMChat, "complete", complete)
    return sent


@pytest.fixture
def command(tmp_path):
    programs = [
        {"task_id": f"P/{n}", "prompt": f"# {'.' * n}\n", "entry_point": "double", "test": TEST}
        for n in range(TUNING["humaneval"] + 1)
    ]
    problems = [
        {"question": f"Six sevens?{'!' * n}", "answer": "6*7\n#### 42"}
        for n in range(TUNING["gsm8k"] + 6)
    ]
    arguments = ["--model", "scripted", "--out", str(tmp_path), "--failures", "5"]
    for name, lines in ("humaneval", programs), ("gsm8k", problems):
        (tmp_path / name).write_text("\n".join(map(json.dumps, lines)))
        arguments += [f"--{name}", str(tmp_path / name)]
    return arguments


def results(folder):
    return json.loads((folder / "results.json").read_text())["tasks"]


def test_tuning_tasks_are_left_out_and_the_workflows_alternate(command, tmp_path):
    files = tmp_path / "humaneval", tmp_path / "gsm8k"
    measured = [task.name for task in load_tasks(*files)]
    tuning = {task.name for task in load_tasks(*files, tuning=True)}
    assert measured == ["GSM8K/22", "GSM8K/23", "GSM8K/25", "P/24", "GSM8K/26"]
    assert len(tuning) == sum(TUNING.values()) + 2
    assert tuning.isdisjoint(measured)


def test_arms_are_scored_on_hidden_tests_and_a_second_run_is_free(command, requests, tmp_path):
    assert main([*command, "--budget", "3"]) == 0
    rows = results(tmp_path)
    word, code = rows[0]["arms"], rows[3]["arms"]
    assert [arm for arm in word if word[arm]["correct"]] == ["ours", "restart-with-failure"]
    assert (word["restart"]["tokens"], word["restart-with-failure"]["tokens"]) == (900, 300)
    assert (code["ours"]["passed"], code["ours"]["correct"]) == (True, False)
    assert not any("777" in json.dumps(request["messages"]) for request in requests)
    assert len({request["seed"] for request in requests}) == len(requests)

    requests.clear()
    assert main([*command, "--budget", "3"]) == 0
    assert (requests, results(tmp_path)) == ([], rows)


def test_a_result_found_past_the_budget_does_not_count(command, requests, tmp_path):
    main([*command, "--budget", "0.9", "--failures", "1", "--arms", "restart-with-failure"])
    [result] = results(tmp_path)[0]["arms"].values()
    assert (result["tokens"], result["passed"]) == (300, False)


def test_an_outage_is_not_counted_as_a_mistake(command, monkeypatch, tmp_path, capsys):
    def complete(self, request):
        raise ConnectionError("refused")

    monkeypatch.setattr(LiteLLMChat, "complete", complete)
    assert main(command) == 2
    assert "GSM8K/22: the model failed" in capsys.readouterr().err
    assert not (tmp_path / "results.json").exists()


def test_a_bad_line_is_named(command, tmp_path, capsys):
    (tmp_path / "gsm8k").write_text('\n{"question": "Why?", "answer": "Because."}')
    assert main(command) == 2
    assert "gsm8k:2 is no GSM8K task" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"), [(12, 2, "a win"), (3, 2, "no difference"), (2, 12, "a loss")]
)
def test_a_win_needs_an_interval_that_excludes_parity(ours, theirs, verdict):
    def row(n):
        arms = {"ours": n < ours, "restart": n < theirs}
        return Row("t", "gsm8k", 100, "", {a: Result(ok, ok, 100, []) for a, ok in arms.items()})

    assert verdict in report([row(n) for n in range(20)], budget=1)


def test_each_point_of_the_curve_counts_only_what_was_recovered_by_then():
    arms = {"ours": Result(True, True, 90, []), "restart": Result(True, True, 180, [])}
    told = report([Row("t", "gsm8k", 100, "", arms)], budget=2)
    assert "| 2 | restart | 1 to 1 |" in told
    assert "| 1.5 | restart | 1 to 0 |" in told


def test_the_calculator_does_arithmetic_and_nothing_else():
    assert arithmetic.calculator.invoke({"expression": "-(1 + 2) * 3 / 2"}) == "-4.5"
    for expression in ("9**9**9", "abs(1)", "1 +"):
        with pytest.raises(ValueError, match="cannot evaluate"):
            arithmetic.calculator.invoke({"expression": expression})
