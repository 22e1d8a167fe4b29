"""The ways of answering a failure. Each meets the same first attempt, with the same budget."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.real.metered import MeteredChat, OutOfTokens
from benchmarks.real.tasks import State, Task
from recovery import Supervisor
from recovery.errors import UsageError
from recovery.values import Status

REPAIRS = 5
# A restart that cannot finish is waste. It needs this share of the cheapest attempt so far.
_WORTH_STARTING = 0.6


@dataclass(frozen=True)
class Result:
    """What an arm did after the first failure."""

    passed: bool
    """The verifier passed a result that was reached within the budget."""
    correct: bool
    """That result also passes the tests that the verifier never ran."""
    tokens: int
    repairs: list[str]


class Trial:
    """One task. Every arm runs its first attempt again, and the cache gives the same replies."""

    def __init__(
        self, task: Task, connect: Callable[[], MeteredChat], *, budget: float, reply_scale: int = 1
    ) -> None:
        """`budget` is in first attempts' worth of tokens."""
        self.task, self._connect, self._reply_scale = task, connect, reply_scale
        llm = connect()
        self.first_state, self.failure = self._attempt(llm)
        self.first_tokens = llm.tokens
        self.budget = round(budget * llm.tokens)

    def restart(self, *, told: bool = False) -> Result:
        llm = self._model()
        state, failure = self._attempt(llm)
        self._check_first_attempt(llm.tokens)
        repairs: list[str] = []
        cheapest = llm.tokens
        while failure is not None and len(repairs) < REPAIRS:
            before = llm.tokens
            if llm.token_limit - before < _WORTH_STARTING * cheapest:
                break
            if told:
                llm.note = f"An earlier attempt failed: {failure}\nAvoid that this time."
            state, failure = self._attempt(llm)
            repairs.append("restart")
            cheapest = min(cheapest, llm.tokens - before)
        return self._result(state, llm.tokens - self.first_tokens, repairs)

    def guided_restart(self) -> Result:
        return self.restart(told=True)

    def ours(self) -> Result:
        """The default policy, with no judge and a store that holds no earlier run."""
        llm = self._model()
        policy = {
            "budget": {
                "repairs": REPAIRS,
                "tokens": self.budget,
                "seconds": None,
                "cost_usd": None,
            },
            "attribution": {"method": "evidence"},
        }
        graph = self.task.build(llm, reply_scale=self._reply_scale)
        with (
            tempfile.TemporaryDirectory(prefix="recovery-real-") as folder,
            Supervisor(
                graph, verify=self.task.verify, policy=policy, db=Path(folder, "runs.db")
            ) as supervisor,
        ):
            run = supervisor.run({"task": self.task.text})
        self._refuse_outage(llm)
        judged = [each.diagnosis.usage.tokens if each.diagnosis else 0 for each in run.attempts]
        self._check_first_attempt(run.attempts[0].usage.tokens - judged[0])
        repairs = [
            f"{repair.action} {repair.suspect.agent}" if repair.suspect else repair.action
            for repair in (attempt.repair for attempt in run.attempts)
            if repair
        ]
        state = run.output if run.status == Status.RECOVERED else None
        return self._result(state, llm.tokens - self.first_tokens + sum(judged), repairs)

    def _model(self) -> MeteredChat:
        llm = self._connect()
        llm.token_limit = self.first_tokens + self.budget
        return llm

    def _attempt(self, llm: MeteredChat) -> tuple[State | None, str | None]:
        """Run the bare graph. Gives the state if it passed, and otherwise how it failed."""
        graph = self.task.build(llm, reply_scale=self._reply_scale)
        try:
            state = graph.invoke({"task": self.task.text})
        except OutOfTokens:
            return None, "the budget is spent"
        except Exception as error:
            # LangGraph's note on the exception holds a random id; `str` leaves it out.
            return None, f"{type(error).__name__}: {error}"
        finally:
            self._refuse_outage(llm)
        verdict = self.task.verify(state)
        if verdict.passed:
            return state, None
        return None, verdict.message or "the result did not pass its check."

    def _result(self, passing: State | None, tokens: int, repairs: list[str]) -> Result:
        # An arm's last call may overdraw the budget, and what it then finds does not count.
        if passing is None or tokens > self.budget:
            return Result(False, False, tokens, repairs)
        return Result(True, self.task.correct(passing), tokens, repairs)

    def _check_first_attempt(self, tokens: int) -> None:
        if tokens != self.first_tokens:
            raise RuntimeError(f"{self.task.name}: the arms met different first attempts.")

    def _refuse_outage(self, llm: MeteredChat) -> None:
        if llm.outage:
            raise UsageError(
                f"{self.task.name}: the model failed: {llm.outage}\n"
                "Check --model, --api-base and the key. The same command then goes on."
            )


OURS = "ours"
ARMS: dict[str, Callable[[Trial], Result]] = {
    OURS: Trial.ours,
    "restart": Trial.restart,
    "restart-with-failure": Trial.guided_restart,
}
