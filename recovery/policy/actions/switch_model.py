"""Run the step again on another model."""

from __future__ import annotations

from recovery.policy.options import SwitchModel
from recovery.policy.situation import Situation
from recovery.values import Change, Repair, Step


def switch_model(situation: Situation) -> Repair | None:
    model = SwitchModel.model_validate(dict(situation.options)).model
    if model is None:
        return None
    if situation.condition not in (None, "context_overflow"):
        return _replace_everywhere(situation, situation.step, model)
    step = situation.model_step
    if step is None:
        if situation.suspect or not any(each.model_calls for each in situation.trace.steps):
            return None
        return Repair(action="switch_model", restart=True, changes=[Change(step=None, model=model)])
    used = {call.model for call in situation.model_calls(step)}
    if used == {model}:
        return None
    return Repair(
        action="switch_model", steps=(step.index,), changes=[Change(step=step.index, model=model)]
    )


def _replace_everywhere(situation: Situation, step: Step | None, model: str) -> Repair | None:
    """A model that is down or out of quota would fail every later step too."""
    failed = [call for call in situation.model_calls(step) if call.error] if step else []
    if step is None or not failed:
        return None
    original = failed[-1].model
    switches = [change for _, change in situation.earlier_changes(None) if change.model]
    for change in reversed(switches):
        # The call that failed may itself have gone to a stand-in.
        if change.replaces and f"/{change.model}".endswith(f"/{original}"):
            original = change.replaces
            break
    if model in (original, *(each.model for each in switches if each.replaces == original)):
        return None
    change = Change(step=None, model=model, replaces=original or None)
    return Repair(action="switch_model", steps=(step.index,), changes=[change])
