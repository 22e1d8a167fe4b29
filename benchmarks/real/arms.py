"""The ways of answering a failure. Each meets the same first attempt, with the same budget."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.real.bank import BankedChat
from benchmarks.real.shapes.task import State, Task
from recovery import Supervisor
from recovery.values import Status

REPAIRS = 5
BUDGET = 3.1
"""The tokens that an arm may spend, in first attempts' worth: three restarts, even if a reply
is a little longer. A restart begins while one attempt's worth is left, and counts if it goes over.
"""


@dataclass(frozen=True)
class Result:
    """What an arm did after the first failure."""

    passed: bool
    """The check passed a result within the budget."""
    right: bool
    """The hidden check passes it too."""
    tokens: int
    first_tokens: int
    repairs: list[str] = field(default_factory=list)


class Trial:
    """One task under one order of replies. Every arm runs the first attempt again."""

    def __init__(self, task: Task, connect: Callable[[], BankedChat]) -> None:
        self._task, self._connect = task, connect
        llm = connect()
        _, self.failure = self._attempt(llm)
        self._first_tokens, self.requests = llm.tokens, llm.requests

    def restart(self, *, told: bool = False) -> Result:
        llm = self._connect()
        state, failure = self._attempt(llm)
        last_start = BUDGET * self._first_tokens
        repairs: list[str] = []
        while failure is not None and len(repairs) < REPAIRS and llm.tokens <= last_start:
            if told:
                llm.note = f"An earlier attempt failed: {failure}\nAvoid that this time."
            state, failure = self._attempt(llm)
            repairs.append("restart")
        return self._result(state, llm, repairs)

    def supervise(self) -> Result:
        """The default policy, with no judge and a store that holds no earlier run."""
        llm, tokens = self._connect(), round(BUDGET * self._first_tokens)
        policy = {
            "budget": {"repairs": REPAIRS, "tokens": tokens, "seconds": None},
            "attribution": {"method": "evidence"},
        }
        graph, verify = self._task.build(llm), self._task.verify
        with (
            tempfile.TemporaryDirectory(prefix="recovery-real-") as folder,
            Supervisor(graph, verify=verify, policy=policy, db=Path(folder, "runs.db")) as healer,
        ):
            run = healer.run(self._task.inputs)
        llm.check_answered()
        repairs = [attempt.repair.action for attempt in run.attempts if attempt.repair]
        in_budget = llm.tokens - self._first_tokens <= tokens
        is_done = run.status == Status.RECOVERED and in_budget and verify(run.output).passed
        return self._result(run.output if is_done else None, llm, repairs)

    def _attempt(self, llm: BankedChat) -> tuple[State | None, str | None]:
        """Run the bare graph. Gives the state if it passed, and otherwise how it failed."""
        try:
            state = self._task.build(llm).invoke(self._task.inputs)
        except Exception as error:
            return None, f"{type(error).__name__}: {error}"
        finally:
            llm.check_answered()
        verdict = self._task.verify(state)
        if verdict.passed:
            return state, None
        return None, verdict.message or "the result did not pass its check."

    def _result(self, passing: State | None, llm: BankedChat, repairs: list[str]) -> Result:
        right = passing is not None and self._task.is_right(passing)
        spent = llm.tokens - self._first_tokens
        return Result(passing is not None, right, spent, self._first_tokens, repairs)


OURS = "ours"
RESTARTS = ("restart", "restart told the failure")
ARMS: dict[str, Callable[[Trial], Result]] = {
    OURS: Trial.supervise,
    RESTARTS[0]: Trial.restart,
    RESTARTS[1]: lambda trial: trial.restart(told=True),
}
