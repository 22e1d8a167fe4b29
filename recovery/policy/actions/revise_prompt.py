"""Run the step again, with guidance added to its model calls."""

from __future__ import annotations

from recovery.policy.guidance import guide, write_guidance
from recovery.policy.options import RevisePrompt
from recovery.policy.situation import Situation
from recovery.values import Change, Repair


def revise_prompt(situation: Situation) -> Repair | None:
    options = RevisePrompt.model_validate(dict(situation.options))
    if situation.suspect is None:
        if not any(step.model_calls for step in situation.trace.steps):
            return None
        guidance = write_guidance(situation, None, template=options.guidance)
        return Repair(
            action="restart",
            restart=True,
            changes=[Change(step=None, guidance=guidance)],
            notes=["No step is blamed, so every step runs again with guidance."],
        )
    step = situation.model_step
    if step is None:
        return None
    return Repair(
        action="revise_prompt",
        steps=tuple(sorted({step.index, situation.suspect.step})),
        changes=[
            guide(situation, step, template=options.guidance, show_output=options.show_output)
        ],
    )
