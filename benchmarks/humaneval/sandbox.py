"""A task's tests as a verifier, run in a subprocess with limits on time and memory."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

from benchmarks.humaneval.problems import Problem
from demos.sandbox import run_python
from recovery.values import Verdict

_HARNESS = str(Path(__file__).resolve().with_name("harness.py"))


def run_tests(problem: Problem, code: str, *, seconds: float = 20, megabytes: int = 512) -> Verdict:
    """Test `code`, which may use the prompt's imports and helpers, and the standard library."""
    request = json.dumps({"code": code, **problem.model_dump(exclude={"task_id"})})
    with tempfile.TemporaryDirectory(prefix="recovery-tests-") as temporary:
        folder = Path(temporary)
        finished = run_python(
            "-P", _HARNESS, folder=folder, stdin=request, seconds=seconds, megabytes=megabytes
        )
        if finished.status is None:
            return Verdict(False, f"the tests were still running after {seconds:g} s")
        # Code that ends the process early must not pass, whatever its exit status.
        if not (folder / "verdict.json").exists():
            return Verdict(False, f"the tests ended early, with exit status {finished.status}")
        failure = json.loads((folder / "verdict.json").read_text(encoding="utf-8"))
    return Verdict(failure is None, failure or "")
