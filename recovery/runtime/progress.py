"""The stored state of a run that is no part of the public `Run`."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, Field

from recovery.runtime.active_changes import AimedChange
from recovery.store.journal import Journal
from recovery.values import Run, Status, Usage

GIVEN_UP = "given up"
"""How the reason begins for a run that a person has ended."""
_OUTSIDE_CONDITIONS = ("transient", "rate_limit", "quota", "auth")


def stopped_by_outage(run: Run) -> bool:
    """Whether the run failed for something outside the workflow, and so can still go on."""
    failure = run.attempts[-1].failure
    if run.status != Status.FAILED or (run.reason or "").startswith(GIVEN_UP) or run.was_rerun:
        return False
    return bool(failure and failure.error and failure.error.condition in _OUTSIDE_CONDITIONS)


def can_go_on(run: Run) -> bool:
    return run.status.resumable or stopped_by_outage(run)


class RewindPoint(BaseModel):
    """What a repair's branch no longer sees of the attempt before it."""

    pins: dict[str, str | None] = Field(default_factory=dict)
    """The checkpoint that each namespace goes back to; None empties it."""
    reopened: list[str] = Field(default_factory=list)
    """Tasks around the rewind point: their writes are dropped, their subgraphs go on."""
    discarded: list[str] = Field(default_factory=list)
    """Tasks at the pinned checkpoints that start over, subgraphs and all."""
    returns_to: int | None = None
    """An earlier attempt, whose branch is seen whole in place of the last one's."""


class Safeguards(BaseModel):
    """The names of a run's checks, and its policy's effect declarations."""

    observing: bool = False
    verifiers: list[str] = Field(default_factory=list)
    node_checks: dict[str, list[str]] = Field(default_factory=dict)
    detectors: list[str] = Field(default_factory=list)
    tools: dict[str, dict[str, Any]] = Field(default_factory=dict)
    nodes: dict[str, dict[str, Any]] = Field(default_factory=dict)
    undeclared: str | None = None
    trust_hints: bool = False
    reads: dict[str, list[str]] | None = None
    """The policy's `reads`, if they are its own and not the default pack's."""


class Inheritance(BaseModel):
    """What a rerun has that other runs do not."""

    changes: list[AimedChange] = Field(default_factory=list)
    """What the repairs that made its parent pass still do to requests."""
    complaint: str | None = None
    """What a person found wrong with the parent's result."""
    is_off_thread: bool = False
    """Its thread has gone on, or is out of reach, and so is only read."""


class Progress(BaseModel):
    """What a new owner must know besides the `Run`. Part of the stored format."""

    cuts: list[RewindPoint] = Field(default_factory=list)
    """One for each repair."""
    safeguards: Safeguards | None = None
    """What the run may not go on without. None in a run of the first release."""
    has_thread: bool = False
    """The run commits to a thread in the user's checkpointer."""
    nested: bool = False
    """The run is part of a step of another graph."""
    base: str | None = None
    """The head of the user's thread when the run began."""
    thread_head: str | None = None
    """The head of the user's thread when this run last read or wrote it."""
    memory_id: str | None = None
    """Which `InMemorySaver` holds the thread, if one does."""
    checkpointer: str | None = None
    """Where the user's checkpointer keeps its threads, if that is known."""
    adopted: bool = False
    """The run went on with work that the bare graph had begun."""
    turn_limit: int | None = None
    """The last superstep that the caller's recursion limit allows."""
    seconds: float = 0.0
    """Time spent on repairs and diagnoses."""
    metered: dict[str, Usage] = Field(default_factory=dict)
    """By attempt, what a repair had spent at its pause. What follows the answer is not charged."""
    paused_at: list[int] | None = None
    """Where the run stood at its last pause."""
    edited_at: int | None = None
    """How many steps had finished when a person last edited its state."""
    checkpoints_lost: str | None = None
    """The fault since which the run's checkpoints have not been stored in our database."""
    usable: list[int] = Field(default_factory=list)
    """The attempts that ran to their end, and that only a built-in detector found fault with."""
    kept_result: int | None = None
    """The usable attempt whose result the run ends with, since no repair did better."""
    verified: bool = False
    """The last attempt has passed its checks, and its effects are settled."""
    committing: bool = False
    """The user's thread is being written."""
    cancelled: bool = False
    """The caller cancelled the run or closed its stream, and nobody has gone on with it."""
    turn_kept: bool = False
    """The thread holds this run's turn, although it neither finished nor paused."""
    effects_finished: bool = False
    """Each effect of the kept turn lies in a finished step, so going on there repeats none."""
    memory_attempt: int = 1
    """The attempt whose writes the long-term store holds; 0 if it is none in particular."""
    committed_writes: list[int] = Field(default_factory=list)
    """Ledger ids of the store writes that were in force when the thread was last written."""
    outside: dict[str, tuple[int, str]] = Field(default_factory=dict)
    """By key, the length and fingerprint of each session as a function's run first found it."""
    failing: str | None = None
    """Set once the run is bound to fail, while its effects are undone."""
    shape: str | None = None
    """Fingerprint of the workflow's nodes and edges, if it has any."""
    given: list[str] = Field(default_factory=list)
    """The names of the config's keys and the context, whose values are not stored."""
    family: str | None = None
    """Shared by a run and all the reruns that descend from it."""
    inheritance: Inheritance | None = None
    is_half_made: bool = False
    """A rerun whose copy of its parent is not complete. It has done nothing, and never will."""
    ledger_moved_to: str | None = None
    """A later run of its family, whose ledger may hold acts that this run's lacks."""

    @property
    def is_off_thread(self) -> bool:
        """Whether it is no turn of its thread, which it only reads."""
        return self.is_half_made or bool(self.inheritance and self.inheritance.is_off_thread)

    @property
    def inherited_changes(self) -> list[AimedChange]:
        return self.inheritance.changes if self.inheritance else []


def progress_of(journal: Journal, run_id: str) -> Progress:
    return Progress.model_validate(journal.load_progress(run_id)[0])
