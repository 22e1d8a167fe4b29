import gzip
import json

import pytest

from benchmarks.humaneval.coding import definitions
from benchmarks.humaneval.problems import Problem, load_problems
from benchmarks.humaneval.sandbox import run_tests
from recovery.errors import UsageError

DOUBLE = Problem(
    task_id="own/double",
    prompt='import math\n\ndef double(n):\n    """Twice n."""\n',
    entry_point="double",
    test="def check(candidate):\n    assert candidate(2) == 4\n"
    "    assert candidate(3) == (\n        6\n    ), 'a hint'\n",
)


def test_right_code_passes_and_may_use_the_prompts_imports():
    assert run_tests(DOUBLE, "def double(n):\n    print(n)\n    return math.floor(2 * n)")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def double(n): return n * n", "assert double(3) == 6 failed: double returned 9"),
        (
            "def double(n): return {2: 4}[n]",
            "assert double(3) == 6 failed: double raised KeyError: 3",
        ),
        ("def double(n): return object()", "double returned <object object>"),
        ("def double(n): raise SystemExit(0)", "double raised SystemExit: 0"),
        ("import os; os._exit(0)", "the tests ended early, with exit status 0"),
        ("def twice(n): return 2 * n", "the code does not define double"),
        ("def double(n) return", "the code does not load: SyntaxError"),
    ],
)
def test_the_verdict_says_what_went_wrong(code, message):
    verdict = run_tests(DOUBLE, code)
    assert not verdict.passed
    assert message in verdict.message


def test_an_endless_loop_fails():
    verdict = run_tests(DOUBLE, "def double(n):\n    while True: pass", seconds=0.2)
    assert (verdict.passed, verdict.message) == (False, "the tests were still running after 0.2 s")


def test_reference_solutions_pass_and_empty_ones_fail(public_data):
    for line in (public_data / "humaneval/problems.jsonl").read_text().splitlines()[::15]:
        problem = Problem.model_validate_json(line)
        assert run_tests(problem, problem.prompt + json.loads(line)["canonical_solution"])
        assert not run_tests(problem, problem.prompt)


def test_examples_after_the_last_definition_are_dropped():
    code = "def f():\n    return N\nN = 1"
    assert definitions(code + "\nresult = f(nothing)\nprint(result)") == code
    assert definitions("def f(") == "def f("


def test_tasks_load_shortest_first_from_files_as_people_save_them(tmp_path):
    short = DOUBLE.model_copy(update={"task_id": "own/short", "prompt": ""})
    text = f"\ufeff{DOUBLE.model_dump_json()}\r\n\r\n{short.model_dump_json()}\r\n".encode()
    (tmp_path / "problems.jsonl").write_bytes(text)
    (tmp_path / "tasks.jsonl.gz").write_bytes(gzip.compress(text))
    assert load_problems(tmp_path) == load_problems(tmp_path / "tasks.jsonl.gz") == [short, DOUBLE]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Cannot read"),
        ("\n", "holds no task"),
        ("\nnot json", r"tasks.jsonl:2: Invalid JSON"),
        ('{"task_id": "a"}', r"tasks.jsonl:1: prompt: Field required"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, message):
    if text is not None:
        (tmp_path / "tasks.jsonl").write_text(text)
    with pytest.raises(UsageError, match=message):
        load_problems(tmp_path / "tasks.jsonl")
