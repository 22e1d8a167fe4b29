"""The ways of answering a failure. Each meets the same first attempt, with the same budget."""

from __future__ import annotations

import random
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.types import RetryPolicy

from benchmarks.simulated.cases import Case
from benchmarks.simulated.graphs import Workflow
from benchmarks.simulated.world import OutOfTokens, SimulatedChat, World
from recovery import Supervisor
from recovery.attribution import Context
from recovery.values import Category, Diagnosis, Event, Failure, Run, Status, Suspect, Trace

REPAIRS = 5
BUDGET = 6
"""In healthy runs' worth of tokens."""
_CONFIG: RunnableConfig = {"recursion_limit": 200}


@dataclass(frozen=True)
class Result:
    """All but `first_tokens` count what came after the first failure."""

    recovered: bool
    repairs: int
    calls: int
    tokens: int
    duplicates: int
    first_tokens: int


class Trial:
    """One simulated workflow, with a method for each arm that can be tried on it."""

    def __init__(self, case: Case, db: Path) -> None:
        self.case, self._db = case, db
        self._workflow = Workflow(World(case))

    @cached_property
    def healthy_tokens(self) -> int:
        world = World(self.case, healthy=True)
        if _attempt(self._workflow, world) is not None:
            raise RuntimeError(f"Case {self.case.seed} fails without its faults.")
        return world.tokens

    # Baselines: the bare graph

    def retry_policy(self) -> Result:
        """Any exception is retried, which is more than LangGraph's default does."""
        first = World(self.case)
        _attempt(self._workflow, first)
        if self.case.shows != "exception":
            return Result(False, 0, 0, 0, 0, first.tokens)
        world = World(self.case)
        world.token_limit = first.tokens + BUDGET * self.healthy_tokens
        retries = []

        def retry_on(error: Exception) -> bool:
            retries.append(error)
            return len(retries) <= REPAIRS

        policy = RetryPolicy(0, max_attempts=REPAIRS + 1, jitter=False, retry_on=retry_on)
        passed = _attempt(Workflow(world, policy), world) is None
        return _result(world, passed, min(len(retries), REPAIRS), (first.calls, first.tokens))

    def restart(self) -> Result:
        return self._baseline(lambda world, failure: None)

    def guided_restart(self) -> Result:
        def tell_everyone(world: World, failure: str) -> None:
            world.note = f"\n\nAn earlier attempt failed: {failure}\nAvoid that this time."

        return self._baseline(tell_everyone)

    def last_step(self) -> Result:
        return self._baseline(lambda world, failure: self._resume(world, lambda jobs: jobs[-1]))

    def random_step(self) -> Result:
        dice = random.Random(f"step {self.case.seed}")
        return self._baseline(lambda world, failure: self._resume(world, dice.choice))

    def _resume(self, world: World, choose: Callable[[list[str]], str]) -> None:
        """As from a checkpoint: earlier steps and the chosen one's siblings cost nothing."""
        ran = [job.name for job in self.case.jobs if job.name in {*world.reached, *world.kept}]
        routers = {job.name for job in self.case.jobs if job.role == "router"}
        unfinished = set(ran) - world.finished - routers
        chosen = choose(ran)
        world.kept = set()
        for layer in self.case.layers:
            world.kept |= {job.name for job in layer if job.name in ran} - {chosen} - unfinished
            if any(job.name in (chosen, *unfinished) for job in layer):
                break

    def _baseline(self, prepare: Callable[[World, str], None]) -> Result:
        world = World(self.case)
        limit = BUDGET * self.healthy_tokens
        failure = _attempt(self._workflow, world)
        first, repairs = (world.calls, world.tokens), 0
        world.token_limit = world.tokens + limit
        while failure is not None and repairs < REPAIRS and world.tokens < world.token_limit:
            prepare(world, failure)
            failure, repairs = _attempt(self._workflow, world), repairs + 1
        return _result(world, failure is None, repairs, first)

    # The supervisor, with its default policy and no judge

    def ours(self) -> Result:
        return self.supervise(World(self.case))[0]

    def ours_unguided(self) -> Result:
        world = World(self.case)
        world.deaf = True
        return self.supervise(world)[0]

    def ours_told(self) -> Result:
        return self.supervise(World(self.case), told=True)[0]

    def ours_seen_before(self) -> Result:
        """The store holds two healthy runs and one with the same faults, each on another task."""
        name = uuid.uuid4().hex
        for task in (1, 2, 3):
            self.supervise(World(self.case, task=task, healthy=task < 3), name=name)
        return self.supervise(World(self.case), name=name)[0]

    def supervise(
        self, world: World, *, name: str | None = None, told: bool = False
    ) -> tuple[Result, Run]:
        policy: dict[str, Any] = {
            "budget": {"repairs": REPAIRS, "tokens": BUDGET * self.healthy_tokens, "seconds": None},
            "attribution": {"method": "told" if told else "evidence"},
        }
        world.model, self._workflow.world = SimulatedChat(world=world), world
        spent = []

        def on_event(event: Event) -> None:
            if event.type in ("failure", "run_finished"):
                spent.append((world.calls, world.tokens))

        with Supervisor(
            self._workflow.graph,
            verify=self._workflow.verify,
            policy=policy,
            db=self._db,
            name=name or uuid.uuid4().hex,
            on_event=on_event,
            attributors={"told": lambda *given: _true_steps(world, *given)},
            sleep=lambda seconds: None,
        ) as supervisor:
            run = supervisor.run({"task": world.task}, _CONFIG)
        return _result(world, run.status == Status.RECOVERED, run.repairs, spent[0]), run


ARMS: dict[str, Callable[[Trial], Result]] = {
    "ours": Trial.ours,
    "restart with the failure": Trial.guided_restart,
    "ours, told the true step": Trial.ours_told,
    "ours, seen before": Trial.ours_seen_before,
    "ours without guidance": Trial.ours_unguided,
    "restart": Trial.restart,
    "re-run a random step": Trial.random_step,
    "re-run the last step": Trial.last_step,
    "RetryPolicy": Trial.retry_policy,
}


def _attempt(workflow: Workflow, world: World) -> str | None:
    """Run the bare graph, and say how it failed."""
    workflow.world = world
    world.reached, world.finished = [], set()
    try:
        passed = workflow.verify(workflow.graph.invoke({"task": world.task}, _CONFIG))
    except (Exception, OutOfTokens) as error:
        return f"{type(error).__name__}: {error}"
    return None if passed else "the result did not pass its check"


def _result(world: World, recovered: bool, repairs: int, first: tuple[int, int]) -> Result:
    duplicates = sum(max(count - 1, 0) for count in world.standing.values())
    calls, tokens = world.calls - first[0], world.tokens - first[1]
    return Result(recovered, repairs, calls, tokens, duplicates, first[1])


def _true_steps(world: World, trace: Trace, failure: Failure, context: Context) -> Diagnosis:
    """Which steps erred, and nothing of how."""
    erred = [
        step
        for step in trace.steps
        for call in step.model_calls
        for asked in [each.arguments["reference"] for each in call.tool_requests] or [None]
        if (call.reply, asked) in world.wrong_replies
    ]
    return Diagnosis(
        suspects=[
            Suspect(
                step=step.index,
                agent=step.agent,
                category=Category.UNKNOWN,
                reason="",
                confidence=1 / len(erred),
            )
            for step in erred
        ]
    )
