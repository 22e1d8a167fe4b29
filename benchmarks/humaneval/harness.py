"""Runs inside the sandbox: tests a solution, and says which assertion failed on what value.

Reads `prompt`, `code`, `entry_point` and `test` as JSON from stdin, and writes `verdict.json`.
"""

from __future__ import annotations

import ast
import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def shown(text: str, most: int = 160) -> str:
    # An address would make each run's message, and so the repair's request, a new one.
    text = re.sub(r" at 0x[0-9a-f]+", "", text)
    return text if len(text) <= most else f"{text[: most // 2]} ... {text[-most // 2 :]}"


def described(error: BaseException) -> str:
    return shown(f"{type(error).__name__}: {error}".removesuffix(": "))


def failing_assertion(test: str, error: BaseException, name: str) -> str:
    """The innermost assertion of the test that was running when `error` was raised."""
    line, frame = 0, error.__traceback__
    while frame:
        if frame.tb_frame.f_code.co_filename == "<test>":
            line = frame.tb_lineno
        frame = frame.tb_next
    for node in ast.walk(ast.parse(test)):
        if isinstance(node, ast.Assert) and node.lineno <= line <= (node.end_lineno or 0):
            return "assert " + shown(re.sub(r"\bcandidate\(", f"{name}(", ast.unparse(node.test)))
    return "a test"


def first_failure(prompt: str, code: str, entry_point: str, test: str) -> str | None:
    """What is wrong with the code; None if it passes."""
    solution: dict[str, Any] = {"__name__": "solution"}
    exec(compile(prompt, "<prompt>", "exec"), solution)
    solution.pop(entry_point, None)
    try:
        exec(compile(code, "<code>", "exec"), solution)
    except BaseException as error:
        return f"the code does not load: {described(error)}"
    function: Callable[..., Any] | None = solution.get(entry_point)
    if function is None:
        return f"the code does not define {entry_point}"
    results: list[object] = []

    def candidate(*arguments: Any, **keywords: Any) -> Any:
        results.clear()
        results.append(function(*arguments, **keywords))
        return results[0]

    # The tests get their own namespace, so that `check` cannot replace a helper of the solution.
    tests = dict(solution)
    try:
        exec(compile(test, "<test>", "exec"), tests)
        tests["check"](candidate)
    except BaseException as error:
        assertion = failing_assertion(test, error, entry_point)
        if results:
            return f"{assertion} failed: {entry_point} returned {shown(repr(results[0]))}"
        return f"{assertion} failed: {entry_point} raised {described(error)}"
    return None


if __name__ == "__main__":
    verdict = Path("verdict.json").resolve()
    verdict.write_text(json.dumps(first_failure(**json.load(sys.stdin))), encoding="utf-8")
