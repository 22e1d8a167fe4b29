"""Run the whole workflow again."""

from __future__ import annotations

from dataclasses import replace

from recovery.policy.actions.retry import without_vain_guidance
from recovery.policy.guidance import write_guidance
from recovery.policy.options import Restart
from recovery.policy.situation import Situation
from recovery.values import Change, Repair


def restart(situation: Situation) -> Repair:
    options = Restart.model_validate(dict(situation.options))
    if not options.guided or not any(step.model_calls for step in situation.trace.steps):
        guided = [s for s in situation.trace.steps if any(c.guidance for c in s.model_calls)]
        changes = without_vain_guidance(situation, guided)
        return Repair(action="restart", restart=True, changes=changes)
    # Every agent hears this, and one suspect's reason would mislead the others.
    general = situation if options.guidance else replace(situation, suspect=None)
    guidance = write_guidance(general, None, template=options.guidance)
    return Repair(action="restart", restart=True, changes=[Change(step=None, guidance=guidance)])
