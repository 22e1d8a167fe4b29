"""Steers repairs clear of acts that have already happened, so that nobody has to be asked."""

from __future__ import annotations

import re
from collections.abc import Collection

from recovery.policy.search.flow import discards
from recovery.policy.situation import Situation
from recovery.values import Effect, EffectRecord, Repair

_LASTING: tuple[Effect | None, ...] = (None, "irreversible")
_MADE_AGAIN_ALIKE = 0.3
"""That a step which runs again asks for the same act, word for word. Else a person is asked."""


def unasked(repair: Repair, situation: Situation) -> float:
    """The chance that the repair needs nobody's decision.

    It counts as 1 where the failure is about the act itself, which no later step can put right.
    """
    effects = [effect for made in _crossed(repair, situation).values() for effect in made]
    if not effects or any(_is_named(effect, situation.failure.message) for effect in effects):
        return 1.0
    return _MADE_AGAIN_ALIKE


def gambles_on_act(repair: Repair, situation: Situation) -> bool:
    """Whether it draws again what led to any effect, with nothing to show that it was wrong."""
    suspect = situation.suspect
    if suspect and not repair.restart and (suspect.named or not suspect.circumstantial):
        return False
    return bool(_crossed(repair, situation, kinds=(*_LASTING, "reversible", "idempotent")))


def going_forward(repair: Repair, situation: Situation) -> Repair:
    """After a failure in mid-run, keep what acted and guide the same agent's next model call.

    A finished attempt is not repaired so: its last reply could only be made to misreport the act.
    """
    trace, crossed = situation.trace, _crossed(repair, situation)
    guided = [change for change in repair.changes if change.step is not None]
    if not crossed or trace.output is not None or repair.restart or not guided:
        return repair
    change, last_act = guided[0], max(crossed)
    assert change.step is not None
    lane = trace.steps[change.step].lane
    visits = [step for step in trace.steps[change.step :] if step.lane == lane and step.model_calls]
    if not visits:
        return repair
    later = [step for step in visits if step.index > last_act]
    target = later[0] if later else visits[-1]
    steps: tuple[int, ...] = (target.index,)
    if not later and situation.failure.kind == "loop" and trace.steps[last_act].status == "ok":
        steps = ()  # The call to guide has not been made yet.
    if steps == repair.steps[:1]:
        return repair
    names = ", ".join(dict.fromkeys(each.tool for made in crossed.values() for each in made))
    update = {
        "steps": steps,
        "changes": [change.lapsed().model_copy(update={"step": target.index})],
        "notes": [*repair.notes, f"It goes forward, and keeps what {names} has done."],
    }
    return repair.model_copy(update=update)


def _crossed(
    repair: Repair, situation: Situation, kinds: Collection[Effect | None] = _LASTING
) -> dict[int, list[EffectRecord]]:
    """The acts of these kinds, by the index of each step that the repair would discard."""
    lasting = {
        effect.id: effect
        for effect in situation.effects
        if effect.effect in kinds and effect.state in ("done", "unknown")
    }
    trace = situation.trace
    return {
        step.index: made
        for step in trace.steps
        if (made := [lasting[id] for id in step.site.get("entries", ()) if id in lasting])
        and (
            repair.restart
            or any(discards(trace, trace.steps[start], step) for start in repair.steps)
        )
    }


def _is_named(effect: EffectRecord, message: str) -> bool:
    values = effect.arguments.values() if isinstance(effect.arguments, dict) else ()
    texts = (str(value) for value in values if isinstance(value, str | int | float))
    return any(
        len(text) > 1 and re.search(rf"(?<!\w){re.escape(text[:200])}", message) for text in texts
    )
