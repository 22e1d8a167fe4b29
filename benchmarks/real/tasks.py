"""The suite's tasks: what the workflow gets, what its verifier checks, and how it is scored."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from benchmarks.real import arithmetic, coding
from benchmarks.real.problems import Problem, load_problems
from benchmarks.real.sandbox import run_tests
from demos.workflows.common import Graph
from recovery.errors import UsageError
from recovery.values import Verdict

# So many of the shortest tasks are set aside for tuning, and are never measured.
TUNING = {"humaneval": 24, "gsm8k": 20}
# So is one in every so many of the other word problems, because the shortest are too few.
TUNING_EVERY = 3
WORD_PROBLEMS_PER_PROGRAM = 3
_FEWEST_TESTS = 4
_NUMBER = r"-?\d[\d,]*(?:\.\d+)?"

State = Mapping[str, Any]


@dataclass(frozen=True)
class Task:
    """One problem, with the workflow that solves it and the checks of its result."""

    name: str
    workflow: str
    text: str
    build: Callable[..., Graph]
    verify: Callable[[State], Verdict]
    """All that an arm may learn about a result."""
    correct: Callable[[State], bool]
    """The score of a result that passed `verify`. No arm sees it."""


class WordProblem(BaseModel):
    """One line of GSM8K's file."""

    question: str
    answer: str = Field(pattern=rf"####\s*{_NUMBER}\s*$")


def last_number(text: str) -> float | None:
    numbers = re.findall(_NUMBER, text)
    return float(numbers[-1].replace(",", "")) if numbers else None


def word_task(name: str, problem: WordProblem) -> Task:
    def correct(state: State) -> bool:
        given, expected = last_number(state["answer"]), last_number(problem.answer)
        return given is not None and expected is not None and math.isclose(given, expected)

    def verify(state: State) -> Verdict:
        return Verdict(correct(state))

    return Task(name, "gsm8k", problem.question, arithmetic.build, verify, correct)


def word_tasks(path: Path, *, tuning: bool = False) -> list[Task]:
    """GSM8K's tasks for measuring or for tuning, shortest first, each named after its line."""
    if path.is_dir():
        path /= "problems.jsonl"
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Give GSM8K's .jsonl file.") from None
    problems = []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                problems.append((f"GSM8K/{number}", WordProblem.model_validate_json(line)))
        except ValidationError:
            raise UsageError(
                f"{path}:{number} is no GSM8K task. Each line needs a question,"
                " and an answer that ends in '#### NUMBER', as JSON."
            ) from None
    problems.sort(key=lambda each: len(each[1].question))
    aside, problems = problems[: TUNING["gsm8k"]], problems[TUNING["gsm8k"] :]
    # Short solutions too, so that a weak model can write one within its cap.
    problems.sort(key=lambda each: len(each[1].question) + len(each[1].answer))
    aside += problems[::TUNING_EVERY]
    del problems[::TUNING_EVERY]
    return [word_task(*each) for each in (aside if tuning else problems)]


def shown_tests(problem: Problem) -> Problem | None:
    """The problem with only the first half of its tests; None if they are too few to divide."""
    module = ast.parse(problem.test)
    for check in module.body:
        if isinstance(check, ast.FunctionDef) and check.name == "check":
            tests = [n for n, line in enumerate(check.body) if "candidate" in ast.unparse(line)]
            if len(tests) >= _FEWEST_TESTS:
                del check.body[tests[len(tests) // 2] :]
                return problem.model_copy(update={"test": ast.unparse(module)})
    return None


def code_task(problem: Problem, shown: Problem) -> Task:
    @cache
    def verdict(code: str) -> Verdict:
        return run_tests(shown, code)

    def verify(state: State) -> Verdict:
        return verdict(state["code"])

    def correct(state: State) -> bool:
        return run_tests(problem, state["code"]).passed

    return Task(problem.task_id, "humaneval", problem.prompt, coding.build, verify, correct)


def load_tasks(humaneval: Path, gsm8k: Path, *, tuning: bool = False) -> list[Task]:
    """The tasks for measuring or for tuning, in an order in which any prefix has both workflows."""
    problems, aside = load_problems(humaneval), TUNING["humaneval"]
    programs = [
        code_task(problem, shown)
        for problem in (problems[:aside] if tuning else problems[aside:])
        if (shown := shown_tests(problem))
    ]
    word_problems = word_tasks(gsm8k, tuning=tuning)
    for path, name, tasks in (humaneval, "humaneval", programs), (gsm8k, "gsm8k", word_problems):
        if not tasks:
            raise UsageError(
                f"{path} holds too few usable tasks: its {TUNING[name]} shortest are set aside"
                " for tuning, and only the others are measured. Give a larger file."
            )
    return list(_interleave(iter(word_problems), programs))


def _interleave(word_problems: Iterator[Task], programs: list[Task]) -> Iterator[Task]:
    for program in programs:
        yield from islice(word_problems, WORD_PROBLEMS_PER_PROGRAM)
        yield program
    yield from word_problems
