"""What went wrong, and who is suspected of it."""

from __future__ import annotations

from enum import StrEnum
from itertools import takewhile

from pydantic import Field

from recovery.values.trace import Error, Usage, Value

_ABOUT_LEVEL = 2 / 3
"""On labelled logs, a suspect with this share of the first's confidence is right about as often."""


class Category(StrEnum):
    """The kind of mistake, which picks a rule of the policy."""

    PLANNING = "planning"
    COORDINATION = "coordination"
    TOOL_CALL = "tool_call"
    VERIFICATION = "verification"
    UNKNOWN = "unknown"


class Failure(Value):
    """The symptom: how an attempt was seen to fail."""

    kind: str
    """`exception`, `verifier`, `loop`, `rejected_call`, `swallowed_error`, `timeout`, `log` (an
    imported log said to have failed), a built-in detector's name, or a custom detector's word."""
    message: str
    """Empty when a verifier said only `False`."""
    step: int | None = None
    """Where it surfaced; for a loop, the first repeat. None for a verifier's failure."""
    tool: str | None = None
    error: Error | None = None
    related: tuple[int, ...] = ()
    """Other steps that are part of the symptom, such as the turns of a loop."""
    advice: str | None = None
    """A detector's guidance for the model of `step`. `{failure}` in it quotes the message."""


class Suspect(Value):
    """A step that may have caused the failure, and why."""

    step: int
    """An index into the trace."""
    agent: str
    category: Category
    kind: str = ""
    """Finer than the category, such as `bad_arguments`."""
    reason: str
    confidence: float = Field(ge=0, le=1)
    tool: str | None = None
    """The tool that the fault concerns, if any."""
    evidence: tuple[str, ...] = ()
    """Short quotations from the trace."""
    guidance: str | None = None
    """A judge's wording for the repair."""
    circumstantial: bool = False
    """The reason tells why the step is suspected, not what it did wrong, so no model is told it."""
    hint: str | None = None
    """What the step should do. Its model is told this and not the reason, which it might copy."""
    reminder: str | None = None
    """What the step should do whatever its input. Its model is told this where no hint applies."""
    named: bool = False
    """The failure itself says that this branch's result is wrong."""


class Diagnosis(Value):
    """The suspects of one attempt's failure."""

    suspects: list[Suspect] = Field(default_factory=list)
    """Best first. Empty when the method abstains."""
    method: str = "evidence"
    abstained: str | None = None
    """Why no step is blamed."""
    rewind_to: int | None = None
    """A step early enough to cover the cause at the policy's `coverage`, if one was asked for."""
    usage: Usage = Field(default_factory=Usage)
    warnings: list[str] = Field(default_factory=list)

    @property
    def about_level(self) -> list[Suspect]:
        """The first suspect and those too close to it to tell apart. Empty if it stands out."""
        least = _ABOUT_LEVEL * self.suspects[0].confidence if self.suspects else 0.0
        level = list(takewhile(lambda suspect: suspect.confidence >= least, self.suspects))
        return level if len(level) > 1 else []
