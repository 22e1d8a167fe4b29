"""Programming tasks in HumanEval's format."""

from __future__ import annotations

import ast
import gzip
from pathlib import Path

from pydantic import BaseModel, ValidationError

from recovery.errors import UsageError


class Problem(BaseModel):
    """A task. Its reference solution is never loaded."""

    task_id: str
    prompt: str
    """Imports, helpers, and the signature and docstring of the function to write."""
    entry_point: str
    test: str
    """Defines `check(candidate)`."""


def load_problems(path: Path) -> list[Problem]:
    """The tasks of a JSON Lines file, which may be gzipped, shortest prompt first."""
    if path.is_dir():
        path /= "problems.jsonl"
    try:
        data = path.read_bytes()
        text = (gzip.decompress(data) if path.suffix == ".gz" else data).decode("utf-8-sig")
    except (OSError, EOFError, UnicodeError) as error:
        raise UsageError(f"Cannot read {path}: {error}. Give HumanEval's .jsonl file.") from None
    problems = [
        _parse(line, f"{path}:{number}")
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip()
    ]
    if not problems:
        raise UsageError(f"{path} holds no task. Give HumanEval's .jsonl file.")
    return sorted(problems, key=lambda problem: len(problem.prompt))


def _parse(line: str, where: str) -> Problem:
    try:
        problem = Problem.model_validate_json(line)
        ast.parse(problem.test)
    except ValidationError as error:
        first = error.errors()[0]
        what = ": ".join([*map(str, first["loc"]), first["msg"]])
        raise UsageError(
            f"{where}: {what}. Each line needs task_id, prompt, entry_point and test, as JSON."
        ) from None
    except SyntaxError as error:
        raise UsageError(f"{where}: its test is no Python ({error}). Mend or drop it.") from None
    return problem
