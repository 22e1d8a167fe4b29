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

    @property
    def stands(self) -> bool:
        """Whether it happened, or may have, and was not undone."""
        return self.state not in ("undone", "void")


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
    """Of the call that is asked for, if one is; else of the call in question."""
    asked_tool: str | None = None
    """The tool that is asked for, where it would take the place of `tool`."""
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
    by: str | None = None
    """Who decides. It is kept in the run's `decisions` as it is given."""

    def __init__(self, choice: Choice = LEFT_OUT, **fields: Any) -> None:
        super().__init__(choice=choice, **fields)


class DecisionRecord(Value):
    """What a person was asked about a run, what they chose, who they were and when."""

    choice: Choice | Literal["policy_changed", "dismiss", "rerun"]
    """`policy_changed`: the run was resumed under a policy that declares more."""
    by: str | None = None
    at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    attempt: int = 1
    question: str = ""
    """Empty if nothing was asked, as when a crashed run is given up."""
    escalation: Escalation | None = None
    guidance: str | None = None
    result: Any = None
    note: str | None = None
    """With `dismiss`: what was done about the effects. With `rerun`: the new run's id."""


class RunSummary(Value):
    """A run without its traces, as `recovery runs` lists it."""

    id: str
    name: str = ""
    """The workflow's name."""
    thread_id: str | None = None
    parent: str | None = None
    """For a rerun, the id of the run that it went back into."""
    labels: dict[str, str] = Field(default_factory=dict)
    status: Status = Status.RUNNING
    reason: str | None = None
    """Why it failed or was escalated."""
    repairs: int = 0
    usage: Usage = Field(default_factory=Usage)
    started_at: datetime = Field(default_factory=lambda: datetime.now(UTC))
    updated_at: datetime = Field(default_factory=lambda: datetime.now(UTC))


class InboxItem(RunSummary):
    """A run that needs a person."""

    need: Literal["escalated", "crashed", "effects_stand"]
    effects: list[EffectRecord] = Field(default_factory=list)
    """Those that stand."""


class Run(RunSummary):
    """One supervised call of a workflow, with all its attempts."""

    output: Any = None
    """What the graph returned: the live object, or JSON data when read from the store."""
    attempts: list[Attempt] = Field(default_factory=list)
    effects: list[EffectRecord] = Field(default_factory=list)
    escalation: Escalation | None = None
    decisions: list[DecisionRecord] = Field(default_factory=list)
    """The oldest first."""
    warnings: list[str] = Field(default_factory=list)

    @property
    def has_unattended_effects(self) -> bool:
        """Whether effects stand that no person has answered for and no rerun has taken over."""
        last = (each.choice for each in self.decisions if each.attempt == len(self.attempts))
        is_answered = not {"give_up", "dismiss", "rerun"}.isdisjoint(last)
        return not is_answered and any(effect.stands for effect in self.effects)

    @property
    def was_rerun(self) -> bool:
        return any(each.choice == "rerun" for each in self.decisions)

    def earlier_call(self, escalation: Escalation) -> EffectRecord | None:
        """The call that happened, if the question is whether another should be made too."""
        is_about_two = escalation.kind in ("changed_effect", "repeated_effect")
        about = (each for each in self.effects if is_about_two and each.id in escalation.effects)
        return next(about, None)

    def record_decision(self, choice: Any, **fields: Any) -> None:
        """Note a person's answer to what the run asks now."""
        asked = self.escalation
        fields |= {"question": asked.question if asked else "", "escalation": asked}
        self.decisions.append(DecisionRecord(choice=choice, attempt=len(self.attempts), **fields))

    @field_serializer("output")
    def _plain_output(self, output: Any) -> Any:
        return plain(output)

    def __repr__(self) -> str:
        # The default would print every prompt of every attempt.
        return f"Run(id={self.id!r}, status='{self.status}', attempts={len(self.attempts)})"

    __str__ = __repr__
