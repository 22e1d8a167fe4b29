"""A run, its attempts, its effects, and what a person is asked to decide."""

from __future__ import annotations

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Literal

from pydantic import Field, field_serializer

from recovery.values.diagnosis import Diagnosis, Failure
from recovery.values.plain import plain
from recovery.values.repair import Repair
from recovery.values.trace import LEFT_OUT, Effect, Trace, Usage, Value

Choice = Literal["happened", "run_anyway", "guidance", "approve", "give_up"]


class Status(StrEnum):
    """Where a run stands."""

    RUNNING = "running"
    SUCCEEDED = "succeeded"
    RECOVERED = "recovered"
    PAUSED = "paused"
    ESCALATED = "escalated"
    FAILED = "failed"

    @property
    def resumable(self) -> bool:
        return self in (Status.RUNNING, Status.PAUSED, Status.ESCALATED)


class Attempt(Value):
    """One execution of the workflow, from its start or from a rewind, to its end or failure."""

    number: int = 1
    """The first execution is attempt 1."""
    repair: Repair | None = None
    """What started this attempt."""
    trace: Trace = Field(default_factory=Trace)
    failure: Failure | None = None
    diagnosis: Diagnosis | None = None
    """Of this attempt's failure."""
    usage: Usage = Field(default_factory=Usage)
    """The workflow's calls in this attempt, and the diagnosis of its failure."""
    kept_from: tuple[int, ...] = Field(default=(), exclude=True, repr=False)
    """Private: the trace began as `previous.trace.branch(kept_from)`."""


class EffectRecord(Value):
    """A call in the ledger that may have changed the world."""

    id: int
    tool: str
    """The tool's name, or the node's."""
    effect: Effect | None = None
    arguments: Any = None
    result: Any = None
    state: Literal["unknown", "done", "undone", "abandoned", "void"] = "unknown"
    """`unknown` from intent until result; `void` once it is known not to have happened."""
    attempt: int = 1


class Escalation(Value):
    """What a person must decide before the run goes on."""

    kind: Literal[
        "unknown_outcome",
        "changed_effect",
        "repeated_effect",
        "unreported_effect",
        "undo_failed",
        "approval",
        "policy",
    ]
    question: str
    choices: dict[Choice, str]
    """Each decision that `resume` accepts, and what it will do."""
    tool: str | None = None
    arguments: Any = None
    effects: tuple[int, ...] = ()
    """Ids of the run's effects that the question is about."""
    repair: Repair | None = None
    """The repair that waits for approval."""
    policy_line: str | None = None
    """The YAML that would settle the question, if what it says is true."""


class Decision(Value):
    """A person's answer to an escalation."""

    choice: Choice
    guidance: str | None = None
    """With `guidance`: what to tell the blamed step."""
    result: Any = None
    """With `happened`: what the call returned, for the workflow to go on with."""

    def __init__(self, choice: Choice = LEFT_OUT, **fields: Any) -> None:
        super().__init__(choice=choice, **fields)


class RunSummary(Value):
    """A run without its traces, as `recovery runs` lists it."""

    id: str
    name: str = ""
    """The workflow's name."""
    thread_id: str | None = None
    status: Status = Status.RUNNING
    reason: str | None = None
    """Why it failed or was escalated."""
    repairs: int = 0
    usage: Usage = Field(default_factory=Usage)
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    updated_at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class Run(RunSummary):
    """One supervised call of a workflow, with all its attempts."""

    output: Any = None
    """What the graph returned: the live object, or JSON data when read from the store."""
    attempts: list[Attempt] = Field(default_factory=list)
    effects: list[EffectRecord] = Field(default_factory=list)
    escalation: Escalation | None = None
    warnings: list[str] = Field(default_factory=list)

    @field_serializer("output")
    def _plain_output(self, output: Any) -> Any:
        return plain(output)

    def __repr__(self) -> str:
        # The default would print every prompt of every attempt.
        return f"Run(id={self.id!r}, status='{self.status}', attempts={len(self.attempts)})"

    __str__ = __repr__
