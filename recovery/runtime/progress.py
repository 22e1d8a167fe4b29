"""The stored state of a run that is no part of the public `Run`."""

from __future__ import annotations

from pydantic import BaseModel, Field

from recovery.values import Usage


class RewindPoint(BaseModel):
    """What a repair's branch no longer sees of the attempt before it."""

    pins: dict[str, str | None] = Field(default_factory=dict)
    """The checkpoint that each namespace goes back to; None empties it."""
    reopened: list[str] = Field(default_factory=list)
    """Tasks around the rewind point: their writes are dropped, their subgraphs go on."""
    discarded: list[str] = Field(default_factory=list)
    """Tasks at the pinned checkpoints that start over, subgraphs and all."""


class Progress(BaseModel):
    """What a new owner must know besides the `Run`. Part of the stored format."""

    cuts: list[RewindPoint] = Field(default_factory=list)
    """One for each repair."""
    has_thread: bool = False
    """The run commits to a thread in the user's checkpointer."""
    nested: bool = False
    """The run is part of a step of another graph."""
    base: str | None = None
    """The head of the user's thread when the run began."""
    thread_head: str | None = None
    """The head of the user's thread when this run last read or wrote it."""
    adopted: bool = False
    """The run went on with work that the bare graph had begun."""
    turn_limit: int | None = None
    """The last superstep that the caller's recursion limit allows."""
    seconds: float = 0.0
    """Time spent on repairs."""
    metered: dict[str, Usage] = Field(default_factory=dict)
    """By attempt, what a repair had spent at its pause. What follows the answer is not charged."""
    paused_at: list[int] | None = None
    """Where the run stood at its last pause."""
    edited_at: int | None = None
    """How many steps had finished when a person last edited its state."""
    verified: bool = False
    committing: bool = False
    failing: str | None = None
    """Set once the run is bound to fail, while its effects are undone."""
