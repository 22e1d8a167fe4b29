"""What to do about a failure."""

from __future__ import annotations

from collections.abc import Sequence

from pydantic import Field

from recovery.values.diagnosis import Suspect
from recovery.values.text import last_figure
from recovery.values.trace import Value


class Vote(Value):
    """A step's model is asked again on the spot until it gives an answer that is worth a check."""

    draws: int
    """The most requests to make. The last reply is used, whatever it says."""
    quorum: int = 1
    """How many times an answer must have come."""
    earlier: tuple[str, ...] = ()
    """The replies of earlier attempts, which count towards that."""
    refuted: tuple[str, ...] = ()
    """Replies whose answers are known to be wrong."""
    by_figure: bool = False
    """The step keeps only a reply's last figure, so two wordings of that are one answer."""

    def accepts(self, reply: str, outvoted: Sequence[str]) -> bool:
        def answer(text: str) -> str:
            return (self.by_figure and last_figure(text)) or text

        before = [answer(each) for each in (*self.earlier, *outvoted)].count(answer(reply))
        return before + 1 >= self.quorum and answer(reply) not in map(answer, self.refuted)


class Change(Value):
    """How one step, the steps inside it and its node's later visits run differently.

    It replaces the guidance that the step had, unless it has a `sample` or a `vote`.
    """

    step: int | None
    """An index into the failed attempt's trace; None for every step that runs."""
    guidance: str | None = None
    fallback: str | None = None
    """Replaces a `guidance` that is about one input: on later visits, or after a deeper rewind."""
    model: str | None = None
    """The model to call instead."""
    replaces: str | None = None
    """Limits `model` to calls that were meant for this one."""
    blocked_tools: tuple[str, ...] = ()
    trim_to: int | None = None
    """The most characters that a prompt's messages may hold together."""
    sample: tuple[int, int] | None = None
    """An earlier attempt's number, and a step of it whose replies answer the same requests."""
    outvoted: int | None = None
    """Which of that step's outvoted replies to take, in place of the one that it used."""
    vote: Vote | None = None
    """For this step in this attempt alone."""

    @property
    def alters(self) -> bool:
        """Whether the step's requests are no longer those that the workflow wrote."""
        return bool(self.guidance or self.model or self.blocked_tools or self.trim_to)

    def lapsed(self) -> Change:
        """This change, for a step whose input is no longer the same."""
        if self.fallback is None or self.guidance is None:
            return self.model_copy(update={"vote": None}) if self.vote else self
        return self.model_copy(update={"guidance": self.fallback, "fallback": None})


class Repair(Value):
    """One rung of a policy's ladder, made concrete. Indexes are into the failed trace."""

    action: str
    rule: str = ""
    """Where the rule stands, as `file:line`, and what it matches."""
    rung: str = ""
    """Identifies the place on the ladder, so that it is not tried again."""
    suspect: Suspect | None = None
    steps: tuple[int, ...] = ()
    """The steps to run afresh. Everything that came after them runs again too."""
    restart: bool = False
    """Run everything afresh."""
    changes: list[Change] = Field(default_factory=list)
    wait: float = 0.0
    """Seconds to wait first."""
    reason: str = ""
    """For `escalate` and `abort`, why the run stops."""
    notes: list[str] = Field(default_factory=list)
    """How the repair differed from the plan, such as a rewind to an enclosing step."""

    @property
    def is_redraw(self) -> bool:
        """Whether its steps only run again, on requests that they have made before."""
        return self.action == "retry"

    @property
    def guidance(self) -> str | None:
        """The text that the first guided step is given."""
        return next((change.guidance for change in self.changes if change.guidance), None)
