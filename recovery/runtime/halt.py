"""How any part of a run says that it cannot go on."""

from __future__ import annotations

from recovery.values import Escalation


class Halt(Exception):
    """No repair can go on: the run fails for this reason, or waits for a person."""

    def __init__(self, reason: str, escalation: Escalation | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.escalation = escalation

    @classmethod
    def ask(cls, escalation: Escalation) -> Halt:
        return cls(escalation.question, escalation)

    @classmethod
    def would_act(cls, what: str) -> Halt:
        """Ends a run that must leave the world as it is."""
        return cls(f"it would act anew: {what}")

    @classmethod
    def cannot_replay(cls, tool: str) -> Halt:
        return cls(
            f"the workflow calls {tool} where no record can stand for it. To replay later runs, "
            "declare that function with `effect`"
        )
